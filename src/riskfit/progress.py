"""The progress bar for long work."""

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar on standard error that shows only on a terminal, and only once the work proves slow."""
    return tqdm(desc=description, total=total, unit=unit, leave=False, delay=0.5, disable=None)
