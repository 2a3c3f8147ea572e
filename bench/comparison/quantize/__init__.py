"""The quantize rows: a whole table to bytes, and back."""
