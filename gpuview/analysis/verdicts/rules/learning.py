"""Finds in a job's curves a loss that has diverged or stopped falling, and a pace that has."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.rule import Rule, Undecided, has_run, is_running
from gpuview.analysis.verdicts.rules.log_health import NANS_IN_A_ROW
from gpuview.logs.causes import NAN_LOSS
from gpuview.model.curves import SPEED, Curve, named
from gpuview.model.finding import Finding
from gpuview.model.units import MINUTE, format_figure

WINDOW_SHARE = 0.1  # of the points, at each end
LEAST_WINDOW = 5
# A loss has diverged once all of its latest values are so many times its level at the start: after
# it had fallen, or without ever having fallen, as it may in a warm-up.
RISE_AFTER_A_FALL = 2
RISE = 20
FALLEN_SHARE = 0.8
RECOVERING_SHARE = 0.8  # of its level just after the rise; a new stage of training begins so
PLATEAU_POINTS = 15
PLATEAU_GAIN = 0.005  # over the last two thirds of the run
PLATEAU_NOISE = 0.05
SLOWED_SHARE = 0.5
SLOWED_POINTS = 10
SLOWED_FOR_S = 2 * MINUTE

# In a GAN and in reinforcement learning, a loss is not meant to fall.
_ADVERSARIAL_OR_REINFORCED = re.compile(
    r"(^|[_/])([dg]|disc\w*|gen|generator|adv\w*|gan|critic|actor|policy|q|td|vf)[_/]?loss"
    r"|loss[_/]?([dg]|disc\w*|gen|adv\w*|q|pi|v)($|[_/])|^err[dg]$|value_loss"
    r"|rew(ard)?s?($|[_/])|(^|[_/])returns?($|[_/])|epsilon|episod|^((avg|average|mean)_)?score$|(^|_)q($|_)|entropy(?<!cross_entropy)",
    re.IGNORECASE,
)


class _Loss(NamedTuple):
    """The finite values of the present run's training loss."""

    curve: Curve
    steps: Sequence[float]
    values: Sequence[float]

    @property
    def window(self) -> int:
        return max(LEAST_WINDOW, round(WINDOW_SHARE * len(self.values)))

    @property
    def levels(self) -> list[float]:
        """The running median of the values."""
        values, window = self.values, self.window
        return [median(values[at : at + window]) for at in range(len(values) - window + 1)]

    def at(self, index: int) -> str:
        return f"{self.curve.unit} {self.steps[index]:,.0f}"


def _loss_of(curves: Sequence[Curve]) -> _Loss | None:
    """Returns the training loss, if it is of a kind that should fall."""
    curve = next((each for each in curves if each.is_training_loss), None)
    if not curve or any(_ADVERSARIAL_OR_REINFORCED.search(each.name) for each in curves):
        return None
    points = [(step, value) for step, value in zip(*curve.present_run(), strict=True) if value]
    if len(points) < 2 * LEAST_WINDOW or any(value < 0 for _, value in points):
        return None
    return _Loss(curve, *zip(*points, strict=True))


def _learning(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    if not any(curve.is_training_loss for curve in evidence.curves or ()):
        yield Undecided(("diverged", "plateau"))
    elif found := findings_in_curves(evidence.curves or ()):
        yield from found
    elif (loss := _loss_of(evidence.curves or ())) and _has_climbed_back(loss):
        yield Undecided(("diverged",))


def _has_climbed_back(loss: _Loss) -> bool:
    """Returns whether the loss has lost most of its fall, as it also does on harder data."""
    start = median(loss.values[:LEAST_WINDOW])
    latest = median(loss.values[-loss.window :])
    if latest <= (start + min(loss.values)) / 2:  # the usual case, and quick to tell
        return False
    lowest = min(loss.levels)
    return lowest <= FALLEN_SHARE * start and latest > (start + lowest) / 2


def findings_in_curves(curves: Sequence[Curve]) -> list[Finding]:
    """Returns what the training loss shows, but for a NaN in a log, which has a rule of its own."""
    loss = _loss_of(curves)
    if loss and loss.curve.latest:
        found = _diverged(loss) or _plateau(loss)
    else:
        found = _nan_in_a_logger(curves)
    return [found] if found else []


def _nan_in_a_logger(curves: Sequence[Curve]) -> Finding | None:
    """Finds a training loss that has become NaN where only a logger's file shows it."""
    nans = {
        curve: len(list(takewhile(lambda value: value is None, reversed(curve.values))))
        for curve in curves
        if curve.is_training_loss and curve.latest is None
    }
    curve = next((each for each in nans if nans[each] >= NANS_IN_A_ROW), None)
    if not curve or any(each.origin == "log" for each in nans):
        return None
    since = f"{curve.unit} {curve.steps[-nans[curve]]:,.0f}"
    return Finding(
        NAN_LOSS.kind,
        "bad",
        NAN_LOSS.brief,
        "Its loss has become NaN.",
        NAN_LOSS.advice,
        (f"{curve.name} has been NaN or infinite since {since}",),
    )


def _diverged(loss: _Loss) -> Finding | None:
    values, window = loss.values, loss.window
    first_level = median(values[:LEAST_WINDOW])
    start = max(values[0], first_level)
    limit = RISE * start
    if min(loss.levels) <= FALLEN_SHARE * first_level:
        noise = max(values[: len(values) // 2])
        limit = min(limit, max(noise, RISE_AFTER_A_FALL * start))
    risen = list(takewhile(lambda value: value > limit, reversed(values)))[::-1]
    if len(risen) < window:
        return None
    if median(risen[-LEAST_WINDOW:]) < RECOVERING_SHARE * median(risen[:LEAST_WINDOW]):
        return None
    lowest = values.index(min(values))
    said = f"{format_figure(values[lowest])} at {loss.at(lowest)}"
    return Finding(
        "diverged",
        "bad",
        "diverged",
        "Its loss has diverged.",
        "Lower its learning rate, or clip its gradients.",
        (f"{loss.curve.name} rose from {said} to {format_figure(values[-1])} at {loss.at(-1)}",),
    )


def _plateau(loss: _Loss) -> Finding | None:
    if len(loss.values) < PLATEAU_POINTS:
        return None
    since = len(loss.values) // 3
    if loss.steps[since] > loss.steps[-1] / 2:  # the log has only the end of a resumed run
        return None
    late = loss.values[since:]
    before, now = median(late[: len(late) // 3]), median(late[-(len(late) // 3) :])
    is_flat = abs(before - now) < PLATEAU_GAIN * before
    if not is_flat or median(abs(value - now) for value in late) > PLATEAU_NOISE * now:
        return None
    said = f"{loss.curve.name} has stayed near {format_figure(now)} since {loss.at(since)}"
    return Finding("plateau", "info", "plateau", "Its loss has stopped falling.", evidence=(said,))


def _slowed(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    if not (speed := named(evidence.curves, SPEED)):
        yield Undecided(("slowed",))
        return
    first = max(speed.restarts, default=0)  # a new run may be on other GPUs
    values = [value or 0 for value in speed.values[first:]]
    if len(values) < 3 * SLOWED_POINTS:
        return
    usual = median(values[: len(values) // 2])
    slow = list(takewhile(lambda value: 0 < value < SLOWED_SHARE * usual, reversed(values)))
    if len(slow) < SLOWED_POINTS:
        return
    now = median(slow)
    if (speed.steps[-1] - speed.steps[-len(slow)]) / now >= SLOWED_FOR_S:
        said = f"it makes {format_figure(now)} steps a second, and made {format_figure(usual)}"
        message = f"It has become {usual / now:.1f} times slower."
        yield Finding("slowed", "warn", "slowed", message, evidence=(said,))


LEARNING = Rule(
    ("diverged", "plateau", NAN_LOSS.kind),
    lambda job: is_running(job) or has_run(job),
    _learning,
    needs=("curves",),
)
SLOWED = Rule(("slowed",), is_running, _slowed, needs=("curves",))
