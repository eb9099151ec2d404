"""Choices that follow from others on the command line, which Hydra's defaults cannot express."""

from collections.abc import Sequence


def implied(overrides: Sequence[str]) -> list[str]:
    """One job's overrides, after those that they imply."""
    given = {key.lstrip("+"): value for key, _, value in (word.partition("=") for word in overrides)}
    choices = {}
    if given.get("task") in ("classification", "multilabel") and "experiment" not in given:
        choices["method"] = "thr"
    if given.get("dataset") == "scores" or given.get("dataset.predicted", "null") != "null":
        choices["learner"] = "given"
    if "method.learner.estimator._target_" in given:
        choices["learner"] = "sklearn"
    return [*(f"{group}={option}" for group, option in choices.items() if group not in given), *overrides]
