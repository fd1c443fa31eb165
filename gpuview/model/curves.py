"""The figures that a run has reported over time, such as its loss."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

SPEED = "steps_per_s"
FEW_POINTS = 10

Origin = Literal["log", "tensorboard", "wandb", "csv"]
# How much is read: samples for a table's row, more for a job's page, or every line.
Detail = Literal["row", "page", "whole"]
RunSettings = tuple[tuple[str, str], ...]  # the names and values that a run was given

_TRAINING_LOSS = re.compile(
    r"((train(ing)?|lm|total|avg|average|mean|batch|running)[_/])*loss([_/](train|total|step))?",
    re.I,
)
_VALIDATION = re.compile(r"(^|[_/])(val|valid?|validation|eval|test|dev)([_/]|$)", re.I)
_HIGHER_IS_BETTER = re.compile(
    r"acc|f1|auc|rew|return|score|bleu|rouge|(^|_|/)m?ap|iou|dice|psnr|ssim|r2|recall|precision|top"
    r"|success|per_s",
    re.I,
)
_REWARD = re.compile(
    r"(.*/)?((ep\w*|mean|avg|average|total)_)*(rew(ard)?|return)(_mean|_sum)?", re.I
)
_ENERGY = re.compile(r"energy|eng$|potential", re.I)
_NO_RESULT = re.compile(
    r"(^|[_/])(lr|learning_rate|norm|time|runtime|mem\w*|scale|per_s\w*)$", re.I
)


class Curve(NamedTuple):
    """One metric of one run. A long one is thinned to real points, among them its spikes."""

    name: str
    origin: Origin
    steps: tuple[float, ...]  # never empty; they fall back where the run was restarted
    values: tuple[float | None, ...]  # None stands for NaN or infinity
    times: tuple[float, ...] = ()  # empty unless every point has one
    unit: str = "step"  # what `steps` counts: step, epoch or report
    restarts: tuple[int, ...] = ()  # the index of the first point after each restart
    total_steps: float | None = None

    @property
    def latest(self) -> float | None:
        return self.values[-1]

    @property
    def is_consistent(self) -> bool:
        count = len(self.steps)
        has_restarts_within = all(0 < at < count for at in self.restarts)
        are_finite = all(map(math.isfinite, (*self.steps, *filter(None, self.values))))
        has_times = len(self.times) in (0, count) and all(0 < time < 1e11 for time in self.times)
        return 0 < count == len(self.values) and has_restarts_within and are_finite and has_times

    @property
    def is_validation(self) -> bool:
        return bool(_VALIDATION.search(self.name))

    @property
    def is_training_loss(self) -> bool:
        return bool(_TRAINING_LOSS.fullmatch(self.name))

    @property
    def higher_is_better(self) -> bool:
        is_an_error = re.search(r"loss|(?<![a-z])err", self.name, re.I)
        return bool(_HIGHER_IS_BETTER.search(self.name)) and not is_an_error

    @property
    def is_a_result(self) -> bool:
        """Returns whether it is known which way is better, as for a loss but not a temperature."""
        is_an_error = re.search(r"loss|err|ppl|perplex|mse|mae|nll|wer|fid", self.name, re.I)
        return bool(is_an_error or self.higher_is_better) and not _NO_RESULT.search(self.name)

    def present_run(self) -> tuple[list[float], list[float | None]]:
        """Returns the steps and values, without those that a later restart has done again."""
        steps, values = [], []
        reached = math.inf
        for at in reversed(range(len(self.steps))):
            if self.steps[at] < reached:
                steps.append(self.steps[at])
                values.append(self.values[at])
            if at in self.restarts:
                reached = min(reached, self.steps[at])
        return steps[::-1], values[::-1]


def most_telling_first(curves: Sequence[Curve]) -> list[Curve]:
    """Returns the curves with a reward or the training loss first, and then other results."""
    longest = max((len(curve.steps) for curve in curves), default=0)
    is_any_counted = any(curve.unit != "report" for curve in curves)

    def rank(curve: Curve) -> tuple[bool, ...]:
        return (
            bool(_NO_RESULT.search(curve.name)),
            not _REWARD.fullmatch(curve.name) or (curve.unit == "report" and is_any_counted),
            not curve.is_training_loss,
            not curve.is_a_result,
            curve.unit == "report",
            len(set(curve.values)) == 1,
            "loss" not in curve.name.lower(),
            len(curve.steps) < min(longest, FEW_POINTS),
            not _ENERGY.search(curve.name),
        )

    return sorted(curves, key=rank)


def named(curves: Sequence[Curve] | None, name: str | None) -> Curve | None:
    return next((curve for curve in curves or () if curve.name == name), None)


class RunPlace(NamedTuple):
    """What it takes to tie a logger's file to a run."""

    ids: tuple[str, ...]  # the raw id first
    workdir: str
    start: float
    end: float
    pids: frozenset[tuple[str, int]] = frozenset()  # with their nodes, by its recorder


class CurveQuery(NamedTuple):
    subject: Hashable  # a run's key, or the path of a file
    paths: tuple[str, ...]
    detail: Detail = "row"
    is_running: bool = False
    place: RunPlace | None = None


class RunCurves(NamedTuple):
    query: CurveQuery
    curves: tuple[Curve, ...] = ()  # the most telling first
    printed: RunSettings = ()  # the settings that its log shows
    overrides: RunSettings = ()  # Hydra's
    problems: tuple[str, ...] = ()  # of files that could not be read
