"""The one rank rule behind every calibration."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, as_floats
from riskfit.errors import InputError

Level = float | Fraction


def exact_level(level: Level, name: str = "alpha") -> Fraction:
    """The rational that a level's decimal text stands for: 0.18 is 9/50, which its float is not."""
    if not 0 < level < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.1; got {level}.")
    return Fraction(str(level))


@lru_cache(typed=True)
def conformal_rank(n: int, alpha: Level, draws: int = 1) -> int:
    """The rank, from 1, to take among `n` examples with `draws` scores each. It may exceed their number."""
    return math.ceil((1 - exact_level(alpha)) * draws * (n + 1))


def kth_smallest(scores: Tensor, rank: int) -> Tensor:
    """The order statistic of (n,) scores, counted from 1, without gradient; infinity past the last."""
    if rank > len(scores):
        return scores.new_tensor(math.inf)
    if scores.is_cpu and scores.dtype != torch.bfloat16:  # NumPy's selection is several times faster
        return torch.from_numpy(np.array(np.partition(scores.detach().numpy(), rank - 1)[rank - 1]))
    return scores.detach().kthvalue(rank).values


def conformal_quantile(scores: Values, alpha: Level) -> Tensor:
    """The threshold that a new score exceeds with probability at most `alpha`; infinity if there are too few.

    `scores` is (n,), or (n, draws) where each example has several. Large scores are bad.
    """
    scores = as_floats(scores, "scores", infinite=True)
    if scores.ndim not in (1, 2):
        raise InputError(f"scores must have shape (n,) or (n, draws); got {tuple(scores.shape)}.")
    draws = scores.shape[1] if scores.ndim == 2 else 1
    return kth_smallest(scores.flatten(), conformal_rank(len(scores), alpha, draws))
