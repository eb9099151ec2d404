"""Learning-rate schedules. They step once an epoch."""

import math
from collections.abc import Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def constant(optimizer: Optimizer) -> LambdaLR:
    return LambdaLR(optimizer, lambda _: 1)


def linear(optimizer: Optimizer, epochs: int) -> LambdaLR:
    return LambdaLR(optimizer, lambda epoch: max(1 - epoch / epochs, 0))


def cosine(optimizer: Optimizer, epochs: int) -> LambdaLR:
    return LambdaLR(optimizer, lambda epoch: (1 + math.cos(math.pi * min(epoch / epochs, 1))) / 2)


def drops(optimizer: Optimizer, epochs: int, shares: Sequence[float]) -> LambdaLR:
    """The rate falls tenfold after each of these shares of the epochs."""
    return LambdaLR(optimizer, lambda epoch: 0.1 ** sum(epoch / epochs >= share for share in shares))
