"""Tunes glibc's malloc for a process that is timed."""

import ctypes

_libc = ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """Spares outputs and temporaries their page faults, by never returning memory to the system."""
    trim_threshold, mmap_max = -1, -4  # These are mallopt's parameters.
    _libc.mallopt(mmap_max, 0)
    _libc.mallopt(trim_threshold, -1)


def release_freed_memory() -> None:
    _libc.malloc_trim(0)
