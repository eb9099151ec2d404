"""Anyone's tensors, arrays or lists, as checked tensors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.errors import InputError

Values = Any  # a tensor, or whatever `numpy.asarray` takes


def as_tensor(values: Values, name: str) -> Tensor:
    """`values` as a tensor of the same type, without a copy where possible."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values, order="C")
        return (
            torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)
        )  # without a warning
    except (TypeError, ValueError, BufferError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers.") from error


def as_floats(values: Values, name: str, *, infinite: bool = False) -> Tensor:
    """`values` as a floating-point tensor that holds no NaN, and no infinity unless that is allowed."""
    tensor = as_tensor(values, name)
    if not tensor.is_floating_point():
        tensor = tensor.double()
    if not math.isfinite(tensor.sum().item()):  # one cheap pass clears nearly every input
        bad = tensor.isnan() if infinite else ~tensor.isfinite()
        if bad.any():
            what = "NaN" if infinite else "NaN or infinity"
            where = bad.nonzero()[0].tolist()
            raise InputError(f"{name} holds {what}, first at index {where}. Remove or repair those rows.")
    return tensor


def same_shape(**named: Values) -> list[Tensor]:
    """The named values as finite tensors of one shape. Broadcasting (n, 1) against (n,) would hide a slip."""
    tensors = [as_floats(values, name) for name, values in named.items()]
    if len({tensor.shape for tensor in tensors}) > 1:
        shapes = ", ".join(f"{name} {tuple(t.shape)}" for name, t in zip(named, tensors, strict=True))
        raise InputError(f"The shapes differ: {shapes}. Give one value of each for every example.")
    return tensors


def vectors(**named: Values) -> list[Tensor]:
    """The named values as finite tensors of shape (n,)."""
    tensors = same_shape(**named)
    if tensors[0].ndim != 1:
        raise InputError(f"{' and '.join(named)} must have shape (n,); got {tuple(tensors[0].shape)}.")
    return tensors
