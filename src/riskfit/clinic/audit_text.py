"""An audit in plain words."""

import textwrap

from riskfit.clinic.audit import MOST_UNSEEN, Audit, Errors
from riskfit.clinic.holds import LEAST_RESULTS, InForce
from riskfit.models.risks import in_hundred
from riskfit.tables.table import listed

_MOST_NAMED = 8


def _plans(count: int) -> str:
    return f"{count:,} plan{'s' * (count != 1)}"


def headline(audit: Audit) -> str:
    return f"{audit.status.upper()}: model {audit.model} on {audit.plans:,} measured plans."


def checks(audit: Audit) -> list[tuple[str, bool, str]]:
    """Each check's name, whether it alarms, and what it found."""
    found = [
        ("Misses", audit.misses.alarm, _misses(audit)),
        ("Action limit", audit.action_limit.alarm, _action_limit(audit)),
        ("Results", audit.errors.alarm, _errors(audit)),
        ("Features", audit.features.alarm, _features(audit)),
        ("Spot checks", audit.spot_checks.alarm, _spot_checks(audit)),
    ]
    if differences := audit.measurement.differences:
        found.append(("Measurement", audit.measurement.alarm, f"the log has {'; '.join(differences)}."))
    return found


def consequences(audit: Audit, holds: list[InForce]) -> list[str]:
    lines = [f"HOLD: {hold}." for hold in holds]
    if audit.released:
        lines.append(
            f"Results behind alarms that were released, and left out of those checks: {audit.released}."
        )
    if audit.spot_checks.alarm:
        lines.append("Measure those spot checks, or add their results to the log, and audit again.")
    if audit.status == "alarm":
        lines.append(
            "Measure every plan that is on hold until the cause is found. Then run riskfit release or, if the "
            "change is here to stay, fit again on plans measured since."
        )
    elif audit.evidence:
        lines.append(f"This audit is evidence for the model up to {audit.evidence}.")
    elif (unseen := audit.spot_checks.skipped_unseen) >= MOST_UNSEEN:
        lines.append(
            f"This audit adds no evidence for the model: {unseen:,} plans were skipped lately, and none like "
            "them was measured. Make the lists with spot checks."
        )
    else:
        lines.append(
            f"This audit adds no evidence for the model: that takes {LEAST_RESULTS} new results of plans that "
            f"it can judge, each with a date or on one of its lists. New results: {audit.new_results}."
        )
    return lines


def describe(audit: Audit, holds: list[InForce]) -> str:
    lines = [headline(audit), *(f"{name}{' (ALARM)' * alarm}: {text}" for name, alarm, text in checks(audit))]
    paragraphs = [
        textwrap.fill(line, 100, break_on_hyphens=False) for line in lines + consequences(audit, holds)
    ]
    if audit.missed_plans:
        rows = [
            "  ".join(filter(None, [f"  {plan.rate:>5g}", plan.id, plan.machine, plan.date]))
            for plan in audit.missed_plans
        ]
        paragraphs.insert(2, "\n".join(["Missed plans, with their passing rates:", *rows]))
    return "\n\n".join(paragraphs)


def _misses(audit: Audit) -> str:
    misses = audit.misses
    if audit.miss_bound is None and not audit.missed_per_1000 and not misses.missed_in_log:
        return "none. A model that is not certified skips nothing."
    counted = f"{misses.missed} of {misses.failing} failing plans would have been skipped"
    if misses.unbiased_plans is None:
        return (
            f"{counted}. There are too few known spot checks to judge the miss rate, as no ID is on this "
            "model's lists: give --id, --all-measured, --worklists or a spot_check column."
        )
    text = f"among {_plans(misses.unbiased_plans)} measured whatever their score, {counted}"
    if misses.interval:
        low, high = misses.interval
        bound = "" if audit.miss_bound is None else f", against a bound of {in_hundred(audit.miss_bound)}%"
        text += f": {low:.0%} to {high:.0%} (exact 95% interval){bound}."
    elif audit.missed_per_1000:
        text += "."
    else:
        shadow = misses.unbiased_plans == audit.plans or audit.spot_checks.every_plan
        cure = "a longer period" if shadow else "a longer period or more spot checks"
        text += f". There are too few failing plans to judge the miss rate; {cure} would help."
    if audit.missed_per_1000 and misses.unbiased_plans:
        rate = 1000 * misses.missed / misses.unbiased_plans
        text += f" That is {rate:.1f} in 1,000 plans, against a bound of {audit.missed_per_1000:g}."
    others = misses.missed_in_log - misses.missed
    return text + (f" Missed among the other plans: {others}." if others else "")


def _action_limit(audit: Audit) -> str:
    found = audit.action_limit
    if found.plans:
        return f"cleared, but measured below {found.limit:g}: {listed(found.plans, _MOST_NAMED)}."
    earlier = any(plan.rate < found.limit for plan in audit.missed_plans)
    return f"no cleared plan measured below {found.limit:g}{', but for those released' * earlier}."


def _change(errors: Errors) -> str:
    latest = "" if errors.change == errors.latest_change else f" (the latest by {errors.latest_change:+z.1f})"
    return f"{errors.change:+z.1f} points{latest}"


def _errors(audit: Audit) -> str:
    text = f"passing rates differ by {_change(audit.errors)} from those of past plans of like score."
    for name, errors in audit.machines.items():
        text += f" {name}{' (ALARM)' * errors.alarm}: {_change(errors)}, on {_plans(errors.plans)}."
    if audit.new_machines:
        text += f" Left out, as the model never saw them: {listed(audit.new_machines, _MOST_NAMED)}."
    return text


def _features(audit: Audit) -> str:
    drifted = [f"{name} is {way}" for name, way in audit.features.drifted.items()]
    more = f", and {len(drifted) - _MOST_NAMED} more have moved" if len(drifted) > _MOST_NAMED else ""
    text = f"{', '.join(drifted[:_MOST_NAMED])}{more}." if drifted else "no drift found."
    return f"{text} Plans that are unfamiliar, incomplete or always measured: {audit.features.held}."


def _spot_checks(audit: Audit) -> str:
    found = audit.spot_checks
    if not found.due:
        return "none of a cleared plan is due yet."
    text = f"{found.due - len(found.missing):,} of the {found.due:,} on cleared plans have a result."
    return text + (f" Without one: {listed(found.missing, _MOST_NAMED)}." if found.missing else "")
