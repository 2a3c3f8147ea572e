"""Reuses the memory of large results on the CPU.

malloc maps a large block anew for each call, and its page faults can take several times as long as
the call. So results of 16 MiB or more come from a pool of up to four freed blocks.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress

import torch
from torch import Tensor

LARGE = 16 << 20
_HUGE_PAGE = 2 << 20
_MADV_FREE, _MADV_HUGEPAGE = 8, 14  # Linux's, which a Python built on an old system lacks
_spare: deque[mmap.mmap] = deque(maxlen=4)


def _take(size: int) -> mmap.mmap:
    """Returns a block of at least this size, from the pool if one fits."""
    with suppress(IndexError):  # Another thread was faster.
        for _ in range(len(_spare)):
            block = _spare.pop()
            if size <= len(block) <= 2 * size:
                return block
            _spare.appendleft(block)
    pages = -(-(size + size // 8) // _HUGE_PAGE)  # with room for a larger batch
    block = mmap.mmap(-1, pages * _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(OSError):
        block.madvise(_MADV_HUGEPAGE)
    return block


def _give_back(block: mmap.mmap) -> None:
    """Returns a freed result's block to the pool."""
    with suppress(OSError):  # Keep it only if the system can reclaim its pages when it runs short.
        if len(block) > LARGE:  # For a smaller block that costs more time than it is worth.
            block.madvise(_MADV_FREE)
        _spare.append(block)


def drop_spare_memory() -> None:
    """Frees the blocks in the pool."""
    _spare.clear()


def on_reused_memory(result: Tensor, least: int = LARGE) -> Tensor:
    """Moves a CPU tensor of at least `least` bytes onto a block from the pool, and returns it.

    The tensor must have data, and not be written yet. Its storage can then not be resized, so this
    is not for the values of a jagged tensor, whose storage TorchRec resizes.
    """
    size = result.nbytes
    if size >= least and result.is_cpu:
        with suppress(OSError):  # It then keeps the memory that it has.
            block = _take(size)
            loan = memoryview(block)[:size]
            weakref.finalize(loan, _give_back, block).atexit = False
            storage = torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()
            result.set_(storage, 0, result.shape)
    return result
