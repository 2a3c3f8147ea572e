"""Compares Tote's C API with the wheel on each operator case, at random sizes and options."""

import os
import random
import unittest
import warnings

import torch
from support import context

import c_api
from c_api import ffi, lib
from operator_cases.case import Case, Size
from operator_cases.draw import Draw, expected_results, result_difference
from operator_cases.table import GRADIENTS, OPERATORS

DRAWS = 100
LARGE = Size(features=13, batch=601, bag=9, width=40, ranks=6)  # Threads split this size.


def random_size(seed):
    pick = random.Random(-seed).choice
    return Size(
        features=pick([1, 2, 3, 7]),
        batch=pick([1, 2, 5, 16, 33, 70]),
        bag=pick([0, 1, 2, 5, 20]),
        width=pick([1, 2, 7, 8, 16, 33, 64]),
        ranks=pick([1, 2, 3, 8, 11]),
    )


def to_c(ctype: ffi.CType, value: object, kept: list[object]) -> object:
    """Converts an argument of Draw.tote(). `kept` holds what the result points to."""
    if value is None:
        return ffi.NULL
    if isinstance(value, str):
        return getattr(lib, f"TOTE_{value}")
    if ctype.kind == "pointer":
        if ctype.item.cname == "double":
            return ffi.cast(ctype, value.data_ptr())
        items = value if isinstance(value, list) else [value]
        made = [to_c(ctype.item, item, kept) for item in items]
        kept.append(ffi.new(ffi.getctype(ctype.item, "[]"), made))
        return kept[-1]
    if isinstance(value, dict):
        fields = dict(ctype.fields)
        sized = {"struct_size": ffi.sizeof(ctype)} if "struct_size" in fields else {}
        given = (sized | value).items()
        return {k: to_c(fields[k].type, v, kept) for k, v in given if v is not None}
    return c_api.array(value) if isinstance(value, torch.Tensor) else value


def check_case(case: Case) -> None:
    results = [result for result in case.results if result is not None]
    for result in results:  # What Tote fails to write is then wrong.
        result.view(torch.uint8).fill_(0xFF)
    for name, arguments in case.ours:
        types, kept = ffi.typeof(getattr(lib, f"tote_{name}")).args[1:], []
        c_api.call(name, context, *(to_c(*x, kept) for x in zip(types, arguments, strict=True)))
    difference = result_difference(results, expected_results(case), case.roundings)
    assert difference is None, difference


class Operators(unittest.TestCase):
    def compare(self, make):
        warnings.filterwarnings("ignore", "fbgemm::index_select_dim0: an autograd kernel")
        first = DRAWS * int(os.environ.get("TOTE_TEST_SEED", "0"))
        for seed in range(first, first + DRAWS):
            size = LARGE if seed % 25 == 0 else random_size(seed)
            draw = Draw(size, ("int32", "int64")[seed % 2], seed, varied=True)
            try:
                check_case(make(draw))
            except Exception as error:
                self.fail(f"{error}\nwith seed {seed}, {draw.integers}, {size}, {draw.picked}")


for suffix, table in ("", OPERATORS), ("_gradient", GRADIENTS):
    for name, make in table.items():
        setattr(Operators, f"test_{name}{suffix}", lambda self, make=make: self.compare(make))
