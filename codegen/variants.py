"""Lists the kernel variants. Dispatch tables and tests are both made from these lists."""

import re
from pathlib import Path


def _read_optimizers() -> dict[str, str]:
    """Returns each optimizer of the table in traits.h, in order, with the rest of its entry."""
    text = (Path(__file__).parents[1] / "csrc/common/traits.h").read_text(encoding="utf-8")
    return dict(re.findall(r"\bX\(TOTE_(\w+),([^)]*)\)", text))


_TRAITS = _read_optimizers()

# These lists are in the order of the public enums.
ROW_TYPES = ["FP32", "FP16", "BF16"]
QUANTIZED_TYPES = ["FP8", "INT8", "INT4", "INT2"]  # for lookups only
OPTIMIZERS = list(_TRAITS)

# These optimizers get a kernel for each of the ROW_TYPES. The others share one general kernel,
# which also updates every table of TRAINED_INT8.
SPECIALIZED_OPTIMIZERS = [name for name in OPTIMIZERS if "TOTE_AS_COUNTING" not in _TRAITS[name]]

# A sum of up to this many vectors stays in registers. Wider rows are summed in tiles of columns.
MAX_TILE_VECTORS = 16

# The most used optimizers get CPU kernels for fixed counts of vectors, which are unrolled to keep
# the row in registers. All of them cover FIXED_WIDTHS. Those with no state for each weight, whose
# kernels are short, also cover every width up to MAX_FIXED_WIDTH, or half of that in 16 bits.
FIXED_WIDTHS = [16, 32, 64, 128]
MAX_FIXED_WIDTH = 256
_LIGHT_OPTIMIZERS = [x for x in SPECIALIZED_OPTIMIZERS if "TOTE_PER_WEIGHT" not in _TRAITS[x]]
FIXED_OPTIMIZERS = [*_LIGHT_OPTIMIZERS, "ADAGRAD", "ADAM"]


def _covers_every_width_to(optimizer: str, row_type: str) -> int:
    if optimizer not in _LIGHT_OPTIMIZERS:
        return 0
    return MAX_FIXED_WIDTH if row_type == "FP32" else MAX_FIXED_WIDTH // 2


def fixed_updates(vector: int, all_tiles: bool) -> list[tuple[str, str, int]]:
    """Returns the optimizer, row type and count of vectors of each fixed-width update kernel."""
    return [
        (optimizer, row_type, width // vector)
        for optimizer in FIXED_OPTIMIZERS
        for row_type in ROW_TYPES
        for width in range(vector, MAX_FIXED_WIDTH + 1, vector)
        if width in FIXED_WIDTHS
        or (all_tiles and width <= _covers_every_width_to(optimizer, row_type))
    ]
