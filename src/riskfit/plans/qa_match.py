"""Which plan a row of the QA log measured. A row that could be of two plans is matched to neither."""

from collections import defaultdict
from collections.abc import Sequence

from riskfit.plans.plan import Plan
from riskfit.plans.qa_log import Entry, folded

# Logs round the MU.
_MU_TOLERANCE, _MU_RELATIVE_TOLERANCE = 1.0, 0.005


class Unmatched(Exception):
    """Why a row is left out."""


def _same_mu(first: float, second: float) -> bool:
    return abs(first - second) <= max(_MU_TOLERANCE, _MU_RELATIVE_TOLERANCE * second)


def _total_mu(plan: Plan) -> float:
    return sum(beam.mu for beams in plan.groups.values() for beam in beams)


def _groups_measured(entry: Entry, plan: Plan) -> list[int]:
    """The fraction groups that agree with the row's MU: all of them if it gives none."""
    if not entry.mu > 0 or _same_mu(entry.mu, _total_mu(plan)):
        return list(plan.groups)
    return [
        number
        for number, beams in plan.groups.items()
        if _same_mu(entry.mu, sum(beam.mu for beam in beams))
        or any(_same_mu(entry.mu, beam.mu) for beam in beams)
    ]


class PlanIndex:
    """Plans are known by their places in the list, since different files may share an id."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans
        self._by_uid: dict[str, set[int]] = defaultdict(set)
        self._by_name: dict[tuple[str, str], set[int]] = defaultdict(set)
        readable = defaultdict(list)
        for place, plan in enumerate(plans):
            if not plan.refusal:
                readable[plan.id].append(place)
        self.copies: set[int] = set()
        for place, plan in enumerate(plans):
            if plan.refusal and plan.id in readable:  # a damaged copy of a sound file
                continue
            # A whole verification copy stands for the plan that it verifies, or that plan would count twice.
            sources = readable.get(plan.verifies, [])
            originals = {n for n in sources if _same_mu(_total_mu(plan), _total_mu(plans[n]))}
            if originals:
                self.copies.add(place)
            meant = originals or {place}
            self._by_uid[folded(plan.id)] |= meant
            if plan.verifies and not sources:
                self._by_uid[folded(plan.verifies)] |= meant
            for name in plan.private.names:
                self._by_name[folded(plan.private.patient_id), folded(name)] |= meant
        self._patients = {patient for patient, _ in self._by_name}
        self._without_zeros: dict[str, set[int]] = defaultdict(set)
        for (patient, _), places in self._by_name.items():
            self._without_zeros[patient.lstrip("0")] |= places

    def related(self, entry: Entry) -> set[int]:
        """The plans that have the row's patient, give or take leading zeros, or its UID."""
        own = self._without_zeros.get(entry.patient.lstrip("0"), set()) if entry.patient else set()
        return own | (self._by_uid.get(entry.uid, set()) if entry.uid else set())

    def match(self, entry: Entry) -> tuple[int, list[int]]:
        """The plan's place and the fraction groups measured. Raises Unmatched."""
        agreeing = {
            place: groups
            for place in self._candidates(entry)
            if (groups := _groups_measured(entry, self._plans[place])) or self._plans[place].refusal
        }
        if not agreeing:
            raise Unmatched("the MU differ from the plan's")
        if len(agreeing) > 1:
            raise Unmatched("ambiguous: it matches more than one plan")
        place, groups = agreeing.popitem()
        if not groups:
            raise Unmatched("its plan was refused")
        return place, groups

    def _candidates(self, entry: Entry) -> set[int]:
        if entry.uid:  # a label would also match another revision of the plan
            if entry.uid not in self._by_uid:
                raise Unmatched("no plan has its UID")
            return self._by_uid[entry.uid]
        if not entry.patient or not entry.plan_names:
            raise Unmatched("it gives neither a UID, nor both the patient's ID and the plan")
        if entry.patient not in self._patients:
            if entry.patient.lstrip("0") in self._without_zeros:
                raise Unmatched("the patient's ID differs from a plan's in leading zeros; store IDs as text")
            raise Unmatched("no plan has its patient's ID")
        places = set().union(*(self._by_name.get((entry.patient, name), ()) for name in entry.plan_names))
        if not places:
            raise Unmatched("none of the patient's plans has that label or name")
        return places
