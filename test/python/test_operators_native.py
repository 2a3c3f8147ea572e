"""Tests the kernels in C against the Python that compilers and autograd use in their place."""

import ctypes
import gc
import inspect
import sys
import weakref
from functools import partial

import pytest
import test_operators_fbgemm as common
import test_operators_sequences as rarer
import torch
from table_support import needs_torchscript
from test_operators import floats, ints
from test_operators_fbgemm import assert_close, fbgemm, outcome
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import tote.torch
from tote import ToteError

CALLS = {name: partial(common.make, name) for name in common.NAMES}
CALLS |= {f"rarer {name}": partial(rarer.make, name) for name in rarer.DRAWS}


@pytest.mark.filterwarnings(r"ignore:(indices|offsets)\[")
@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_and_its_composite_agree(name, device):
    call, twin = CALLS[name](device), CALLS[name](device)
    if not call.func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
        assert call.func.has_kernel_for_dispatch_key(torch.DispatchKey.Meta)
        return
    composite = partial(twin.func.decompose, *twin.args, **twin.keywords)
    assert_close(outcome(call), outcome(composite), rtol=0, atol=0)
    found, expected = outcome(call, True)[1], outcome(composite, True)[1]
    # A kernel with no rule gives zeros, and PyTorch's warning.
    assert_close(found, expected or [torch.zeros_like(each) for each in found], rtol=0, atol=0)


def test_python_has_the_arguments_of_the_schemas():
    """The dispatcher leaves out arguments that have their defaults, so Python's must agree."""
    checked = 0
    for prefix, operators in ("tote.torch._", torch.ops.tote), ("tote.compat.ops._", fbgemm):
        modules = [each for name, each in sys.modules.copy().items() if name.startswith(prefix)]
        for name, function in (item for each in modules for item in vars(each).items()):
            is_declared = operators is fbgemm or hasattr(function, "__wrapped__")
            if is_declared and inspect.isfunction(function) and hasattr(operators, name):
                if not function.__module__.startswith(prefix):
                    continue
                own = inspect.signature(function).parameters.values()
                assert [(x.name, x.default) for x in own] == [
                    (x.name, x.default_value if x.has_default_value() else inspect.Parameter.empty)
                    for x in getattr(operators, name).default._schema.arguments
                ], name
                checked += 1
    assert checked > 100


def test_a_forward_mode_derivative_is_refused():
    select = partial(fbgemm.index_select_dim0, indices=ints(1))
    with pytest.raises(ToteError, match="no forward-mode derivative"):
        torch.func.jvp(select, (floats(2, 3),), (floats(2, 3),))


def test_compilers_see_that_a_result_is_an_argument():
    def unpad(dense, offsets):
        return fbgemm.dense_to_jagged(dense, [offsets], 2)[1][0]

    graph = make_fx(torch.func.functionalize(unpad))(floats(1, 2), ints(0, 2)).graph
    assert graph.output_node().args[0].op == "placeholder"


def test_tracers_see_an_operator_and_never_its_twin():
    def gradient(values):
        selected = tote.torch.select_rows(values, ints(1))
        return torch.autograd.grad(selected, values, selected)

    graph = make_fx(gradient)(floats(2, 3).requires_grad_()).code
    assert "tote.select_rows." in graph and "tote.select_rows_gradient." in graph
    assert "tote_native" not in graph


def test_a_history_keeps_no_input_whose_shape_will_do():
    values, offsets = floats(3, 2).requires_grad_() * 2, ints(0, 1, 3)
    alive = weakref.ref(values.untyped_storage())
    results = [
        fbgemm.jagged_2d_to_dense(values, offsets, 2),
        fbgemm.jagged_softmax(values, offsets, 2)[0],
        fbgemm.stacked_jagged_2d_to_dense(values, ints([1, 2]), [0, 3], [2])[0],
        tote.torch.select_group([values], [ints(1)])[0],
        tote.torch.select_segments(values, offsets, ints(1))[0],
        tote.torch.merge([values]),
    ]
    del values
    assert alive() is None and all(each.requires_grad for each in results)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("stacked_jagged_2d_to_dense", (floats(7, 2), ints([1, 1], [0, 2]), [1, 3, 6], [2, 1])),
        (
            "jagged_dense_dense_elementwise_add_jagged_output",
            (floats(4, 2), [ints(0, 1, 4)], floats(2, 3, 2), floats(2, 2, 2)),
        ),
    ],
)
def test_a_rule_and_its_composite_agree_on_uneven_parts(name, arguments):
    operator = getattr(fbgemm, name).default
    found, expected = (
        outcome(partial(x, *arguments), True) for x in (operator, operator.decompose)
    )
    assert_close(found, expected, rtol=0, atol=0)


def test_a_gradient_that_is_missing_is_not_silent():
    values = floats(2, 3).requires_grad_()
    for stacked in (
        fbgemm.recat_embedding_grad_output_mixed_D(values, [1, 2]),
        tote.torch.stack_columns(values, ints(0, 1, 3)),
    ):
        with pytest.warns(UserWarning, match="an autograd kernel was not registered"):
            stacked.sum().backward()


def test_gradients_under_checkpointing_and_after_a_change_in_place():
    values, indices = floats(3, 2).requires_grad_(), ints(2, 2)
    checkpoint(fbgemm.index_select_dim0, values, indices, use_reentrant=False).sum().backward()
    assert values.grad.tolist() == [[0, 0], [0, 0], [2, 2]]
    selected = fbgemm.index_select_dim0(values, indices)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        selected.sum().backward()


@pytest.mark.parametrize("name", ["jagged_dense_bmm", "jagged_jagged_bmm"])
def test_a_product_has_its_composites_gradient_under_autocast(name):
    def gradients(function):
        x, offsets = floats(3, 2).requires_grad_(), ints(0, 1, 3)
        y = (floats(2, 2, 4) if name == "jagged_dense_bmm" else floats(3, 4)).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16):
            result = function(x, offsets, y, 2)[0] if y.dim() == 3 else function(x, y, offsets, 2)
        assert result.dtype == torch.bfloat16
        return torch.autograd.grad(result.square().sum(), [x, y])

    operator = getattr(fbgemm, name).default
    assert_close(gradients(operator), gradients(operator.decompose))


def test_products_have_second_derivatives():
    def both(x, y):
        offsets = ints(0, 1, 4)  # The second segment is cut short.
        rows = fbgemm.jagged_dense_bmm(x, offsets, y, 2)[0]
        return fbgemm.jagged_jagged_bmm(x, rows, offsets, 2)

    inputs = [each.double().requires_grad_() for each in (floats(4, 2), floats(2, 2, 3))]
    assert torch.autograd.gradcheck(both, inputs) and torch.autograd.gradgradcheck(both, inputs)


def test_totes_functions_raise_its_error_with_the_status():
    with pytest.raises(ToteError, match=r"indices\[0\] is 4.* below 4$") as raised:
        tote.torch.select_rows(floats(4, 2), ints(4))
    assert raised.value.status == "TOTE_INVALID_DATA"


def twice(values: torch.Tensor, offsets: list[torch.Tensor]):
    dense = torch.ops.fbgemm.jagged_to_padded_dense(values, offsets, [2])
    joined = torch.ops.tote.combine_inputs(offsets, offsets)[0]
    return torch.ops.fbgemm.dense_to_jagged(dense, offsets)[0], joined, offsets


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_script_may_use_a_list_again(mode):
    with mode():
        arguments = floats(2), [ints(0, 2)]
        assert_close(torch.jit.script(twice)(*arguments), twice(*arguments))


def test_a_lazy_clone_is_copied_before_it_is_written():
    ids = ints(1, 5)
    clone = torch._lazy_clone(ids)
    fbgemm.bounds_check_indices(ints(2), clone, ints(0, 2), 2, ints(0))
    assert (ids.tolist(), clone.tolist()) == ([1, 5], [1, 0])


class HeapInfo(ctypes.Structure):
    """This is glibc's mallinfo2, whose eighth field is the number of bytes in use."""

    _fields_ = (("fields", ctypes.c_size_t * 10),)


def test_calls_leak_nothing_whether_they_fail_or_not():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapInfo
    matrix, offsets, names = floats(3, 2).t(), ints(0, 1, 2), [["a" * 40]]
    combine, pad = torch.ops.tote.combine_inputs, torch.ops.tote.jagged_to_dense
    calls = [  # Each has a good and a bad value for its one argument.
        (lambda x: combine([offsets] * 2, [offsets] * 2, [x, "ends"], None, torch.int32), "ends"),
        (lambda x: pad(matrix, [offsets], [1], x, 0.0, floats(2, 1, 3)), "offsets"),
        (lambda x: fbgemm.regroup_keyed_tensor([matrix], names, [[3]], [[x]]), names[0][0]),
        (
            lambda x: fbgemm.permute_1D_sparse_data(offsets, offsets, matrix.t(), offsets, len(x)),
            "abc",
        ),
    ]

    def bytes_in_use_after(rounds):
        for call, good in calls * rounds:
            call(good)
            with pytest.raises(RuntimeError, match="tote_status"):
                call("b" * 40)
        gc.collect()
        return mallinfo().fields[7]

    before = bytes_in_use_after(100)
    assert (
        bytes_in_use_after(500) - before < 500 * 16
    )  # One lost block a round would be twice that.
    alive = [weakref.ref(each.untyped_storage()) for each in (matrix, offsets)]
    matrix = offsets = None
    gc.collect()
    assert [each() for each in alive] == [None, None]
