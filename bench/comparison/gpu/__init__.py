"""The GPU rows; bench/gpu_rows starts them. They need no package but PyTorch."""
