"""Hydra's flags. Its own parser is private, and crashes on Python 3.14."""

import argparse

import hydra

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("riskfit train", "%(prog)s [-m] [KEY=VALUE ...]   (see --help)")
    add = flags.add_argument
    add("overrides", nargs="*", help="KEY=VALUE or GROUP=OPTION")
    add("--multirun", "-m", action="store_true", help="run a sweep")
    add("--run", "-r", action="store_true", help="run one job, which is the default")
    add("--config-dir", "-cd", help="a folder of configs, searched after the shipped ones")
    add("--config-path", "-cp", help="a folder of configs, searched before the shipped ones")
    add("--config-name", "-cn", default="config", help="the config to start from")
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="print the config [job|hydra|all]")
    add("--package", "-p", help="with --cfg, print only this part")
    add("--resolve", action="store_true", help="with --cfg, resolve the interpolations")
    add("--info", "-i", nargs="?", const="all", choices=_INFO, help=f"print [{'|'.join(_INFO)}]")
    add("--hydra-help", action="store_true", help="print this")
    add("--version", action="version", version=f"Hydra {hydra.__version__}", help="print Hydra's version")
    add("--shell-completion", "-sc", action="store_true", help="not supported")
    add("--experimental-rerun", help="not supported")
    return flags
