"""The keys under `method`: how rows are divided and prepared, what learns from them, and how it is calibrated."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict, NonNegativeFloat

from riskfit.component import Component, Share
from riskfit.conformal.scores import Score
from riskfit.data.partitions import Partition
from riskfit.data.preprocessing import Preprocessing
from riskfit.models.calibrators import Calibrator
from riskfit.models.guard import Guarding
from riskfit.models.scores import Interval
from riskfit.training.learner import Learner
from riskfit.training.loop import Objective

if TYPE_CHECKING:
    from riskfit.experiment.settings import Settings


class ClassGroup(Component):
    name: str
    classes: list[str]


class Method(Component):
    """Keys that are not listed here are `NetworkLearner`'s."""

    model_config = ConfigDict(extra="allow")

    controls: Literal["skips", "coverage", "any"]  # the kind of risk that it takes
    partition: Partition
    preprocessing: Preprocessing
    target_floor: NonNegativeFloat | None
    learner: Callable[..., Learner] | None  # None is the network
    objective: Callable[..., Objective]
    ensemble: Literal["mean", "envelope"]
    guard: Guarding | None
    score: Interval | Score
    calibrator: Calibrator
    calibration_share: Share | None = None
    per_class: bool = False
    groups: list[ClassGroup] = []  # noqa: RUF012

    def unused(self, settings: "Settings") -> dict[str, str]:
        from riskfit.experiment.unused import unused_keys

        return unused_keys(settings)
