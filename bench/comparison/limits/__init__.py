"""Measures a row's memory-bound limit, with bare loops that move its bytes and compute nothing."""
