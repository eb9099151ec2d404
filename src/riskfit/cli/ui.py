"""`riskfit ui`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--uri", metavar="FILE", help="the SQLite store (default: that of riskfit train)")
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1 (default: 5000, or else a free one)")


def run(arguments: argparse.Namespace) -> int:
    from riskfit.cli.train import exit_on_signals
    from riskfit.tracking.store import Tracking
    from riskfit.tracking.ui import serve

    with exit_on_signals():
        serve(Tracking.from_flags(arguments.uri), arguments.port)
    return 0
