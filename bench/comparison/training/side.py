"""Defines what each side of a training row provides, and the settings that all sides share."""

from collections.abc import Sequence
from typing import Protocol

import torch

from comparison.batches import Batch, Prepared

LEARNING_RATE = 0.01
EPSILON = 1e-8
WEIGHT_RANGE = 0.1


class Side(Protocol):
    @property
    def tables(self) -> Sequence[torch.Tensor]:
        """Returns the live weights."""

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        """Does all that is not timed. With a gradient the call is a step, else forward alone."""


class Peer(Side, Protocol):
    @property
    def misplaced_rows(self) -> Sequence[int]:
        """Counts the rows at each table's ends that this side is known to update wrongly."""


class Tote(Side, Protocol):
    @property
    def states(self) -> Sequence[Sequence[torch.Tensor]]:
        """Returns each table's live optimizer states."""
