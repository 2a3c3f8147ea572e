"""Tote for PyTorch. docs/pytorch.md is the manual."""
