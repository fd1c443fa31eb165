"""Reads how far a program has come, how often it writes, and whether its loss is still a number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from gpuview.logs.lines import Block
from gpuview.logs.patterns import bounded
from gpuview.model.log_scan import Pace, Progress
from gpuview.model.units import parse_duration

LINES_READ = 300
LEAST_REPORTS = 5

_WORDS = ("step", "epoch", "iter", "batch", "loss", "trial", "it/s", "s/it", "%|", "eta")
_ADVANCE = bounded(
    r"(?:\b|_)(step|epoch|iter(?:ation)?|batch|loss|trial)s?\W{1,6}(\d[\d.]*)"
    r"|(?<![\d.])(\d+)/\d+ \[",
    re.IGNORECASE,
)
_NOT_PROGRESS = bounded(
    r"wandb:|slurmstepd|srun:|NCCL|Error\b|Exception\b|File \"|OVERFLOW|frame #|cannot|failed"
)
_OF = r"\]?\s*(?:/|of)\s*"
_NUMBER = r"(\d[\d,]{0,14})(?<!,)"
_EPOCH = bounded(rf"\bepoch\W{{0,4}}(\d{{1,6}})(?![\d.%])(?:{_OF}(\d{{1,6}}))?", re.IGNORECASE)
_BAR = bounded(rf"{_NUMBER}/{_NUMBER} +(?:\[|━|\d+:\d\d)")
_STEP = bounded(
    rf"(?:(?:\b|_)(?:step|iter(?:ation)?|batch)s?\W{{0,9}}|\]\s*\[\s*){_NUMBER}{_OF}{_NUMBER}",
    re.IGNORECASE,
)
_BAR_OF_THE_JOB = bounded(r"\b(steps|epochs?): +\d+%\||\d(epoch/s|s/epoch)\b", re.IGNORECASE)
_EPOCH_HEADING = bounded(r"\bepoch:? +(\d{1,6})\W*$", re.IGNORECASE)
_TRAINERS_RECORD = bounded(r"\{'loss': .*'learning_rate': .*'epoch': ")
_TIME_LEFT = bounded(r"(?:\d<|• |\b(?i:eta)[:=]? ?)(\d{1,4}(?::\d\d){1,2})\b")
_SIDE_TASK = bounded(
    r"\b(val|valid\w*|eval\w*|test\w*|sanity|\w*load\w*|fetch\w*|map|filter|tokeniz\w*|shards?"
    r"|sav\w+|writing|captur\w+|resolving|generating|preprocess\w*|warm-?up)\b",
    re.IGNORECASE,
)
_LOSS = bounded(
    r"(?<![a-z_/])(?<!val )(?<!eval )(?<!best )(?<!min )"
    r"(?:train(?:ing)?[_/ ])?loss(?:_step)?['\"]?[\s:=]+['\"]?"
    r"(?:tensor\()?(-?\d|nan\b|-?inf\b)",
    re.IGNORECASE,
)
_HIDDEN_NAN = bounded(r"'loss': '?0(\.0)?'?, 'grad_norm': '?nan")
_STAGE = bounded(r"(?i:step) \d\d?/\d\d?\]?[:.]? +[A-Z][a-z]+(?!.*(?i:loss))")
_GROMACS_TOTAL = bounded(r"^(\d{1,15}) steps, +[\d.]+ ps")
_GROMACS_STEP = bounded(r"\bstep (\d{1,15}), (?:will finish|remaining wall clock time: +(\d+) s)")
_RELION = bounded(r"Expectation iteration (\d{1,6}) of (\d{1,6})")
_TIME_STAMP = bounded(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d")


class _Report(NamedTuple):
    """The step and epoch counters of one line."""

    line: str
    step: int | None
    steps: int | None
    epoch: int | None
    epochs: int | None
    is_in_steps: bool  # it counts steps or iterations in words; a bar or a batch may be of any part


def is_not_progress(text: str) -> bool:
    return bool(_NOT_PROGRESS.search(text))


def is_side_task(text: str) -> bool:
    """Returns whether the words before a counter name a task such as validation or a download."""
    return bool(_SIDE_TASK.search(text))


def reports_progress(text: str) -> bool:
    return bool(_ADVANCE.search(text)) and not is_not_progress(text)


@lru_cache(maxsize=2)
def _advancing_lines(block: Block) -> list[int]:
    examples = block.ends_of_shapes(_WORDS, range(len(block)))
    return block.like(at for at in examples if reports_progress(block.text(at)))


def last_advance(block: Block) -> int | None:
    """Returns the index of the last line after which a counter still changes, or None.

    A repeated value is not progress, since a dying program redraws its bar.
    """
    latest: dict[str, str] = {}
    for at in reversed(_advancing_lines(block)):
        for match in _ADVANCE.finditer(block.text(at)):
            name, value = (match[1] or "").lower(), match[2] or match[3]
            if latest.setdefault(name, value) != value:
                return at
    return None


def _report(text: str) -> _Report | None:
    if _STAGE.search(text):  # a script's stages differ in length, and are named as they begin
        return None
    epoch = _RELION.search(text) or _EPOCH.search(text)
    step = None if _RELION.search(text) else _BAR.search(text) or _STEP.search(text)
    if not (step or (epoch and epoch[2])):
        return None
    if is_side_task(text[: (step or epoch).start()]):  # type: ignore[union-attr]
        return None
    done, total = (int(part.replace(",", "")) for part in step.groups()) if step else (None, None)
    if step and not (total and (done or 0) <= total):
        return None
    number, count = (
        (int(part) if part else None for part in epoch.groups()) if epoch else (None,) * 2
    )
    worded = _STEP.search(text)
    is_in_steps = bool(
        step and worded and worded[2] == step[2] and "batch" not in worded[0].lower()
    )
    return _Report(text, done, total, number, count, is_in_steps)


def _reports(block: Block, places: Iterable[int]) -> list[_Report]:
    return list(filter(None, (_report(block.text(at)) for at in places)))


def progress_of(head: Block, tail: Block) -> Progress | None:
    """Returns the program's progress, from a log's first and last block, which may be the same."""
    latest = _reports(tail, _advancing_lines(tail)[-LINES_READ:])
    if not latest:
        return _of_gromacs(head, tail)
    in_head = _advancing_lines(head)
    spread = in_head[:: len(in_head) // LINES_READ + 1]
    earlier = latest if head is tail and len(in_head) < LINES_READ else _reports(head, spread)
    # If the log has several counters, the one with the most steps tracks the job as a whole.
    newest = {report.steps: report for report in latest}.values()
    unfinished = [report for report in newest if report.step != report.steps]
    last = max(
        reversed([*unfinished, *latest[-LEAST_REPORTS:]]), key=lambda report: report.steps or 0
    )
    early, late = ([r for r in each if r.steps == last.steps] for each in (earlier, latest))
    epoch, epochs = _epoch(last, latest)
    first_epoch = min(r.epoch for r in (*earlier, *latest) if r.epoch is not None) if epochs else 0
    restarts = _restarts(early) or _restarts(late)
    restarts |= bool(head is not tail and early and (early[-1].step or 0) > (late[0].step or 0))
    within = (last.step or 0) / last.steps if last.steps else int("loss" in last.line.lower())
    left_s = _time_left(last.line)
    if epoch is not None and epochs and (restarts or not _spans_epochs(early + late)):
        done = (epoch - min(first_epoch, 1) + within) / epochs
        began = max(first_epoch - 1, 0) / epochs
        progress = Progress(last.line, min(done, 1), "job", None, began)
    elif restarts or (last.epoch is not None and not _spans_epochs(early + late)):
        return Progress(last.line, within, "bar" if epoch is None else "epoch", left_s)
    else:
        began = (early[0].step or 0) / last.steps if early and last.steps else 0
        progress = Progress(last.line, within, "job", left_s, began)
        if not _counts_the_job(early + late, head, tail):
            is_first = bool(earlier) and earlier[0].steps == last.steps
            progress = progress._replace(of="bar", is_first_bar=is_first)
    if resumed := _first_after_a_stop(tail, last):
        steps_since = ((last.step or 0) - (resumed.step or 0)) / (last.steps or 1)
        is_by_step = progress.done == within
        late = (
            late[-1:]
            if not is_by_step
            else [r for r in late if (r.step or 0) >= (resumed.step or 0)]
        )
        epochs_since = ((last.epoch or 0) - (resumed.epoch or 0) + steps_since) / (epochs or 1)
        since = steps_since if is_by_step else epochs_since
        progress = progress._replace(done_at_first=progress.done - since)
    if progress.left_s is None:
        return progress._replace(left_s=_time_left_by_stamps(late, last, progress, epochs))
    return progress


def _counts_the_job(reports: Sequence[_Report], head: Block, tail: Block) -> bool:
    """Returns whether the log shows that a counter which has not started again covers the job.

    Otherwise it may be the first of several, such as that of the first epoch.
    """
    if _spans_epochs(reports) or _BAR_OF_THE_JOB.search(reports[-1].line):
        return True
    if not any(report.is_in_steps for report in reports):
        return False
    headings = (_EPOCH_HEADING.search(text) for text in _examples("epoch", head, tail))
    return len({match[1] for match in headings if match}) != 1


def is_of_trainer(head: Block, tail: Block) -> bool:
    """Returns whether the log has a record that Transformers' Trainer prints."""
    return any(map(_TRAINERS_RECORD.search, _examples("'learning_rate'", head, tail)))


def _examples(word: str, *blocks: Block) -> Iterator[str]:
    """Yields the first and the last line of each shape that has the word."""
    for block in dict.fromkeys(blocks):
        yield from map(block.text, block.ends_of_shapes([word], range(len(block))))


def _first_after_a_stop(tail: Block, last: _Report) -> _Report | None:
    """Returns the first report of the present run, in a log that an earlier run began."""
    stops = tail.ends_of_shapes(["cancelled at", "resum"], range(len(tail)))
    stop = max((at for at in stops if not reports_progress(tail.text(at))), default=len(tail))
    after = _reports(tail, [at for at in _advancing_lines(tail) if at > stop][:LINES_READ])
    return next((each for each in after if each.steps == last.steps), None)


def _of_gromacs(head: Block, tail: Block) -> Progress | None:
    """GROMACS names the number of steps once, before it counts them."""
    lines = _advancing_lines(tail)
    step = next(filter(None, map(_GROMACS_STEP.search, map(tail.text, lines[:-4:-1]))), None)
    if not step:
        return None
    texts = _examples(" steps, ", head, tail)
    totals = [int(match[1]) for match in map(_GROMACS_TOTAL.search, texts) if match]
    if not totals or not totals[-1]:
        return None
    left_s = float(step[2]) if step[2] else None
    return Progress(step.string, min(1, int(step[1]) / totals[-1]), "job", left_s, 0)


def _epoch(last: _Report, latest: Sequence[_Report]) -> tuple[int | None, int | None]:
    """Returns the current epoch and the number of epochs, as far as they are known.

    Keras, and many scripts, name the epoch on a line of its own.
    """
    if last.epoch is not None:
        if "━" in last.line and last.epochs:  # Lightning's rich bar has the last epoch's index
            return last.epoch + 1, last.epochs + 1
        return last.epoch, last.epochs
    named = next((each for each in reversed(latest) if each.epochs and not each.steps), None)
    return (named.epoch, named.epochs) if named else (None, None)


def _restarts(reports: Sequence[_Report]) -> bool:
    """Returns whether the step count starts over, by falling more than a quarter of its total.

    Ranks that each have a bar are a few steps apart, which is not a restart.
    """
    return any((a.step or 0) - (b.step or 0) > (a.steps or 0) / 4 for a, b in pairwise(reports))


def _spans_epochs(reports: Sequence[_Report]) -> bool:
    """Returns whether the step count carries on from one epoch to the next."""
    return any(
        a.epoch is not None and (b.epoch or 0) > a.epoch and (b.step or 0) > (a.step or 0)
        for a, b in pairwise(reports)
    )


def _time_left(text: str) -> float | None:
    match = _TIME_LEFT.search(text)
    return parse_duration(match[1]) if match else None


def time_stamp(text: str) -> float | None:
    try:
        match = _TIME_STAMP.search(text[:80])
        return datetime.fromisoformat(match[0]).timestamp() if match else None
    except (ValueError, OverflowError):
        return None


def _time_left_by_stamps(
    reports: Sequence[_Report], last: _Report, progress: Progress, epochs: int | None
) -> float | None:
    began, ended = map(time_stamp, (reports[0].line, last.line))
    steps = (last.step or 0) - (reports[0].step or 0)
    if not (began and ended and last.steps) or ended <= began or steps <= 0 or epochs:
        return None
    return (1 - progress.done) * last.steps * (ended - began) / steps


def pace_of(tail: Block, share_of_log: float) -> Pace:
    advancing = _advancing_lines(tail)
    places = advancing if len(advancing) >= LEAST_REPORTS else range(len(tail))
    times = list(dict.fromkeys(filter(None, map(time_stamp, map(tail.text, places[-LINES_READ:])))))
    gaps = tuple(later - earlier for earlier, later in pairwise(times) if later > earlier)
    return Pace(round(len(places) / share_of_log), gaps)


def nan_lines(tail: Block) -> tuple[str, ...]:
    examples = tail.ends_of_shapes(["loss"], range(len(tail)))
    reports = (at for at in examples if _reports_a_loss(tail.text(at)))
    places = tail.like(reports)[-LINES_READ:]
    return tuple(dict.fromkeys(takewhile(_has_nan_loss, map(tail.text, reversed(places)))))[::-1]


def _reports_a_loss(text: str) -> bool:
    """Returns whether the line gives the current loss. A closing summary gives the run's mean."""
    return bool(_LOSS.search(text)) and "train_runtime" not in text


def _has_nan_loss(text: str) -> bool:
    """Returns whether the line reports a loss that is not finite. Transformers reports one as 0."""
    loss = _LOSS.search(text)
    return bool(loss and loss[1][-1].isalpha()) or bool(_HIDDEN_NAN.search(text))
