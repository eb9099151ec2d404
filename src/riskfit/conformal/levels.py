"""What a level allows: ranks, misses and total loss, in exact rationals.

SciPy is imported where it is used, which keeps it out of the daily triage command.
"""

import bisect
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from riskfit.conformal.arrays import as_numbers
from riskfit.errors import InputError

Level = float | Fraction


@lru_cache(maxsize=1024)
def _of_text(text: str) -> Fraction:
    return Fraction(text)


def exact(number: Level, name: str) -> Fraction:
    """The rational that a number's decimal text stands for: 0.18 is 9/50, which its float is not."""
    if isinstance(number, Fraction):
        return number
    try:
        return _of_text(str(number if type(number) is float else as_numbers(number, name).reshape(())))
    except ValueError as error:
        raise InputError(f"{name} must be one finite number, such as 0.1; got {number!r}.") from error


@lru_cache(maxsize=1024)
def _ratio(alpha: float) -> tuple[int, int]:
    return exact_level(alpha).as_integer_ratio()


def exact_level(level: Level, name: str = "alpha") -> Fraction:
    """`exact`, for a number strictly between 0 and 1."""
    share = exact(level, name)
    if not 0 < share.numerator < share.denominator:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.1; got {level}.")
    return share


def share_of_bound(alpha: Level, bound: Level) -> tuple[Fraction, Fraction]:
    """The level of a loss scaled to [0, 1], and the bound that scales it."""
    level, most = exact(alpha, "alpha"), exact(bound, "bound")
    if not 0 < level < most:
        raise InputError(f"alpha must lie strictly between 0 and the loss's bound, {bound}; got {alpha}.")
    return level / most, most


def conformal_rank(n: int, alpha: Level, draws: int = 1) -> int:
    """The rank, from 1, to take among `n` examples with `draws` scores each. It may exceed their number.

    >>> conformal_rank(149, 0.18)  # floats would give 124
    123
    """
    above, below = _ratio(alpha) if type(alpha) is float else exact_level(alpha).as_integer_ratio()
    slots = int(draws) * (int(n) + 1)
    return slots - slots * above // below


@dataclass(frozen=True)
class Guarantee:
    """What holds for a cut-off that lets `misses` of `failing` calibration rows through.

    >>> Guarantee(failing=19, misses=1).miss_bound
    0.1
    """

    failing: int
    misses: int

    @property
    def miss_bound(self) -> float:
        """The chance that a new failing row is skipped, on average over calibration sets."""
        return (self.misses + 1) / (self.failing + 1)

    def upper_limit(self, confidence: float = 0.95) -> float:
        """A limit on this one model's miss rate, which follows Beta(misses + 1, failing - misses)."""
        from scipy.special import betaincinv

        return float(betaincinv(self.misses + 1, self.failing - self.misses, confidence))


def binomial_p(losses: np.ndarray | int, n: np.ndarray | int, level: Level) -> np.ndarray:
    """P(Bin(n, level) <= losses): the p-value of "the rate is above `level`"."""
    from scipy.special import betaincc

    return np.where(losses < n, betaincc(losses + 1, np.maximum(n - losses, 1), float(level)), 1.0)


def _most_losses(n: int, level: Fraction, delta: float) -> int:
    return bisect.bisect(range(n), delta, key=lambda losses: float(binomial_p(losses, n, level))) - 1


def allowed_misses(n: int, alpha: Level, confidence: Level | None = None) -> int:
    """How many of `n` calibration scores may lie above the threshold; -1 if `n` is too small for `alpha`.

    With `confidence`, the fitted model's own miss rate is also at most `alpha` with that probability.

    >>> allowed_misses(61, 0.1), allowed_misses(61, 0.1, confidence=0.95)
    (5, 2)
    """
    misses = n - conformal_rank(n, alpha)
    if confidence is None:
        return misses
    return min(misses, _most_losses(n, exact_level(alpha), float(1 - exact_level(confidence, "confidence"))))


def allowed_loss(n: int, level: Fraction, confidence: Level | None, *, binary: bool) -> Fraction:
    """The total that `n` calibration losses in [0, 1] may reach; negative if `n` is too small.

    On average that is `level * (n + 1) - 1`. With `confidence` it is also no more than the largest total whose
    p-value is at most 1 - confidence: binomial if the losses are `binary`, else Hoeffding-Bentkus. Both rise
    with the total, so this is where Learn then Test, coming from the safe end, would stop.
    """
    on_average = level * (n + 1) - 1
    if confidence is None:
        return on_average
    if binary:
        return Fraction(allowed_misses(n, level, confidence))
    from scipy.special import rel_entr

    delta, rate, grid = float(1 - exact_level(confidence, "confidence")), float(level), 2**40

    def log_hoeffding(place: int) -> float:
        mean = rate * place / grid
        return -n * (rel_entr(mean, rate) + rel_entr(1 - mean, 1 - rate))

    hoeffding = Fraction(bisect.bisect(range(grid), math.log(delta), key=log_hoeffding) - 1, grid) * level * n
    return min(on_average, max(hoeffding, Fraction(_most_losses(n, level, delta / math.e))))


def failing_needed(alpha: Level, confidence: Level | None = None) -> int:
    """The fewest failing calibration rows that can certify `alpha`.

    >>> failing_needed(0.1), failing_needed(0.1, confidence=0.95)
    (9, 29)
    """
    return bisect.bisect_left(range(2**40), 0, key=lambda n: allowed_misses(n, alpha, confidence))


def smallest_alpha(failing: int, confidence: float | None = None) -> float:
    """The smallest `alpha` that this many failing rows, at least one, can certify."""
    strictest = Guarantee(failing, 0)
    return max(strictest.miss_bound, strictest.upper_limit(confidence) if confidence else 0)
