"""How many GPUs a job wants, and which ones a worker gets."""

import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

_place: list[BaseFileLock] = []  # this worker's, held for as long as it lives


def wanted(config: dict[str, Any]) -> int:
    trainer = config.get("trainer") or {}
    if trainer.get("accelerator", trainer.get("device")) not in ("cuda", "gpu"):
        return 0
    devices = trainer.get("devices")
    return len(devices) if isinstance(devices, list) else max(devices, 1) if isinstance(devices, int) else 1


def take_turn(root: Path, config: dict[str, Any]) -> None:
    """Give each worker of the sweep in `root` another first GPU, unless the job lists its devices.

    A worker's number is that of the first free lock, so one that replaces a killed worker gets its GPU.
    """
    trainer = config.get("trainer") or {}
    count = wanted(config) or int(trainer.get("accelerator") == "auto")
    if _place or not count or isinstance(trainer.get("devices"), list):
        return
    for number in itertools.count():
        with suppress(Timeout):
            lock = FileLock(root / f".worker-{number}.lock")
            lock.acquire(blocking=False)
            _place.append(lock)
            break
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = visible.split(",")
    else:
        import torch

        names = [str(index) for index in range(torch.cuda.device_count())]  # which does not start CUDA
    if names:
        first = number * count % len(names)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names[first:] + names[:first])
