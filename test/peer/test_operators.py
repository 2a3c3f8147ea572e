"""Each case of bench/comparison/operators, at random sizes and with random options."""

import os
import random
import unittest
import warnings

from support import context, tote

from comparison.operators.case import Size
from comparison.operators.draw import Draw
from comparison.operators.match import check_case
from comparison.operators.table import GRADIENTS, TIMED

DRAWS = 100
LARGE = Size(features=13, batch=601, bag=9, width=40, ranks=6)  # enough to be split among threads


def random_size(seed):
    pick = random.Random(-seed).choice
    return Size(
        features=pick([1, 2, 3, 7]),
        batch=pick([1, 2, 5, 16, 33, 70]),
        bag=pick([0, 1, 2, 5, 20]),
        width=pick([1, 2, 7, 8, 16, 33, 64]),
        ranks=pick([1, 2, 3, 8, 11]),
    )


class Operators(unittest.TestCase):
    def compare(self, make):
        warnings.filterwarnings("ignore", "fbgemm::index_select_dim0: an autograd kernel")
        first = DRAWS * int(os.environ.get("TOTE_TEST_SEED", "0"))
        for seed in range(first, first + DRAWS):
            size = LARGE if seed % 25 == 0 else random_size(seed)
            draw = Draw(tote, context, size, ("int32", "int64")[seed % 2], seed, varied=True)
            try:
                check_case(make(draw))
            except Exception as error:
                self.fail(f"{error}\nwith seed {seed}, {draw.integers}, {size}, {draw.picked}")


for suffix, table in ("", TIMED), ("_gradient", GRADIENTS):
    for name, make in table.items():
        setattr(Operators, f"test_{name}{suffix}", lambda self, make=make: self.compare(make))
