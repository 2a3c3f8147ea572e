"""The kernel variants. Dispatch tables and tests are both made from these lists."""

# In the order of their values in the public enums.
ROW_TYPES = ["FP32", "FP16", "BF16"]
QUANTIZED_TYPES = ["FP8", "INT8", "INT4", "INT2"]  # for lookups only
OPTIMIZERS = [
    "SGD",
    "ADAGRAD",
    "ROWWISE_ADAGRAD",
    "ADAM",
    "PARTIAL_ROWWISE_ADAM",
    "LAMB",
    "PARTIAL_ROWWISE_LAMB",
    "LARS",
    "MOMENTUM_SGD",
    "AMSGRAD",
]

# Sums stay in registers for up to this many vectors; wider rows are cut into tiles.
MAX_TILE_VECTORS = 16

# These optimizers get updates of their own, unrolled to keep the row in registers: FP32 rows up to
# MAX_FIXED_WIDTH, and rows of any type with one of these widths.
FIXED_WIDTHS = [16, 32, 64, 128]
MAX_FIXED_WIDTH = 256
FIXED_OPTIMIZERS = ["SGD", "ROWWISE_ADAGRAD"]


def fixed_updates(vector: int, all_tiles: bool) -> list[tuple[str, str, int]]:
    """The optimizer, row type and count of vectors of each such update on a CPU."""
    return [
        (optimizer, row_type, count)
        for optimizer in FIXED_OPTIMIZERS
        for row_type in ROW_TYPES
        for count in range(1, MAX_FIXED_WIDTH // vector + 1)
        if count * vector in FIXED_WIDTHS or (all_tiles and row_type == "FP32")
    ]
