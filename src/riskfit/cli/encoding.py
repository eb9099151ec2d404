"""--encoding, for every command that reads a table."""

import argparse


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of text tables, such as cp1251 or cp932; default: Unicode, or this computer's Windows code page",
    )
