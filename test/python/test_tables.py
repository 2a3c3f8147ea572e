"""Tests moving, copying, saving and quantizing the table modules."""

import copy
import dataclasses
import gc
import io
import json
import pickle
import re
from pathlib import Path

import numpy
import pytest
import torch
from table_support import (
    SHAPES,
    WIDTH,
    assert_near,
    assert_same,
    copies,
    draw,
    make,
    needs_torchscript,
    reference,
    snapshot,
    train,
)
from torch.distributed import checkpoint

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch import EmbeddingTables, Optimizer, QuantizedTables, Table, _memory
from tote.torch._library import torch_lib
from tote.torch._tensors import CPU

MIXED = [
    dataclasses.replace(SHAPES[0], name="users", dtype=torch.float16),
    dataclasses.replace(SHAPES[1], placement="managed"),
    dataclasses.replace(SHAPES[2], placement="cached"),
]
OPTIONS = {"optimizer": "partial_rowwise_adam", "stochastic_rounding": True}


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def loaded(target, source, **options):
    target.load_state_dict(through_a_file(source.state_dict()), **options)
    return target


def on_meta(fused):
    with torch.device("meta"):
        return make(None, MIXED, fused=fused, **OPTIONS)


COPIES = {
    "deepcopy": lambda m, d: copy.deepcopy(m),
    "pickle": lambda m, d: pickle.loads(pickle.dumps(m)),
    "torch.save": lambda m, d: through_a_file(m, weights_only=False),
    "state_dict": lambda m, d: loaded(make(d, MIXED, fused=m.fused, **OPTIONS), m),
    "to_empty": lambda m, d: loaded(on_meta(m.fused).to_empty(device=d), m),
    "assign": lambda m, d: loaded(on_meta(m.fused), m, assign=True),
    "to": lambda m, d: copy.deepcopy(m).cpu().to(d),
}


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("way", COPIES)
@pytest.mark.managed
def test_a_copy_trains_on_with_the_same_bits(device, way, fused):
    def step(module, seed):
        module.prefetch(*draw(device, seed)[:2])
        train(module, device, seed)
        Optimizer(module).step()

    module = make(device, MIXED, fused=fused, **OPTIONS)
    step(module, 0)
    other, before = COPIES[way](module, device), snapshot(module)
    step(other, 1)
    assert_same(snapshot(module), before)
    step(module, 1)
    assert_same(snapshot(module), snapshot(other))
    assert other.state_dict()["updates"] == 2


@pytest.mark.parametrize("way", ["deepcopy", "pickle"])
def test_a_copy_has_no_gradient_and_its_own_settings(device, way):
    module = make(device, fused=False, lr=1)
    module.reserve(100_000)
    train(module, device)
    assert len(pickle.dumps(module)) < 100_000
    other = COPIES[way](module, device)
    module.configure(lr=0)
    assert len(other.gradient()[0]) == 0 < len(module.gradient()[0])
    train(other, device)
    Optimizer(other).step()
    assert not torch.equal(other.weight(0), module.weight(0))


def train_faster(_, *modules):
    for module in modules:
        module.configure(lr=0.5)
        train(module, "cpu")


def test_a_spawned_process_shares_the_tables_and_no_more():
    far = [dataclasses.replace(table, placement="managed") for table in SHAPES]
    fused, plain = make("cpu", far).share_memory(), make("cpu")
    split = make("cpu", fused=False).share_memory()
    torch.multiprocessing.spawn(train_faster, [fused, split])
    train_faster(0, plain)
    plain.configure(lr=0.01)
    train(plain, "cpu"), train(fused, "cpu")
    assert_same(snapshot(fused), snapshot(plain))
    assert len(split.gradient()[0]) == 0


class Extended(EmbeddingTables):
    def __init__(self, **options):
        super().__init__(SHAPES, fused=False, **options)
        self.head, self.scale = torch.nn.Linear(2, 2), torch.nn.Parameter(torch.rand(1))


def test_what_a_subclass_adds_is_moved_saved_and_loaded(device):
    module, other, hooked = Extended().to(device).half(), Extended().half(), []
    assert [x.dtype for x in module.parameters()] == [torch.float32] + [torch.float16] * 3
    assert {x.device for x in module.parameters()} == {device}
    other._register_load_state_dict_pre_hook(lambda *_: hooked.append(True))
    assert_same(snapshot(loaded(other, module)), snapshot(module))
    assert hooked and other.scale.item() == module.scale.item()
    module.scale.sum().backward()
    Optimizer(module).step()
    assert module.scale.grad == 1


def test_a_gpus_way_to_own_memory_on_the_cpu(monkeypatch):
    """Covers PyTorch's allocator behind the library's, and storage made from an address."""
    options, made = struct("context_options"), ffi.new("tote_context **")
    options.backend = lib.TOTE_BACKEND_CPU
    torch_lib.tote_torch_use_allocator(-1, options)
    check(lib.tote_context_create(options, made))
    context = ffi.gc(made[0], lib.tote_context_destroy)

    def net_bytes(work):
        with torch.profiler.profile(profile_memory=True) as profile:
            work()
            gc.collect()
        return sum(event.self_cpu_memory_usage for event in profile.events())

    plan, held = make("meta", MIXED, **OPTIONS)._plan, []
    with monkeypatch.context() as patch:
        patch.setattr(_memory, "create_context", lambda _: context)
        patch.setattr(_memory, "CPU", None)
        taken = net_bytes(lambda: held.extend(_memory.allocate(plan, CPU)))
    assert [x.shape for x in held] == [x.shape for x in _memory.allocate(plan, CPU)]
    assert taken > 0
    views = [held[0][1:].fill_(7)]
    assert net_bytes(held.clear) == 0 and views[0].eq(7).all()
    assert net_bytes(views.clear) == -taken


def test_a_table_is_written_from_a_view_of_itself(device):
    module = make(device)
    before = module.read(0)
    module.write(0, module.weight(0), rows=torch.arange(10, -1, -1, device=device))
    assert_same(module.weight(0), before.flip(0))


def test_numpys_numbers_keep_their_values():
    def capacity(rows, share):
        shapes = [Table(rows, 4, placement="cached")]
        return make("cpu", shapes, cache={"load_factor": share}).cache_info()["capacity"]

    assert capacity(numpy.int64(4096), numpy.float32(0.5)) == capacity(4096, 0.5)


@pytest.mark.managed
def test_placement_changes_no_result(device):
    near = [dataclasses.replace(table, placement="device") for table in MIXED]
    modules = make(device, near, **OPTIONS), make(device, MIXED, cache={"policy": "lfu"}, **OPTIONS)
    for module in modules:
        for seed in range(3):
            module.prefetch(*draw(device, seed)[:2])
            train(module, device, seed)
    assert_same(*map(snapshot, modules))
    assert modules[1].weight(2).device == device


@pytest.mark.managed
def test_the_cache_counts(device):
    module, (ids, offsets, _) = make(device, MIXED), draw(device)
    for _ in range(2):
        module.prefetch(ids, offsets)
    info, named = module.cache_info(), ids[offsets[10] :]
    assert (info["prefetches"], info["lookups"]) == (2, 2 * len(named))
    assert info["hits"] == info["misses"] == len(named.unique())


def test_tables_in_a_file_train_on_when_it_is_opened_again(tmp_path):
    shapes = [dataclasses.replace(table, placement="file") for table in SHAPES]
    options = {"optimizer": "adam", "file": tmp_path / "tables"}
    plain, module = make("cpu", optimizer="adam"), make("cpu", shapes, **options)
    for seed, mode in enumerate(["update", "read"]):
        module.prefetch(*draw("cpu", seed)[:2])
        train(module, "cpu", seed)
        module.flush()
        train(plain, "cpu", seed)
        del module
        gc.collect()
        module = make("cpu", shapes, file_mode=mode, **options)
        assert_same(snapshot(module), snapshot(plain))
    assert_same(snapshot(module.quantize("int8")), snapshot(plain.quantize("int8")))
    for use in copy.deepcopy, pickle.dumps, lambda m: m.to("meta"), lambda m: m.share_memory():
        with pytest.raises(ToteError, match="tables in a file cannot be"):
            use(module)
    with pytest.raises(ToteError, match="exists"):
        make("cpu", shapes, **options)


def test_a_state_dict_outlives_its_module_and_a_move_to_shared_memory():
    shapes = [Table(1_000_000, 8)]
    module = make("cpu", shapes)
    saved = module.state_dict()
    module.share_memory()
    del module
    gc.collect()
    assert_same(saved, snapshot(make("cpu", shapes)))


def test_a_state_dict_that_does_not_fit_changes_nothing(device):
    module = make(device, optimizer="rowwise_adagrad")
    before = snapshot(module)
    notes = "tote_optimizer", "tote_frozen", "tote_lr_factors"
    assert set(before) == {
        "updates",
        *notes,
        *(f"{i}.{x}" for x in ("weight", "state0") for i in range(3)),
    }
    wrong = {key: tensor + 1 for key, tensor in before.items()} | {"2.state0": torch.ones(1)}
    with pytest.raises(RuntimeError, match=r"2.state0 is torch.float32 of shape \[1\]"):
        module.load_state_dict(wrong)
    assert_same(snapshot(module), before)
    result = module.load_state_dict({"0.weight": before["0.weight"], "x": torch.ones(1)}, False)
    assert (len(result.missing_keys), result.unexpected_keys) == (6, ["x"])


def test_a_view_outlives_its_module(device):
    view = make(device, [Table(100_000, 8)]).weight(0)
    gc.collect()
    assert_same(view, make(device, [Table(100_000, 8)]).weight(0))


def test_a_large_result_takes_only_the_memory_of_a_dead_one():
    module = make("cpu", [Table(3, 1024)], pooling="none")
    ids, offsets = torch.zeros(4096, dtype=torch.int64), torch.tensor([0, 4096])
    first = module(ids, offsets).mul_(1)  # It is no view, which autograd would refuse to change.
    address, tail = first.data_ptr(), first.detach()[-1].numpy()
    del first
    second = module(ids + 1, offsets)
    assert_same([torch.from_numpy(tail), second[-1]], [*module.weight(0)[:2]])
    del tail
    gc.collect()
    third = module(ids + 2, offsets)
    assert third.data_ptr() == address
    assert_same(third, module.weight(0)[ids + 2])


def test_a_new_dtype_is_the_outputs_alone(device):
    module, (ids, offsets, gradient) = make(device, optimizer="adam"), draw(device)
    before, expected = snapshot(module), module(ids, offsets).bfloat16()
    torch.nn.Sequential(module).to(torch.bfloat16)
    assert_same(snapshot(module), before)
    assert_same(module(ids, offsets), expected)
    module(ids, offsets).backward(gradient.bfloat16())
    assert module.state_dict()["updates"] == 1


def test_the_meta_device_takes_no_memory(device):
    module = make("meta", [Table(2**40, 64)], optimizer="adam")
    ids = torch.empty(9, dtype=torch.int64, device="meta")
    assert module(ids, ids[:4]).shape == (3, 64)
    assert module.state_dict()["0.state1"].shape == (2**40, 64)
    small = make("meta")
    with pytest.warns(UserWarning, match="assign=True"):
        small.load_state_dict(make("cpu").state_dict())
    small.frozen[1], small.lr_factors[2] = True, 2
    small.to_empty(device=device)
    assert (small.frozen.tolist(), small.lr_factors.tolist()) == ([0, 1, 0], [1, 1, 2])
    torch.manual_seed(1)
    small.reset_parameters()
    assert_same(copies(small), copies(make(device)))


def test_shared_memory():
    module = make("cpu").share_memory()
    twin = copy.deepcopy(module)
    train(module, "cpu")
    assert twin.state_dict()["updates"] == 0
    assert module.weight(0).is_shared()


@pytest.mark.parametrize(
    ("dtype", "error"),
    [(torch.float16, 1e-3), ("fp8", 0.07), ("int8", 5e-3), ("int4", 0.07), ("int2", 0.34)],
)
def test_quantized_tables(device, dtype, error):
    module, (ids, offsets, _) = make(device, pooling="mean"), draw(device)
    served = module.quantize(dtype, min_max=True)
    for index in range(3):
        exact = module.weight(index)
        assert 0 < (served.read(index) - exact).abs().max() <= error * exact.abs().max()
    output = served(ids, offsets)
    assert_near(output, reference(copies(served), ids, offsets, mean=True))
    assert not output.requires_grad
    assert_same(copy.deepcopy(served)(ids, offsets), output)


@pytest.mark.parametrize("remap", ["array", "hash"])
def test_pruned_tables(device, remap):
    shapes = [Table(2, 2, torch.float16, remap=remap, id_count=100)]
    served = QuantizedTables(shapes, pooling="none", device=device)
    served.write(0, torch.tensor([[1.0, 2], [3, 4]], device=device))
    served.set_ids(0, torch.tensor([70, 5]))
    with pytest.raises(ToteError, match="100"):
        served.set_ids(0, torch.tensor([100, 5]))
    other = loaded(QuantizedTables(shapes, pooling="none", device="meta"), served, assign=True)
    batch = torch.tensor([5, 0, 70], device=device), torch.tensor([0, 3], device=device)
    for module in (served, other):
        assert module(*batch).tolist() == [[3, 4], [0, 0], [1, 2]]


@needs_torchscript
def test_quantized_tables_in_torchscript(device):
    served, file = make(device).quantize("int4"), io.BytesIO()
    torch.jit.save(torch.jit.script(served), file)
    file.seek(0)
    batch = draw(device, 1, size=9)[:2]
    for form in (torch.jit.load(file), torch.jit.trace(served, draw(device)[:2])):
        assert_same(form(*batch), served(*batch))
    assert served(*batch).shape == (9, WIDTH)


@pytest.mark.managed
def test_a_checkpoint_for_the_c_api(device, tmp_path):
    module = make(device, MIXED)
    module.save(tmp_path / "model.safetensors")
    data = (tmp_path / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    start, stop = json.loads(data[8:end])["users"]["data_offsets"]
    saved = torch.frombuffer(bytearray(data[end + start : end + stop]), dtype=torch.float16)
    assert_same(saved, module.weight("users").flatten())


def test_the_manuals_samples_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/pytorch.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["fused"].state_dict()["updates"] == names["tables"].state_dict()["updates"] == 1
    assert (tmp_path / "served.safetensors").exists()


def test_the_state_of_another_optimizer_is_refused(device):
    module, state = make(device, optimizer="adagrad"), make(device, optimizer="lars").state_dict()
    with pytest.raises(RuntimeError, match="state of lars, but the module's optimizer is adagrad"):
        module.load_state_dict(state)
    module.load_state_dict({k: x for k, x in state.items() if "state" not in k}, strict=False)


def test_rows_of_another_type_with_as_many_bytes_are_refused(device):
    source = make(device, [Table(3, 8)])
    with pytest.raises(RuntimeError, match="in int4, but the module in fp8"):
        source.quantize("fp8").load_state_dict(source.quantize("int4").state_dict(), strict=False)


@pytest.mark.parametrize("optimizer", ["sgd", None])
def test_a_weight_that_16_bits_cannot_hold_is_refused(device, optimizer):
    module = make(device, [Table(2, 2, torch.float16)], optimizer)
    before = snapshot(module)
    with pytest.raises(RuntimeError, match=r"0\.weight holds -1e\+06"):
        module.load_state_dict(before | {"0.weight": torch.tensor([[1, -1e6], [0, 0]])})
    assert_same(snapshot(module), before)


def test_what_was_frozen_or_scaled_stays_so_after_a_resume(device):
    saved, resumed = make(device), make(device)
    saved.frozen[0], saved.lr_factors[1] = True, 0.5
    resumed.frozen[2] = True
    resumed.load_state_dict(through_a_file(saved.state_dict()))
    assert resumed.frozen.tolist() == [True, False, True]
    assert resumed.lr_factors.tolist() == [1, 0.5, 1]


def test_a_distributed_checkpoint_may_lack_the_extra_entries(tmp_path):
    saved, resumed = make("cpu", optimizer="adam"), make("cpu", optimizer="adam")
    train(saved, "cpu")
    released = {k: x for k, x in saved.state_dict().items() if not k.startswith("tote_")}
    checkpoint.save(released, checkpoint_id=tmp_path, no_dist=True)
    state = resumed.state_dict()
    checkpoint.load(state, checkpoint_id=tmp_path, no_dist=True)
    resumed.load_state_dict(state)
    assert_same(snapshot(resumed), snapshot(saved))


def test_weights_without_their_state_leave_the_count_of_updates_alone(device):
    source, module = make(device), make(device, optimizer="adam")
    train(source, device)
    module.load_state_dict(source.state_dict(), strict=False)
    assert_same(copies(module), copies(source))
    assert (source.updates.item(), module.updates.item()) == (1, 0)
