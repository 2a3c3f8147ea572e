"""Times the GPU rows, which bench/gpu_rows starts. They need PyTorch and cffi."""
