"""Anyone's tensors, arrays or lists, checked.

Calibration is sorting and selecting, which NumPy does several times faster than torch on a CPU. So it works on
arrays, and its result goes back to the device that its input came from.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.errors import InputError

Values = Any  # a tensor, or whatever `numpy.asarray` takes

BLOCK = 2**17  # cells worked on at a time, so that the temporaries stay in the processor's cache
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def as_numbers(values: Values, name: str) -> np.ndarray:
    """`values` as an array of real numbers or booleans, without a copy where possible."""
    if type(values) is not np.ndarray:
        if isinstance(values, Tensor):
            return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()
        if np.ma.is_masked(values):
            raise InputError(f"{name} has masked values. Remove those rows from every input, or fill them.")
        try:
            values = np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers.") from error
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must be a rectangular array of numbers.")
    if not values.dtype.isnative or values.itemsize > 8:  # torch has neither
        return values.astype(float)
    return values


def are_plain(first: Values, second: Values) -> bool:
    """Whether two float vectors need no more checks: of one length, finite, and with a finite difference."""
    return (
        type(first) is type(second) is np.ndarray
        and first.ndim == 1
        and first.shape == second.shape
        and first.dtype is second.dtype in _FLOATS
        and math.isfinite(np.vdot(first, second))  # one pass, which any bad or huge pair of values spoils
    )


def as_array(values: Values, name: str, *, infinite: bool = False) -> np.ndarray:
    """`values` as a floating-point array that holds no NaN, and no infinity unless that is allowed."""
    array = as_numbers(values, name)
    if array.dtype.kind != "f":
        return array.astype(float)
    if not (
        are_plain(array, array) or (math.isfinite(array) if not array.ndim else np.isfinite(array).all())
    ):
        bad = np.isnan(array) if infinite else ~np.isfinite(array)
        if bad.any():
            what, where = "NaN" if infinite else "NaN or infinity", np.argwhere(bad)[0].tolist()
            raise InputError(f"{name} holds {what}, first at index {where}. Remove or repair those rows.")
    return array


def as_tensor(values: Values, name: str) -> Tensor:
    """`values` as a tensor of the same type, without a copy where possible."""
    if isinstance(values, Tensor):
        return values
    array = np.asarray(as_numbers(values, name), order="C")
    if min(array.strides, default=0) < 0:  # one row, reversed, counts as contiguous
        array = array.copy()
    return torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)  # without a warning


def as_floats(values: Values, name: str, *, infinite: bool = False) -> Tensor:
    """`as_array` for a tensor, which keeps its device and its gradient."""
    tensor = as_tensor(values, name)
    if not tensor.is_floating_point():
        return tensor.double()
    if not math.isfinite(tensor.sum().item()):  # one cheap pass clears nearly every input
        as_array(tensor, name, infinite=infinite)
    return tensor


def beside(result: Any, *inputs: Values) -> Tensor:
    """A result as a tensor, on the accelerator if any input is on one."""
    tensor = result if isinstance(result, Tensor) else torch.from_numpy(np.asarray(result))
    for given in inputs:
        if isinstance(given, Tensor) and not given.is_cpu:
            return tensor.to(given.device)
    return tensor


def same_shape(**named: Any) -> None:
    """Refuse arrays or tensors of several shapes. Broadcasting (n, 1) against (n,) would hide a slip."""
    if len({values.shape for values in named.values()}) > 1:
        shapes = ", ".join(f"{name} {tuple(values.shape)}" for name, values in named.items())
        raise InputError(f"The shapes differ: {shapes}. Give one value of each for every example.")


def vectors(*, infinite: bool = False, **named: Values) -> list[np.ndarray]:
    """The named values as floating-point arrays of one shape, (n,)."""
    arrays = {name: as_array(values, name, infinite=infinite) for name, values in named.items()}
    same_shape(**arrays)
    first = next(iter(arrays.values()))
    if first.ndim != 1:
        raise InputError(f"{' and '.join(named)} must have shape (n,); got {first.shape}.")
    return list(arrays.values())


def as_flags(values: Values, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Booleans of the given shape, from booleans or from 0 and 1."""
    given = as_numbers(values, name)
    flags = given.astype(bool, copy=False)
    if given.shape != shape or (flags is not given and (flags != given).any()):
        raise InputError(
            f"{name} must be booleans, or 0 and 1, of shape {shape}; its shape is {given.shape}."
        )
    return flags


def as_codes(values: Values, name: str, rows: int, count: int | None = None) -> tuple[np.ndarray, int]:
    """(rows,) whole numbers from 0 that lie below `count`, and that count: the largest plus 1 if None."""
    given = as_numbers(values, name)
    if given.shape != (rows,):
        raise InputError(
            f"There are {rows} examples, but {name} has shape {given.shape}. Give one for each example."
        )
    if given.dtype.kind == "f" and not (np.isfinite(given) & (given == given.round())).all():
        raise InputError(f"{name} must be whole numbers, with none missing.")
    least, most = (int(given.min()), int(given.max())) if rows else (0, -1)
    count = most + 1 if count is None else count
    if least < 0 or most >= count:
        raise InputError(f"{name} run from {least} to {most}. Number them from 0 to {count - 1}.")
    return given.astype(np.int64, copy=False), count
