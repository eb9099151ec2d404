"""Choices that follow from others on the command line, which Hydra's defaults cannot express."""

from collections.abc import Sequence

# The settings that only a network has, with those beneath them.
NETWORK_KEYS = (
    *"network optimizer epochs batch_size members trainer callbacks ckpt_path".split(),  # noqa: SIM905
    *(
        f"method.{key}"
        for key in "network optimizer scheduler rate_drops penalty standardize rows_per_epoch watch validation_share "  # noqa: SIM905
        "augmentation weights pretraining last_layer ensemble objective".split()
    ),
)


def implied(overrides: Sequence[str]) -> list[str]:
    """One job's overrides, after those that they imply."""
    given = {key.lstrip("+"): value for key, _, value in (word.partition("=") for word in overrides)}
    choices = {}
    if given.get("task") in ("classification", "multilabel") and "experiment" not in given:
        choices["method"] = "thr"
    typed = tuple(f"{key.lstrip('~').replace('@', '.')}." for key in given if key != "trainer.threads")
    if given.get("task") == "regression" and any(
        word.startswith(f"{key}.") for word in typed for key in NETWORK_KEYS
    ):
        choices["learner"] = "network"
    if given.get("dataset") == "scores" or given.get("dataset.predicted", "null") != "null":
        choices["learner"] = "given"
    if "method.learner.estimator._target_" in given:
        choices["learner"] = "sklearn"
    return [*(f"{group}={option}" for group, option in choices.items() if group not in given), *overrides]
