"""Makes the cases for tote/jagged.h."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from operator_cases.case import Case, CCalls, Tensor, csr

if TYPE_CHECKING:
    from operator_cases.draw import Draw


class _Jagged:
    """Holds a random jagged tensor, and the shape of its dense form."""

    def __init__(self, d: Draw, dtype: str, levels: int, *row: int) -> None:
        self._d, self._dtype, self.offsets, self.limits = d, dtype, [], []
        count = d.size.batch
        for level in range(levels):
            longest = 2 * d.size.bag if level == 0 else 2
            self.offsets.append(d.offsets(d.below(longest + 1, count)))
            spare = d.pick(f"spare length {level}", 0, 1, -longest // 2)
            self.limits.append(max(longest + spare, 1))
            count = int(self.offsets[-1][-1])
        self.values, self.shape = d.values(dtype, count, *row), (d.size.batch, *self.limits, *row)
        self._width = math.prod(row)

    def dense(self) -> Tensor:
        return self._d.values(self._dtype, *self.shape)

    def call(self, name: str, source: Tensor, **fields: object) -> tuple[CCalls, list[Tensor]]:
        """Returns Tote's call to the dense form or from it, and its result."""
        result = self._d.result(self.values, *(self.shape if name == "jagged_to_dense" else ()))
        jagged = {
            "levels": [csr(each, "OFFSETS") for each in self.offsets],
            "max_lengths": self.limits,
            "level_count": len(self.limits),
            "width": self._width,
        }
        return self._d.tote(name, jagged | fields, source, result), [result]


def _nested(d: Draw, dtype: str) -> _Jagged:
    return _Jagged(d, dtype, d.pick("levels", 1, 2, 3), d.size.width)


def to_dense(d: Draw) -> Case:
    dtype = d.pick("type", "float32", "float16", "bfloat16", "int32", "int64")
    x = _Jagged(d, dtype, 1) if d.flag("1-D values") else _nested(d, dtype)
    padding = d.pick("padding", 0.0, -3.0)
    theirs = d.wheel("jagged_to_padded_dense", x.values, x.offsets, x.limits, padding)
    return Case(theirs, *x.call("jagged_to_dense", x.values, padding=padding))


def to_dense_gradient(d: Draw) -> Case:
    x = _nested(d, d.float_type())
    forward, given = d.wheel("jagged_to_padded_dense", x.values, x.offsets, x.limits), x.dense()
    return Case(d.gradient(forward, [x.values], [given]), *x.call("dense_to_jagged", given))


def matrix_to_dense(d: Draw) -> Case:
    x = _Jagged(d, d.float_type(), 1, d.size.width)
    theirs = d.wheel("jagged_2d_to_dense", x.values, *x.offsets, *x.limits)
    return Case(theirs, *x.call("jagged_to_dense", x.values))


def vector_to_dense(d: Draw) -> Case:
    d.size = replace(d.size, batch=d.size.features * d.size.batch)  # These are bags of ids.
    x, padding = _Jagged(d, d.pick("type", d.integers, "float32"), 1), d.pick("padding", 0, -1)
    theirs = d.wheel("jagged_1d_to_dense", x.values, *x.offsets, *x.limits, padding)
    return Case(theirs, *x.call("jagged_to_dense", x.values, padding=padding))


def pack(d: Draw) -> Case:
    x = _Jagged(d, d.pick("type", "float32", "float16", "bfloat16", "int32"), 1, d.size.width)
    lengths = x.offsets[0].diff()
    theirs = d.wheel("pack_segments", x.values, lengths, *x.limits)
    return Case(theirs, *x.call("jagged_to_dense", x.values, levels=[csr(lengths, "LENGTHS")]))


def from_dense(d: Draw) -> Case:
    x = _nested(d, d.pick("type", "float32", "float16", "bfloat16", "int64"))
    dense = x.dense()
    theirs = d.wheel("dense_to_jagged", dense, x.offsets, len(x.values))
    return Case(theirs, *x.call("dense_to_jagged", dense))


def add_to_dense(d: Draw) -> Case:
    x = _nested(d, d.float_type())
    y = x.dense()
    theirs = d.wheel("jagged_dense_elementwise_add", x.values, x.offsets, y)
    return Case(theirs, *x.call("jagged_to_dense", x.values, operand=y))


def combine(d: Draw, operation: str) -> Case:
    x = _nested(d, d.float_type())
    y, name = x.dense(), "add_jagged_output" if operation == "ADD" else "mul"
    theirs = d.wheel(f"jagged_dense_elementwise_{name}", x.values, x.offsets, y)
    return Case(theirs, *x.call("dense_to_jagged", y, operand=x.values, operation=operation))


def product_gradient(d: Draw) -> Case:
    x = _nested(d, d.pick("type", "float32", "float16"))
    y, given = x.dense(), x.values.flip(0)
    forward = d.wheel("jagged_dense_elementwise_mul", x.values, x.offsets, y)
    first, of_x = x.call("dense_to_jagged", y, operand=given, operation="MULTIPLY")
    second, of_y = x.call("jagged_to_dense", given, second=x.values, operation="MULTIPLY")
    theirs = d.gradient(forward, [x.values, y], [given])
    return Case(theirs, first + second, of_x + of_y)


def add_two(d: Draw) -> Case:
    x = _nested(d, d.float_type())
    y, z = x.dense(), x.dense()
    theirs = d.wheel("jagged_dense_dense_elementwise_add_jagged_output", x.values, x.offsets, y, z)
    return Case(theirs, *x.call("dense_to_jagged", y, operand=x.values, second=z), roundings=2)


def _product(d: Draw) -> tuple[list[Tensor], dict[str, object], Tensor]:
    """Returns the wheel's arguments, Tote's struct, and a tensor shaped as the output."""
    heads, width, dtype = d.pick("heads", 1, 3), d.size.width, d.float_type()
    x = _Jagged(d, dtype, 1, heads * width)
    vectors = d.values(dtype, d.size.batch * heads, *x.limits)
    product = {"segments": csr(x.offsets[0], "OFFSETS"), "heads": heads, "width": width}
    product |= {"max_length": x.limits[0], "vectors": vectors, "values": x.values}
    return [vectors, x.values, *x.offsets], product, d.values(dtype, len(vectors), width)


def multiply(d: Draw) -> Case:
    arguments, product, like = _product(d)
    output = d.result(like)
    theirs = d.wheel("batched_dense_vec_jagged_2d_mul", *arguments)
    return Case(theirs, d.tote("multiply_jagged", product, output), [output], roundings=8)


def multiply_gradient(d: Draw) -> Case:
    arguments, product, gradient = _product(d)
    results = [*map(d.result, arguments[:2])]
    theirs = d.wheel("batched_dense_vec_jagged_2d_mul_backward", gradient, *arguments)
    ours = d.tote("multiply_jagged_gradient", product, gradient, *results)
    return Case(theirs, ours, results, roundings=8)
