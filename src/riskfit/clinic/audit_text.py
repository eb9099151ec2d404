"""An audit in plain words."""

import textwrap

from riskfit.clinic.audit import Audit

_MOST_NAMED = 8


def describe(audit: Audit) -> str:
    checks = [
        ("Misses", audit.misses.alarm, _misses(audit)),
        ("Results", audit.errors.alarm, _errors(audit)),
        ("Features", audit.features.alarm, _features(audit)),
    ]
    lines = [f"{audit.status.upper()}: model {audit.model} on {audit.plans:,} measured plans."]
    lines += [f"{name}{' (ALARM)' * alarm}: {text}" for name, alarm, text in checks]
    if audit.status == "alarm":
        lines.append("Measure every plan until the cause is found. Then fit again, on plans measured since.")
    return "\n\n".join(textwrap.fill(line, 100) for line in lines)


def _misses(audit: Audit) -> str:
    misses = audit.misses
    if audit.miss_bound is None:
        return "none, since this model is not certified and skips nothing."
    counted = f"{misses.missed} of {misses.failing} failing plans would have been skipped"
    if misses.unbiased_plans is None:
        return (
            f"{counted}. There are too few known spot checks to judge the miss rate: give --all-measured, "
            "--worklists or a spot_check column."
        )
    text = f"among {misses.unbiased_plans:,} plans measured whatever their score, {counted}"
    if misses.interval:
        low, high = misses.interval
        text += f": {low:.0%} to {high:.0%} (exact 95% interval), against a bound of {audit.miss_bound:.1%}."
    else:
        text += ". There are too few failing plans to judge the miss rate; more spot checks would help."
    others = misses.missed_in_log - misses.missed
    return text + (f" Missed among the other plans: {others}." if others else "")


def _errors(audit: Audit) -> str:
    errors = audit.errors
    text = f"passing rates differ by {errors.change:+z.1f} points from those of past plans of like score"
    return text + (
        "." if errors.change == errors.latest_change else f"; the latest by {errors.latest_change:+z.1f}."
    )


def _features(audit: Audit) -> str:
    drifted = [f"{name} is {way}" for name, way in audit.features.drifted.items()]
    more = f", and {len(drifted) - _MOST_NAMED} more have moved" if len(drifted) > _MOST_NAMED else ""
    text = f"{', '.join(drifted[:_MOST_NAMED])}{more}." if drifted else "no drift found."
    return f"{text} Plans that are unfamiliar, incomplete or always measured: {audit.features.held}."
