"""The training rows: forward alone, and whole steps."""
