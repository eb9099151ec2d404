"""Models trained under conformal risk control. `load` opens a run's predictor, and `calibrate` makes one."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskfit.models.calibrate import calibrate
    from riskfit.models.saving import load

__all__ = ["calibrate", "load"]


def __getattr__(name: str) -> Any:
    """Import PyTorch only when it is asked for."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'riskfit' has no attribute '{name}'")
    return getattr(
        import_module("riskfit.models.saving" if name == "load" else "riskfit.models.calibrate"), name
    )
