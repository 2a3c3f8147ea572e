"""Knows which table modules have copies on other ranks, and gathers tensors from those."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# Maps a table module that trains to the DDP that wraps it, if that has several ranks.
replicated: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def group_of(module: torch.nn.Module) -> Any:
    """Returns the process group that has a module's copies, or None if it has none."""
    wrapper = reference() if (reference := replicated.get(module)) else None
    return None if wrapper is None else wrapper.process_group


def gather(local: Tensor, lengths: Sequence[int], group: Any) -> list[Tensor]:
    """Returns each rank's flat tensor, given their lengths."""
    padded = torch.nn.functional.pad(local, (0, max(*lengths, 1) - len(local)))
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded, group=group)
    return [part[:length] for part, length in zip(parts, lengths, strict=True)]


class Gatherer:
    """Gathers flat int64 tensors whose lengths differ by rank, and change little between calls.

    A small collective takes as long as a whole lookup. So each tensor goes with its length, in the
    room that the previous call would have needed. Only what does not fit takes a second one.
    """

    def __init__(self, group: Any) -> None:
        self._group, self._room = group, 0  # Every rank has the same room.

    def gather(self, local: Tensor) -> list[Tensor]:
        """Returns each rank's tensor. It waits for the device."""
        room, ranks = self._room, dist.get_world_size(self._group)
        own = torch.cat([local.new_tensor([len(local)]), local[:room]])
        messages = gather(own, [1 + room] * ranks, self._group)
        lengths = torch.stack([message[0] for message in messages]).tolist()
        parts = [x[1 : 1 + length] for x, length in zip(messages, lengths, strict=True)]
        self._room = max(lengths) * 9 // 8
        if max(lengths) <= room:
            return parts
        rests = gather(local[room:], [max(length - room, 0) for length in lengths], self._group)
        return [torch.cat(pair) for pair in zip(parts, rests, strict=True)]


def gather_parts(parts: Sequence[Tensor], group: Any) -> list[Tensor]:
    """Joins each of some flat tensors with those of the other ranks, in the ranks' order."""
    own = torch.tensor([len(part) for part in parts], device=parts[0].device)
    counts = torch.stack(gather(own, [len(own)] * dist.get_world_size(group), group)).tolist()
    joined = gather(torch.cat(list(parts)), [*map(sum, counts)], group)
    return [torch.cat(each) for each in zip(*map(Tensor.split, joined, counts), strict=True)]
