"""Time and peak memory of riskfit beside its peers, as ratios from one run. Memory needs Linux."""

import ctypes
import gc
import re
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TURNS_S = 2.0


@dataclass
class Job:
    """One row of the table. Each module here yields its rows from `jobs()`."""

    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    agree: Callable[[Any, Any], bool] | None = None  # ours, a peer's: do the answers match?
    units: dict[str, float] = field(default_factory=dict)  # work per call, by "riskfit" or peer; default 1
    each: bool = False  # a ratio to every peer, not to the fastest alone


@dataclass
class Peak:
    """The answer of a call that does its work in another process."""

    megabytes: float


@dataclass
class Cost:
    seconds: float
    megabytes: float
    answer: Any


def _status_mb(key: str) -> float:
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call: Callable[[], Any], budget: float = 2.0) -> Cost:
    """The best time of as many calls as fit in `budget` seconds, and the memory that one call adds."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < budget and len(times) < 50):
        answer = None
        if len(times) == 1:  # the first call pays for imports and caches
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = _status_mb("VmRSS")
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        if len(times) == 2:
            megabytes = _status_mb("VmHWM") - before
    return Cost(min(times), answer.megabytes if isinstance(answer, Peak) else megabytes, answer)


def _costs(calls: dict[str, Callable[[], Any]]) -> dict[str, Cost]:
    """`measure` of each. Quick calls are then timed in turns, so that a slow spell of the machine hits all."""
    costs = {name: measure(call) for name, call in calls.items()}
    quick, end = [name for name in calls if costs[name].seconds < 0.3], time.perf_counter() + TURNS_S
    while len(quick) > 1 and time.perf_counter() < end:
        for name in quick:
            costs[name].seconds = min(costs[name].seconds, *timeit.repeat(calls[name], number=1, repeat=3))
    return costs


def row(job: Job) -> dict[str, str]:
    peers = _costs({"riskfit": job.ours, **job.peers})
    for name, cost in peers.items():
        cost.seconds /= job.units.get(name, 1)
    ours = peers.pop("riskfit")
    took = f"{ours.seconds:.1f} s" if ours.seconds >= 0.9995 else f"{ours.seconds * 1e3:.3g} ms"
    cells = {"job": job.name, "riskfit": f"{took}, {ours.megabytes:.0f} MB"}
    for name, peer in peers.items():
        if job.agree and not job.agree(ours.answer, peer.answer):
            raise SystemExit(f"{job.name}: riskfit and {name} disagree, so their times are not comparable.")
    if not peers:
        return cells
    fastest = min(peers, key=lambda name: peers[name].seconds)
    speed_ups = {name: peers[name].seconds / ours.seconds for name in (peers if job.each else [fastest])}
    ratios = [f"{ratio:,.{2 if ratio < 2 else 1}f}x {name}" for name, ratio in speed_ups.items()]
    noise = peers[fastest].megabytes < 2  # the allocator's
    memory = "" if noise else f"{ours.megabytes / peers[fastest].megabytes:.2f}"
    return cells | {"speed-up": "; ".join(ratios), "memory / peer's": memory}
