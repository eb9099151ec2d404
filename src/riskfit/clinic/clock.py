"""The clinic's one clock. Call it as `clock.today()`, so that a test can move it."""

from datetime import date


def today() -> date:
    return date.today()
