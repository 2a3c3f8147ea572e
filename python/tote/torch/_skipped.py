"""Counts the steps that a module's own optimizer has skipped, without waiting for the device."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tote.torch._tensors import CPU

_FLAGS = 64


class SkippedSteps:
    """Holds the count as a total, and a flag for each recent step, which its kernel writes.

    Adding each flag to the total would cost every step a kernel launch on a GPU.
    """

    def __init__(self, count: int) -> None:
        with torch.inference_mode(False):
            self._adopt(torch.tensor([count, *[0] * _FLAGS], dtype=torch.int32, device=CPU))

    def _adopt(self, counts: Tensor) -> None:
        self._counts = counts
        self.total, *self._flags = counts.split(1)
        self._unused = iter(self._flags)

    def _fold(self) -> None:
        """Moves the flags into the total in one write, so an interrupt cannot count them twice."""
        self._counts.copy_(pad(self._counts.sum(0, keepdim=True), (0, _FLAGS)))
        self._unused = iter(self._flags)

    def __int__(self) -> int:
        return int(self._counts.sum())

    def move(self, device: torch.device) -> None:
        """Moves the count to a device."""
        if device != self._counts.device:
            self._fold()
            self._adopt(self._counts.to(device))

    def new_flag(self) -> Tensor:
        """Returns a zero that is a part of the count, for one step to set if it is skipped.

        A captured step would set the same flag at each replay, so it must add to `total` instead.
        """
        while (flag := next(self._unused, None)) is None:
            self._fold()
        return flag
