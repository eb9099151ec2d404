"""The jaws and leaves of a beam at every control point."""

from dataclasses import dataclass, field

import numpy as np

from riskfit.plans.beam import Layer, Refusal
from riskfit.plans.elements import Item, position_rows

_JAWS = {"X": "X", "ASYMX": "X", "Y": "Y", "ASYMY": "Y"}
_LEAVES = ("MLCX", "MLCX1", "MLCX2", "MLCY")


@dataclass
class _Device:
    kind: str
    boundaries: np.ndarray | None  # None for jaws
    points: list[int] = field(default_factory=list)  # the control points that give its positions
    rows: list[bytes] = field(default_factory=list)

    def positions(self, n_points: int) -> np.ndarray:
        """Shape (points, values). A control point that omits the device keeps its latest positions."""
        if self.points[:1] != [0]:
            raise Refusal(f"the first control point gives no {self.kind} positions")
        values = position_rows(self.rows, f"the {self.kind} positions")
        if len(values) == n_points:
            return values
        return values[np.searchsorted(self.points, np.arange(n_points), side="right") - 1]


def _kind(item: Item) -> str:
    kind = item.code("RTBeamLimitingDeviceType")
    return _JAWS.get(kind, kind)


def _boundaries(item: Item, kind: str) -> np.ndarray:
    raw = item.raw("LeafPositionBoundaries")
    if not raw:
        raise Refusal(f"{kind} has no LeafPositionBoundaries, so its leaf widths are unknown")
    boundaries = position_rows([raw], f"the {kind} leaf boundaries")[0]
    pairs = item.number("NumberOfLeafJawPairs")
    if len(boundaries) < 2 or abs(len(boundaries) - 1 - pairs) > 0:  # a count that is absent is NaN
        raise Refusal(f"{kind} has {len(boundaries)} leaf boundaries for {pairs:g} pairs")
    if (boundaries[1:] <= boundaries[:-1]).any():
        raise Refusal(f"the {kind} leaf boundaries do not rise")
    return boundaries


def _listed(beam: Item) -> dict[tuple[str, int], _Device]:
    """Devices by kind and number of positions, which tells apart two layers that are both named MLCX."""
    devices = {}
    for item in beam.items("BeamLimitingDeviceSequence"):
        kind = _kind(item)
        if kind not in _JAWS and kind not in _LEAVES:
            raise Refusal(f"the beam-limiting device type {kind[:16]!r} is not supported")
        boundaries = _boundaries(item, kind) if kind in _LEAVES else None
        key = (kind, 2 if boundaries is None else 2 * len(boundaries) - 2)
        if key in devices:
            raise Refusal(f"two {kind} devices of one size are listed and can't be told apart")
        devices[key] = _Device(kind, boundaries)
    return devices


def _collect(devices: dict[tuple[str, int], _Device], points: list[Item]) -> None:
    for index, point in enumerate(points):
        for item in point.items("BeamLimitingDevicePositionSequence"):
            kind, raw = _kind(item), item.raw("LeafJawPositions")
            size = raw.count(b"\\") + 1 if raw else 0
            device = devices.get((kind, size))
            if device is None:
                wanted = " or ".join(str(n) for listed, n in devices if listed == kind)
                problem = f"not {wanted}" if wanted else "a device that the beam does not list"
                raise Refusal(f"control point {index} has {size} positions for {kind[:16]}, {problem}")
            if device.points and device.points[-1] == index:
                raise Refusal(f"control point {index} gives the {kind} positions twice")
            device.points.append(index)
            device.rows.append(raw)


def read_devices(beam: Item, points: list[Item]) -> tuple[list[Layer], np.ndarray | None, np.ndarray | None]:
    """The leaf layers, the jaws along leaf travel, and the jaws across it."""
    devices = _listed(beam)
    _collect(devices, points)
    layers, jaws, travel = [], {}, set()
    for device in devices.values():
        positions = device.positions(len(points))
        if device.boundaries is None:
            jaws[device.kind] = positions
        else:
            layers.append(Layer(device.boundaries, positions))
            travel.add("Y" if device.kind == "MLCY" else "X")
    if len(travel) > 1:
        raise Refusal("leaves that travel along both X and Y are not supported")
    if not layers and len(jaws) < 2:
        raise Refusal("there is neither an MLC nor both pairs of jaws, so the field has no edge")
    along, across = "YX" if travel == {"Y"} else "XY"
    return layers, jaws.get(along), jaws.get(across)
