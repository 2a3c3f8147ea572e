"""Tests tote.torch's operators other than lookups: values, gradients, compilers and bad input."""

import inspect
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tote.torch as tt
from tote import ToteError
from tote.torch import _features, _jagged, _layout, _segments


def ints(*values):
    return torch.tensor(values)


def floats(*shape):
    return torch.arange(torch.Size(shape).numel()).view(shape).sin()


def padded(values, offsets=(0, 2, 2, 5), limit=2, padding=0.0):
    """Returns the dense form, by PyTorch's indexing."""
    rows = torch.tensor(offsets[:-1])[:, None] + torch.arange(limit)
    rows[rows >= torch.tensor(offsets[1:])[:, None]] = len(values)
    return torch.cat([values, torch.full_like(values[:1], padding)])[rows]


def jagged(dense, padding=0.0):
    return torch.cat([dense[0], dense[2], torch.full_like(dense[0, :1], padding)])


OFFSETS, LENGTHS = ints(0, 2, 2, 5), ints(2, 0, 3)
REPEATED = [2, 3, 4, 0, 1, 2, 3, 4]
BLOCKS = ints([0, 0, 1, 0, 2], [1, 0, 0, 2, 1], [0, 1, 1, 0, 2])
COUNTS = torch.tensor([10.0, 0.0]).double(), torch.tensor([4.0, 0.0]).double()

# Each is the function, its arguments, and the result as a function of the floats among them.
CASES = {
    "cumsum": (tt.cumsum, [ints([2, 3], [1, 1])], lambda: ints([0, 2, 5], [0, 1, 2])),
    "ranges": (tt.ranges, [LENGTHS, "lengths"], lambda: ints(0, 1, 0, 1, 2)),
    "ranges of ends": (tt.ranges, [ints(2, 3), "ends"], lambda: ints(0, 1, 0)),
    "invert": (tt.invert_permutation, [ints(2, 0, 1)], lambda: ints(1, 2, 0)),
    "sums": (
        tt.segment_sums,
        [floats(12), ints(1, 3, 3, 5), "offsets", 2],
        lambda x: torch.stack([x[2:6].sum(), x[:0].sum(), x[6:10].sum()]),
    ),
    "sums of starts": (
        tt.segment_sums,
        [floats(5), ints(0, 2), "starts"],
        lambda x: torch.stack([x[:2].sum(), x[2:].sum()]),
    ),
    "select segments": (
        tt.select_segments,
        [floats(5, 3), LENGTHS, ints(2, 0, 2), "lengths", floats(5)],
        lambda x, w: (x[REPEATED], ints(3, 2, 3), w[REPEATED]),
    ),
    "select samples": (
        tt.select_segments,
        [floats(5), ints(0, 1, 2, 2, 5), ints(1), "offsets", None, 2, 1, 4],
        lambda x: (x[1:], None, None),
    ),
    "add segments": (
        _segments.select_segments_gradient,
        [floats(8), LENGTHS, ints(2, 0, 2), "lengths", 1, 1, 5],
        lambda x: torch.zeros(5).index_add(0, ints(*REPEATED), x),
    ),
    "segment rows": (tt.segment_rows, [OFFSETS, ints(2, 0, 2)], lambda: ints(*REPEATED)),
    "select rows": (tt.select_rows, [floats(4, 2, 3), ints(3, 0, 3)], lambda x: x[[3, 0, 3]]),
    "select group": (
        tt.select_group,
        [[floats(4, 2, 3), ints(5, 6), floats(3), floats(2, 0)], [ints(3, 0, 3), *[ints(1)] * 3]],
        lambda x, y, z: [x[[3, 0, 3]], ints(6), y[[1]], z[[1]]],
    ),
    "select matrices": (
        tt.select_rows,
        [floats(8), ints(1, 1, 0, 1), [2, 2], [1, 3], [2, 2], True],
        lambda x: x[[1, 2, 3, 4, 1, 5, 6, 7]],
    ),
    "bucketize": (
        partial(tt.bucketize, positions=True, places=True, mapping=True),
        [ints(4, 0, 7, 2, 5), ints(2, 3), 2, "lengths", floats(5), ints(3)],
        lambda w: (
            *(ints(1, 1, 1, 2), ints(0, 2, 1, 3, 2), w[[1, 3, 0, 2, 4]]),
            *(ints(1, 1, 0, 0, 2), ints(2, 0, 3, 1, 4), ints(1, 0, 1, 0, 1)),
        ),
    ),
    "unique": (
        tt.unique_ids,
        [ints(7, 3, 7, 3, 3), ints(0, 2, 3, 5), ints(0, 0, 9, 14), "offsets", ints(0, 2, 3)],
        lambda: (ints(3, 7, 3), ints(1, 0, 1, 2, 2), ints(1, 1, 1), ints(0, 1, 2, 3)),
    ),
    "remap": (
        tt.remap_ids,
        [ints(1, -1, 0), ints(7, 2, 1, 3), ints(0, 1, 4), ints(0, 0, 3)],
        lambda: ints(7, 0, -1, -1),
    ),
    "remap, shared": (
        tt.remap_ids,
        [ints(7, 8, 9), ints(1, 2), ints(0, 1, 2), ints(0, 0, 3), "offsets", ints(0, 2)],
        lambda: ints(8, 9),
    ),
    "insert": (
        tt.remap_insert,
        [ints([-1, -1]), ints(7, 2), ints(0, 2), ints(0, 1), ints(-1, 5)],
        lambda: ints([2, 5]),
    ),
    "unary": (
        tt.unary_lookup,
        [floats(2, 6), ints(1, 1, 0, 3, 2), ints(0, 2, 5), ints(0, 2, 6)],
        lambda w: torch.stack([2 * w[:, 1], w[:, [2, 5, 4]].sum(1)], 1)[:, None],
    ),
    "reorder": (
        tt.reorder_requests,
        [ints(0, 1, 2, 3, 4, 5), ints(0, 2, 3), 3, 6],
        lambda: ints(0, 1, 4, 2, 3, 5),
    ),
    "combine": (
        tt.combine_inputs,
        [[ints(5, 6), ints(7)], [ints(1, 1), ints(0, 0, 1)], ["lengths", "offsets"]],
        lambda: (ints(5, 6, 7), ints(0, 1, 2, 2, 3), None),
    ),
    "calibrate": (
        tt.calibrate,
        [torch.tensor([0.0, 30.0]).half(), *COUNTS, 0.5],
        lambda: (torch.tensor([0.45, 1.0]).half(), ints(0, 1)),
    ),
    "permute": (
        tt.permute_columns,
        [floats(2, 6), ints(2, 1, 3), ints(2, 0, 0), "lengths"],
        lambda x: x[:, [3, 4, 5, 0, 1, 0, 1]],
    ),
    "permute invertibly": (
        _layout.permute_columns_invertibly,
        [floats(2, 6), ints(0, 2, 3, 6), ints(2, 0, 1), ints(0, 3, 5, 6), ints(1, 2, 0)],
        lambda x: x[:, [3, 4, 5, 0, 1, 2]],
    ),
    "stack": (
        tt.stack_columns,
        [ints([0, 1, 2], [3, 4, 5]), ints(0, 2, 3)],
        lambda: ints(0, 1, 3, 4, 2, 5),
    ),
    "regroup": (
        tt.regroup,
        [[floats(2, 3), floats(2, 1)], BLOCKS, [3, 2]],
        lambda x, y: [torch.cat([x[:, 1:], y], 1), x[:, 1:]],
    ),
    "join": (tt.merge, [[floats(2, 3), floats(2, 1)]], lambda x, y: torch.cat([x, y], 1)),
    "add": (tt.merge, [[floats(2, 3), floats(2, 3)], True], lambda x, y: x + y),
    "to dense": (
        tt.jagged_to_dense,
        [floats(5, 3), [LENGTHS], [2], "lengths", -1.0],
        lambda x: padded(x, padding=-1),
    ),
    "to dense, times": (
        tt.jagged_to_dense,
        [floats(5, 3), [OFFSETS], [2], "offsets", 2.0, floats(3, 2, 3), True],
        lambda x, y: padded(x, padding=2) * y,
    ),
    "to jagged": (tt.dense_to_jagged, [floats(3, 2, 4), [OFFSETS]], jagged),
    "to jagged, plus": (
        tt.dense_to_jagged,
        [floats(3, 2, 4), [OFFSETS], "offsets", None, 0.0, floats(5, 4)],
        lambda y, x: jagged(y) + x,
    ),
    "to jagged, times": (
        tt.dense_to_jagged,
        [floats(3, 2, 4), [OFFSETS], "offsets", 5, 3.0, floats(5, 4), True],
        lambda y, x: jagged(y, 3) * x,
    ),
    "multiply": (
        tt.multiply_jagged,
        [floats(3, 2, 2), floats(5, 2, 4), OFFSETS],
        lambda v, x: torch.einsum("bhl,blhd->bhd", v, padded(x)),
    ),
    "quantize": (
        partial(tt.quantize, codec="nbit", bits=2, scale_first=True),
        [torch.tensor([[0, 1, 2, 3]]).half()],
        lambda: ints([0, 0x3C, 0, 0, 0b11100100]).byte(),
    ),
    "dequantize": (
        partial(tt.dequantize, codec="nbit", bits=2, dtype=torch.float16),
        [ints([0b11100100, 0, 0x40, 0, 0x3C]).byte(), 4],
        lambda: torch.tensor([[1, 3, 5, 7]]).half(),
    ),
}
GRADIENTS = {
    _segments.select_rows_gradient: [floats(2, 3), ints(1, 1), None, None, None, False, [4, 3]],
    _segments.select_group_gradient: [[floats(2, 3)], [ints(1, 1)], [4]],
    _features.unary_lookup_gradient: [
        floats(1, 1, 1),
        ints(1),
        ints(1),
        ints(0, 2),
        "ends",
        [1, 2],
    ],
    _jagged.multiply_jagged_gradient: [floats(3, 2, 4), *CASES["multiply"][1], "offsets"],
}
each_case = pytest.mark.parametrize("name", CASES)


def on(device, tree, change=torch.clone):
    def place(tensor):
        return change(tensor.to(device)).requires_grad_(tensor.dtype == torch.float32)

    return tree_map_only(torch.Tensor, place, tree)


def differentiable(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]


def with_gradients(results, arguments, change=torch.clone):
    outputs, inputs = differentiable(results), differentiable(arguments)
    given = [change(floats(*each.shape).cos().to(each.device)) for each in outputs]
    return results, torch.autograd.grad(outputs, inputs, given) if inputs else ()


def by_position(function):
    """The cases list their options in order, as the registered operators take them."""
    names = list(inspect.signature(function).parameters)
    return lambda *arguments: function(**dict(zip(names, arguments, strict=False)))


def check(name, device, change=torch.clone):
    own, arguments, reference = CASES[name]
    ours, theirs = on(device, arguments, change), differentiable(on("cpu", arguments))
    found = with_gradients(by_position(own)(*ours), ours, change)
    assert_same(found, with_gradients(reference(*theirs), theirs))


def assert_same(found, expected):
    found, expected = tree_leaves(found), tree_leaves(expected)
    assert [each is None for each in found] == [each is None for each in expected]
    torch.testing.assert_close(found, expected, check_device=False)


@each_case
def test_values_and_gradients(name, device):
    check(name, device)


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def transposed(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def unaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


@each_case
@pytest.mark.parametrize("change", [strided, transposed, unaligned])
def test_any_layout_of_inputs_and_gradients(name, change, device):
    check(name, device, change=change)


def test_expanded_tensors_and_mixed_integers(device):
    values = floats(1, 3).to(device).requires_grad_()
    indices = torch.tensor([2], dtype=torch.int32, device=device).expand(2)
    selected, _, _ = tt.select_segments(values.expand(5, 3), OFFSETS.to(device), indices)
    selected.sum().backward()
    assert_same([selected, values.grad], [values.expand(6, 3), torch.full((1, 3), 6.0)])


def operator_of(function):
    named = getattr(function, "keywords", {})
    return getattr(torch.ops.tote, getattr(function, "func", function).__name__).default, named


QUICK = "test_schema", "test_autograd_registration", "test_faketensor"
each_check = pytest.mark.parametrize(
    "checks", [QUICK, pytest.param("test_aot_dispatch_dynamic", marks=pytest.mark.slow)]
)


def opcheck(operator, arguments, named, checks):
    # The check of compiled gradients adds up the results in the first one's type, so it cannot take
    # integers and then floats. The tests of whole graphs have those gradients.
    if checks != QUICK and differentiable(arguments):
        results = tree_leaves(operator(*arguments, **named))
        if differentiable(results) and not results[0].is_floating_point():
            arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
    torch.library.opcheck(operator, arguments, named, test_utils=checks)


@each_case
@each_check
def test_opcheck(name, checks, device):
    operator, named = operator_of(CASES[name][0])
    opcheck(operator, tuple(on(device, CASES[name][1])), named, checks)


@pytest.mark.parametrize("function", GRADIENTS)
@each_check
def test_opcheck_of_gradients(function, checks, device):
    arguments = tree_map_only(torch.Tensor, lambda x: x.to(device), tuple(GRADIENTS[function]))
    torch.library.opcheck(operator_of(function)[0], arguments, test_utils=checks)


def test_every_operator_has_a_case():
    modules = _segments, _features, _layout, _jagged, tt._codecs
    found = {x for each in modules for x in vars(each).values() if hasattr(x, "__wrapped__")}
    tested = {getattr(each[0], "func", each[0]) for each in CASES.values()} | set(GRADIENTS)
    assert found == tested


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_all_in_one_compiled_graph(backend, device):
    functions = [by_position(each[0]) for each in CASES.values()]

    def run(everything):
        return [function(*each) for function, each in zip(functions, everything, strict=True)]

    outcomes = []
    for function in run, torch.compile(run, fullgraph=True, backend=backend):
        arguments = on(device, [each[1] for each in CASES.values()])
        outcomes.append(with_gradients(function(arguments), arguments))
    assert_same(*outcomes)


def test_meta_tensors_need_the_total():
    arguments = on("meta", [floats(5, 3), LENGTHS, ints(2, 0, 2)])
    values, lengths, _ = tt.select_segments(*arguments, form="lengths", total=8)
    assert (values.shape, lengths.shape) == ((8, 3), (3,))
    with pytest.raises(RuntimeError, match="data"):
        tt.select_segments(*arguments, form="lengths")


@pytest.mark.parametrize("dtype", [torch.float64, torch.int16, torch.int8, torch.bool])
def test_moving_takes_types_that_the_library_lacks(dtype, device):
    values = (5 * floats(5, 3)).to(device, dtype)
    offsets, indices = on(device, [OFFSETS, ints(2, 0, 2)])
    assert_same(tt.select_segments(values, offsets, indices)[0], values[REPEATED])
    assert_same(tt.jagged_to_dense(values, [offsets], [2]), padded(values.cpu()))


def test_a_conjugate_view_moves_as_its_values():
    values = (floats(4, 2) * 1j).conj()
    assert_same(tt.select_rows(values, ints(1)), values[[1]])


def test_a_second_gradient_is_refused():
    values = floats(4, 2).requires_grad_()
    loss = tt.select_rows(values, ints(1)).square().sum()
    (first,) = torch.autograd.grad(loss, values, create_graph=True)
    with pytest.raises(ToteError, match="differentiate only once"):
        first.sum().backward()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (tt.cumsum, [LENGTHS, "sums"], "form is 'sums'; use one of"),
        (tt.cumsum, [floats(3).byte()], "byte"),
        (tt.ranges, [ints(0, 2), "starts"], "pass the total"),
        (tt.select_rows, [floats(4, 2), ints(4)], r"indices\[0\] is 4"),
        (tt.select_group, [[floats(4)], []], "1 tensors of values and 0 of indices"),
        (tt.remap_ids, [ints([0, 1, 2]), ints(0), ints(0, 1), ints(0, 1)], r"remap is \[1, 3\]"),
        (tt.select_rows, [floats(4), ints(0), [4], [1, 1], [1]], "1, 2, 1 entries"),
        (tt.select_rows, [floats(4, 2), ints(0).to("meta")], "move them to one device"),
        (
            partial(tt.select_segments, total=4),
            [floats(5), OFFSETS, ints(2)],
            "must have the 3 rows",
        ),
        (
            partial(tt.select_segments, total=0),
            [floats(5), OFFSETS, ints(2)],
            "must have the 3 rows",
        ),
        (partial(tt.select_segments, total=2), [floats(5), OFFSETS, ints(2)], "values"),
        (tt.select_segments, [floats(4), OFFSETS, ints(2)], "covers 5"),
        (tt.select_segments, [floats(5), OFFSETS, ints(2), "offsets", floats(10)], "has 10 rows"),
        (tt.merge, [[floats(2, 2), floats(4, 1)]], "the same rows"),
        (tt.merge, [[floats(2, 2).long()] * 2, True], "int64"),
        (tt.jagged_to_dense, [floats(5), [OFFSETS], [2, 2]], "one of max_lengths"),
        (
            tt.jagged_to_dense,
            [floats(5).short(), [OFFSETS], [2], "offsets", 1.0],
            "only be padded",
        ),
        (partial(tt.dense_to_jagged, operand=floats(5)), [floats(3, 2, 1), [OFFSETS]], "operand"),
        (tt.calibrate, [floats(2), COUNTS[0], COUNTS[1][:1], 0.5], "positives has 1"),
        (tt.combine_inputs, [[ints(1)], []], "one for each feature"),
        (tt.dequantize, [torch.zeros(2, 10, dtype=torch.uint8), 12, "8bit"], "rows of 10 bytes"),
        (tt.quantize, [floats(2, 4), "int4"], "codec is 'int4'"),
        (tt.quantize, [floats(2, 4), "8bit", 4], "no such setting"),
    ],
)
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(ToteError, match=message):
        by_position(function)(*arguments)


@pytest.mark.parametrize("row", [[0, 1e6, 2e6, 3e6], [0, 1, torch.nan, 3]])
def test_quantize_names_a_row_that_does_not_fit(row):
    values = torch.tensor([[0, 1, 2, 3], row])
    with pytest.raises(ToteError, match="row 1"):
        tt.quantize(values, "nbit", bits=4)
    encoded = tt.quantize(values, "nbit", bits=4, lenient=True)
    assert_same(encoded[0], tt.quantize(values[0], "nbit", bits=4))


def test_results_that_are_large_enough_to_be_streamed():
    values, offsets = floats(32000, 128), torch.arange(1601) * 20
    offsets[1:-1:2] += 13
    dense = tt.jagged_to_dense(values, [offsets], [32])
    assert torch.equal(dense, padded(values, offsets.tolist(), 32))
    order = torch.arange(1600).flip(0).repeat(2)
    parts = values.split(offsets.diff().tolist())
    selected = tt.select_segments(values, offsets, order)[0]
    assert torch.equal(selected, torch.cat([parts[i] for i in order]))
    matrices = [floats(6001, width) for width in (301, 0, 3, 777)]
    assert torch.equal(tt.merge(matrices), torch.cat(matrices, dim=1))
