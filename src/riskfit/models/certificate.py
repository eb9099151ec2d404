"""What a fitted predictor does and does not promise, in figures and in words."""

import math

from riskfit.component import Component, Share
from riskfit.conformal.risk import Guarantee, allowed_misses, failing_needed, smallest_alpha
from riskfit.models.calibrators import Goal


class Certificate(Component):
    alpha: Share
    confidence: Share | None
    failing: int  # calibration plans behind the margin
    needed: int  # the fewest that could certify the goal
    miss_bound: float | None  # the bound that really holds, on average over calibration sets
    upper_limit: float | None  # on this one model's miss rate, at 95% confidence
    allowed_misses: int | None
    certified: bool

    @classmethod
    def of(cls, goal: Goal, failing: int, guarantee: Guarantee | None) -> "Certificate":
        most = allowed_misses(failing, goal.alpha, goal.confidence)
        return cls(
            alpha=goal.alpha,
            confidence=goal.confidence,
            failing=failing,
            needed=failing_needed(goal.alpha, goal.confidence),
            miss_bound=guarantee and guarantee.miss_bound,
            upper_limit=guarantee and guarantee.upper_limit(),
            allowed_misses=guarantee and guarantee.misses,
            certified=guarantee is not None and guarantee.misses <= most,
        )

    def statement(self) -> str:
        """The bound, if there is one, and what is lacking for a certificate."""
        sentences = []
        if self.miss_bound is not None and self.upper_limit is not None:
            sentences.append(
                f"It is expected to miss at most {_in_hundred(self.miss_bound)} in 100 failing plans, and could "
                f"miss up to {_in_hundred(self.upper_limit)} (95% confidence). That rests on "
                f"{_failing(self.failing)}."
            )
        if not self.certified:
            alpha = (
                math.ceil(1000 * smallest_alpha(self.failing, self.confidence)) / 1000 if self.failing else 1
            )
            offer = f"It could certify alpha {alpha:g} now." if alpha < 1 else "It can certify no alpha yet."
            sentences += [f"It {self.shortfall()}.", offer]
        return " ".join(sentences)

    def shortfall(self) -> str:
        level = f"alpha {self.alpha:g}" + (f" at confidence {self.confidence:g}" if self.confidence else "")
        more = self.needed - self.failing
        return f"needs {more} more failing plan{'s' * (more != 1)} for {level} (it has {self.failing} of {self.needed})"


def _failing(count: int) -> str:
    return f"{count:,} failing plan{'s' * (count != 1)}"


def _in_hundred(share: float) -> str:
    return f"{math.ceil(round(1000 * share, 6)) / 10:g}"  # a bound is never rounded down
