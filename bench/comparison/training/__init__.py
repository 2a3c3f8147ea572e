"""Times the training rows: the forward pass alone, and whole steps."""
