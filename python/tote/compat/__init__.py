"""Runs programs written for FBGEMM_GPU on Tote. docs/fbgemm.md lists the differences."""

from tote.compat._finder import install

__all__ = ["install"]
