"""What a fitted predictor does and does not promise, in figures and in words."""

import math
from collections.abc import Sequence

from riskfit.component import Component, Share
from riskfit.conformal import Guarantee, allowed_misses
from riskfit.conformal.levels import smallest_alpha
from riskfit.models.risks import AmongFailing, Risk, in_hundred

_NOTHING = "Nothing is guaranteed"


class Certificate(Component):
    """`certified` means a proven bound of at most alpha on the share of failing rows that are skipped."""

    alpha: Share
    confidence: Share | None
    needed: int  # the fewest calibration rows that could prove alpha
    count: int = 0  # the independent calibration rows behind the margin; failing ones, for a risk among those
    bound: float | None = None  # on the predictor's own risk
    miss_bound: float | None = None  # on the share of failing rows skipped, on average over calibration sets
    upper_limit: float | None = None  # on this one model's miss rate, at 95% confidence
    allowed_misses: int | None = None
    certified: bool = False
    text: str = ""  # what holds, where that is not the bound on misses
    any_drift: bool = False  # whether it holds for test rows that are unlike the calibration rows
    effective_size: float | None = None  # of weighted calibration rows
    groups: dict[str, "Certificate"] = {}  # noqa: RUF012

    @classmethod
    def stating(cls, risk: Risk, text: str, **figures: float | None) -> "Certificate":
        return cls(alpha=risk.alpha, confidence=risk.confidence, needed=risk.needed, text=text, **figures)

    @classmethod
    def void(cls, risk: Risk, why: str) -> "Certificate":
        return cls.stating(risk, f"{_NOTHING}: {why}.")

    @classmethod
    def of_rank(cls, risk: Risk, count: int, misses: int) -> "Certificate":
        """For the rank rule on `count` independent rows, which lets `misses` through, or all if that is -1."""
        proven = 0 <= misses <= allowed_misses(count, risk.alpha, risk.confidence)
        if type(risk) is AmongFailing:
            if misses < 0:
                return cls.stating(risk, "", count=count)
            law = Guarantee(count, misses)
            figures = {
                "miss_bound": law.miss_bound,
                "upper_limit": law.upper_limit(),
                "allowed_misses": misses,
            }
            return cls.stating(risk, "", count=count, bound=law.miss_bound, certified=proven, **figures)
        lenient = misses >= 0 and not proven
        bound = 1 / (count + 1) if lenient else risk.alpha
        surely = "on average over calibration sets"
        if risk.confidence and not lenient:
            surely = f"with probability {100 * risk.confidence:g}% over calibration sets"
        text = f"{risk.promise(bound)}, {surely}."
        if not proven:
            result = (
                "the largest score serves"
                if lenient
                else "the margin is infinite: nothing is skipped or left out"
            )
            text += f" Only {count} rows calibrate, too few for alpha={risk.alpha:g}, so {result}."
        return cls.stating(risk, text, count=count, bound=bound)

    @staticmethod
    def weakest(certificates: Sequence["Certificate"]) -> "Certificate":
        """One that all of them bear out. The loosest bound need not come with the highest upper limit."""
        worst = max(certificates, key=lambda each: (not each.certified, each.bound or 1, -each.count))
        if worst.upper_limit is None:
            return worst
        widest = max(certificates, key=lambda each: each.upper_limit or 0)
        own = widest.model_dump(include={"upper_limit", "count", "allowed_misses"})
        return worst.model_copy(update=own if worst.certified else {"upper_limit": widest.upper_limit})

    @property
    def is_void(self) -> bool:
        return self.text.startswith(_NOTHING)

    def saying(self, more: str) -> "Certificate":
        return self.model_copy(update={"text": f"{self.text} {more}".strip()})

    def statement(self, noun: str = "row") -> str:
        """The bound, if there is one, and what is lacking for a certificate."""
        sentences = []
        if self.upper_limit is not None and self.miss_bound is not None:
            sentences.append(
                f"It is expected to miss at most {in_hundred(self.miss_bound)} in 100 failing {noun}s, and could "
                f"miss up to {in_hundred(self.upper_limit)} (95% confidence). That rests on "
                f"{self.count:,} failing {noun}{'s' * (self.count != 1)}."
            )
        if not self.certified and not self.text:
            alpha = math.ceil(1000 * smallest_alpha(self.count, self.confidence)) / 1000 if self.count else 1
            offer = f"It could certify alpha {alpha:g} now." if alpha < 1 else "It can certify no alpha yet."
            sentences += [f"It {self.shortfall(noun)}.", offer]
        return " ".join(filter(None, [*sentences, self.text]))

    def shortfall(self, noun: str = "row") -> str:
        level = f"alpha {self.alpha:g}" + (f" at confidence {self.confidence:g}" if self.confidence else "")
        more = self.needed - self.count
        return f"needs {more} more failing {noun}{'s' * (more != 1)} for {level} (it has {self.count} of {self.needed})"
