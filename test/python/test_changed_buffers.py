"""Tests that a module's calls follow whatever is done to its buffers between them."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from table_support import SHAPES, assert_same, draw, make, snapshot, train

from tote import ToteError
from tote.torch import _ops


def trained(device):
    module = make(device, optimizer="rowwise_adagrad")
    train(module, device)
    return module


def in_shared_memory(owner, name):
    if not getattr(owner, name).is_cpu:
        pytest.skip("only the CPU has shared memory")
    getattr(owner, name).share_memory_()


CHANGES = {
    "attribute": lambda owner, name: setattr(owner, name, getattr(owner, name).clone()),
    "dict": lambda owner, name: owner._buffers.update({name: getattr(owner, name).clone()}),
    "data": lambda owner, name: setattr(getattr(owner, name), "data", getattr(owner, name).clone()),
    "set_": lambda owner, name: getattr(owner, name).set_(getattr(owner, name).clone()),
    "share_memory_": in_shared_memory,
}


@pytest.mark.parametrize("is_late", [False, True], ids=["before forward", "before backward"])
@pytest.mark.parametrize("name", ["weight", "state0"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_step_leaves_the_memory_that_a_buffer_has_left(device, change, name, is_late):
    module, plain = trained(device), trained(device)
    ids, offsets, gradient = draw(device, seed=1)
    owner = module.get_submodule("1")
    old = getattr(owner, name).detach()

    def move():
        CHANGES[change](owner, name)
        if old.data_ptr() != getattr(owner, name).data_ptr():
            old.fill_(7)

    if not is_late:
        move()
    output = module(ids, offsets)
    if is_late:
        move()
    versions = [module.get_buffer(f"{index}.weight")._version for index in range(3)]
    output.backward(gradient)
    assert_same(output, plain(ids, offsets))
    train(plain, device, seed=1)
    assert_same(snapshot(module), snapshot(plain))
    assert change == "share_memory_" or old.eq(7).all()
    assert all(module.get_buffer(f"{x}.weight")._version > versions[x] for x in range(3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:2], "shape"),
        (lambda x: x.view(torch.int32), "torch.int32"),
        (lambda x: x.as_strided(x.shape, (1, len(x))), "contiguous"),
    ],
)
def test_a_buffer_that_changes_at_its_own_address_is_checked_again(device, change, message):
    module, (ids, offsets, gradient) = trained(device), draw(device)
    output, weight = module(ids, offsets), module.get_buffer("1.weight")
    weight.data = change(weight.data)
    with pytest.raises(ToteError, match=message):
        module(ids, offsets)
    with pytest.raises(ToteError, match=message):
        output.backward(gradient)


def test_a_buffer_whose_storage_was_freed_is_refused(device):
    module = trained(device)
    weight = module.get_buffer("1.weight")
    weight.data = weight.clone()
    train(module, device)
    weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="no memory of its own"):
        train(module, device)


def test_a_lazy_clone_keeps_its_values_through_a_step(device):
    module = trained(device)
    weight = module.get_buffer("2.weight")
    weight.data = weight.clone()
    train(module, device)
    before, lazy = weight.clone(), torch._lazy_clone(weight)
    train(module, device)
    assert lazy.equal(before) and not weight.equal(before)


def test_a_functional_call_reads_its_own_tensors_and_keeps_none(device):
    module, (ids, offsets, _) = trained(device), draw(device)
    expected = module(ids, offsets)
    doubled = {f"{index}.weight": 2 * module.read(index) for index in range(3)}
    with torch.no_grad():
        assert_same(torch.func.functional_call(module, doubled, (ids, offsets)), 2 * expected)
    reference = weakref.ref(doubled.pop("0.weight"))
    assert reference() is None
    assert_same(module(ids, offsets), expected)


@pytest.mark.parametrize("way", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_only_its_own_buffers_and_outlives_the_original(device, way):
    module, plain = trained(device), trained(device)
    clone = way(module)
    train(clone, device)
    assert_same(snapshot(module), snapshot(plain))
    reference = weakref.ref(module.get_buffer("0.weight").untyped_storage())
    del module
    gc.collect()
    assert reference() is None
    train(clone, device), train(plain, device), train(plain, device)
    assert_same(snapshot(clone), snapshot(plain))


def test_an_assigned_state_dict_is_what_trains(device):
    module, plain = trained(device), trained(device)
    train(plain, device, seed=1)
    module.load_state_dict(snapshot(plain), assign=True)
    train(module, device), train(plain, device)
    assert_same(snapshot(module), snapshot(plain))


def test_grown_tables_let_go_of_their_old_buffers(device):
    module, plain = trained(device), trained(device)
    reference = weakref.ref(module.get_buffer("0.weight").untyped_storage())
    module.grow_to({"0": 99})
    gc.collect()
    assert reference() is None
    train(module, device), train(plain, device)
    assert_same(module.read(0)[: SHAPES[0].rows], plain.read(0))


def test_a_copy_of_a_holder_is_refused(device):
    module, (ids, offsets, _) = trained(device), draw(device)
    held = _ops.hold([module.read(index) for index in range(3)])
    arguments = ids, offsets, None, None, None, torch.float32
    assert_same(_ops.lookup(module._plan, held, *arguments), module(ids, offsets))
    for other in held.holder.clone(), held.holder[:0], held[0]:
        with pytest.raises(RuntimeError, match="holder holds no tensors"):
            torch.ops.tote.held_lookup(module._plan, other, *arguments)
