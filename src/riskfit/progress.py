"""Progress of long work: a bar for the terminal, and training curves for whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Listener = Callable[[int, dict[str, float]], None]  # the epoch, from 1, and each curve's value

_listeners: list[Listener] = []


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar on standard error that shows only on a terminal, and only once the work proves slow."""
    return tqdm(desc=description, total=total, unit=unit, leave=False, delay=0.5, disable=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear the points of a run's curves as it trains. The finished `Result.curves` holds the same points."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_epoch(epoch: int, values: dict[str, float]) -> None:
    for listener in _listeners:
        listener(epoch, values)
