"""Random changes to training images, a batch at a time on the batch's device."""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from riskfit.component import Component
from riskfit.errors import InputError


class Augmentation(Component):
    flip: float = Field(ge=0, le=1)  # the chance of a left-right mirror image
    shift: NonNegativeInt  # pixels each way; the edge is repeated
    cutout: NonNegativeInt  # the side of a square that is set to 0
    noise: NonNegativeFloat  # the standard deviation of Gaussian noise, for any kind of input

    def __call__(self, inputs: Tensor) -> Tensor:
        if (self.flip or self.shift or self.cutout) and inputs.ndim != 4:
            raise InputError(
                "Only images can be flipped, shifted or cut. Set method.augmentation's keys to 0."
            )
        if self.flip or self.shift:
            inputs = self._move(inputs)
        if self.cutout:
            rows, columns = (self._span(inputs, axis) for axis in (2, 3))
            inputs = inputs.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
        return inputs.add(torch.randn_like(inputs), alpha=self.noise) if self.noise else inputs

    def _move(self, images: Tensor) -> Tensor:
        rows, columns = (self._shifted(images, axis) for axis in (2, 3))
        mirrored = torch.rand(len(images), 1, device=images.device) < self.flip
        columns = columns.flip(1).where(mirrored, columns)
        if self.shift:
            images = images.gather(2, rows[:, None, :, None].expand_as(images))
        return images.gather(3, columns[:, None, None, :].expand_as(images))

    def _shifted(self, images: Tensor, axis: int) -> Tensor:
        """(n, length): where each place along an axis reads from."""
        length = images.shape[axis]
        offsets = torch.randint(-self.shift, self.shift + 1, (len(images), 1), device=images.device)
        return (torch.arange(length, device=images.device) + offsets).clamp(0, length - 1)

    def _span(self, images: Tensor, axis: int) -> Tensor:
        """(n, length): which places along an axis the square covers."""
        length = images.shape[axis]
        starts = torch.randint(length, (len(images), 1), device=images.device) - self.cutout // 2
        places = torch.arange(length, device=images.device) - starts
        return (places >= 0) & (places < self.cutout)
