"""All that riskfit uses of Hydra's internals, and why. Check these when Hydra's pin is raised."""

import argparse

# Every launcher needs a `HydraContext`, which needs this class. Only `hydra.main` makes one publicly.
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobReturn

__all__ = ["Callbacks", "error_of", "print_answer"]


def print_answer(parser: argparse.ArgumentParser, flags: argparse.Namespace, overrides: list[str]) -> None:
    """Serve `--cfg`, `--info` or `--hydra-help`, for which Hydra has no function."""
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None
    if flags.cfg:
        hydra.show_cfg(flags.config_name, overrides, flags.cfg, flags.package, flags.resolve)
    elif flags.info:
        hydra.show_info(flags.info, flags.config_name, overrides)
    else:
        hydra.hydra_help(flags.config_name, parser, flags)


def error_of(outcome: JobReturn) -> BaseException:
    """What a job raised. The public property prints a line of its own first."""
    return outcome._return_value
