"""What a clinic's model promises beside its pooled certificate. docs/clinic-bounds.md has the arguments."""

from fractions import Fraction

from riskfit.component import Component
from riskfit.conformal.levels import Guarantee, exact

LEAST_MEASURED = 50  # plans, for a machine to skip any
ACTION_GAP = 5  # AAPM TG-218 pairs a tolerance of 95 with an action limit of 90


class Policy(Component):
    """The options of `riskfit fit` that choose the bounds.

    Args:
        action_limit: the failing plans below it get a bound of their own. None is the threshold less 5.
        pool_machines: one cut-off serves all machines, however few plans each has.
        missed_per_1000: bound the plans that fail and are skipped, per 1,000 of all plans.
    """

    action_limit: float | None = None
    pool_machines: bool = False
    missed_per_1000: float | None = None

    def limit(self, threshold: float) -> float:
        return threshold - ACTION_GAP if self.action_limit is None else self.action_limit

    @property
    def rate(self) -> Fraction | None:
        """`missed_per_1000`, as a share."""
        return None if self.missed_per_1000 is None else exact(self.missed_per_1000, "the rate") / 1000


class Rank(Component):
    """A cut-off that lets `misses` of `count` plans through."""

    count: int = 0
    misses: int = -1

    @property
    def law(self) -> Guarantee | None:
        """None where that bounds nothing."""
        return Guarantee(self.count, self.misses) if 0 <= self.misses < self.count else None


class Bounds(Component):
    """The ranks that a model's cut-offs are at or above. A model of format 1 has none."""

    policy: Policy = Policy()
    below_limit: Rank = Rank()  # among the plans below the action limit
    all_plans: Rank = Rank()  # for `missed_per_1000`
    machines: dict[str, Rank] = {}  # among the failing plans of each that may skip  # noqa: RUF012
    measured: dict[str, int] = {}  # each machine's plans; empty with one cut-off for all  # noqa: RUF012

    @property
    def small_machines(self) -> dict[str, int]:
        return {name: count for name, count in self.measured.items() if count < LEAST_MEASURED}
