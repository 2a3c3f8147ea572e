"""The framework rows: the training and inference rows, with Tote called through PyTorch."""
