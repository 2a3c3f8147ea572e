"""Times the inference rows: lookups in quantized and pruned tables."""
