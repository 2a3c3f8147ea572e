"""Tests torch.compile and opcheck on the table modules and their operators."""

import copy

import pytest
import torch
from model_support import FORMS, assert_twins, batch, loss_of, twins
from table_support import assert_near, assert_same, draw, make, snapshot

import tote.torch
from tote import ToteError
from tote._native import lib
from tote.torch import EmbeddingTables, Optimizer, Table, optim
from tote.torch._memory import allocate
from tote.torch._plan import make_plan
from tote.torch._sparse_grad import is_sparse_grad
from tote.torch._step_tensor import make_settings

BACKENDS = ["inductor", pytest.param("aot_eager", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fused", [True, False])
def test_compiled_training_is_eager_training(device, backend, fused):
    """Covers a frozen table, two forwards in one graph, two live graphs and a changing rate."""

    def both(module, ids, offsets, weights, other_ids, other_offsets):
        return module(ids, offsets, weights), module(other_ids, other_offsets)

    results = []
    for function in (both, torch.compile(both, fullgraph=True, dynamic=True, backend=backend)):
        module = make(device, optimizer="rowwise_adagrad", fused=fused)
        module.frozen[1] = True
        before, optimizer, gradients = snapshot(module), Optimizer(module), []
        for step in range(3):
            (*first, gradient), (*second, _) = (
                draw(device, 2 * step + i, 6 + step) for i in (0, 1)
            )
            weights = torch.ones(len(first[0]), device=device, requires_grad=True)
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                calls = [function(module, *first, x, *second) for x in (weights, weights.detach())]
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = 0.1 * (step + 1)
            for outputs in calls:
                torch.autograd.backward(outputs, [gradient, 2 * gradient])
            optimizer.step()
            gradients.append(weights.grad)
        after = snapshot(module)
        assert after["updates"] == (6 if fused else 3)
        assert not torch.equal(after["0.weight"], before["0.weight"])
        assert_same(after["1.weight"], before["1.weight"])
        results.append((after, gradients))
    assert_near(*results)


@pytest.mark.parametrize("forwards", [1, 2])
def test_inductor_changes_the_tables_and_copies_none(device, forwards):
    shapes = [Table(100_000, 16)]
    module, plain = (make(device, shapes, optimizer="adagrad") for _ in range(2))
    ids, offsets, gradient = draw(device, shapes=shapes)

    def step(function):
        torch.autograd.backward(function(), [gradient] * forwards)

    compiled = torch.compile(
        lambda: [module(ids, offsets) for _ in range(forwards)], fullgraph=True
    )
    view = module.weight(0)
    step(compiled)
    with torch.profiler.profile(profile_memory=True) as profile:
        step(compiled)
    sizes = [max(e.cpu_memory_usage, e.device_memory_usage) for e in profile.events()]
    assert 0 < max(sizes) < view.nbytes // 10
    for _ in range(2):
        step(lambda: [plain(ids, offsets) for _ in range(forwards)])
    assert_same(view, plain.weight(0))
    assert_same(snapshot(module), snapshot(plain))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("form", [*FORMS, "fused"])
def test_a_compiled_model_trains_as_plain_pytorch_does(device, backend, form):
    """Covers accumulation, a batch size that changes, and clipping."""
    settings = {"lr": 0.1, "eps": 0.01}
    plain, ours = twins(
        form, device, **({"optimizer": "adagrad", **settings} if form == "fused" else {})
    )
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    for model, make_optimizer in (plain, torch.optim.Adagrad), (compiled, optim.Adagrad):
        optimizer = make_optimizer(model.parameters(), **settings)
        for step in range(4):
            optimizer.zero_grad()
            with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
                for seed in range(1 if form == "fused" else 2):
                    loss_of(model, 2 * step + seed, 20 + step + seed).backward()
            if form != "fused":
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    assert_twins(plain, ours)
    assert form == "fused" or all(is_sparse_grad(table.grad) for table in ours.tables())
    torch.autograd.grad(loss_of(compiled), ours.head.weight)
    assert_twins(plain, ours)


@pytest.mark.parametrize("form", FORMS)
def test_compiled_gradients_with_tied_weights_and_one_lookup_made_twice(device, form):
    def loss(model, *ids):
        twice = model.embed(*ids) + model.embed(*ids)
        return twice.sum() + (twice[:, :8] @ model.tables()[1].T).logsumexp(1).sum()

    plain, ours = twins(form, device)
    compiled = torch.compile(loss, fullgraph=True)
    expected = torch.autograd.grad(loss(plain, *batch(device)), plain.tables())
    assert_near(torch.autograd.grad(compiled(ours, *batch(device)), ours.tables()), expected)
    assert all(table.grad is None for table in ours.tables())
    ours.tables()[0].requires_grad_(False)
    copied = copy.deepcopy(ours)
    compiled(copied, *batch(device)).backward()
    assert_near(copied.tables()[1].grad, expected[1])
    assert copied.tables()[0].grad is ours.tables()[1].grad is None


def test_jagged_features_compile(device):
    tables = EmbeddingTables({"a": Table(9, 4, pooling="mean"), "b": Table(9, 2)}, device=device)
    compiled = torch.compile(tables, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in 5, 8:
        ids, offsets = (
            torch.arange(count, device=device),
            torch.tensor([0, 2, count], device=device),
        )
        inputs = {"a": (ids, offsets), "b": ids}
        assert_same(compiled(inputs), tables(inputs))
    with pytest.raises(ToteError, match="offsets"):
        compiled({"a": (ids, offsets.clamp(max=4)), "b": ids})
        tote.torch.synchronize(device)


@pytest.mark.parametrize("backend", BACKENDS)
def test_quantized_tables_compile_and_export(device, backend):
    served, batch = make(device).quantize("int8"), draw(device)[:2]
    assert_same(torch.compile(served, fullgraph=True, backend=backend)(*batch), served(*batch))
    assert_same(torch.export.export(served, batch).module()(*batch), served(*batch))


def samples(device):
    module, (ids, offsets, gradient) = make(device, optimizer="adam"), draw(device)
    shapes = [{"rows": t.rows, "width": t.width} for t in module.tables]
    plan = make_plan(shapes, optimizer=lib.TOTE_ADAM)
    tables, weights = allocate(plan, torch.device(device)), torch.rand(len(ids), device=device)
    batch = ids, offsets, weights, None, None
    step = make_settings(plan), module.lr_factors, module.frozen
    separate = [module.read(index).requires_grad_() for index in range(3)]
    trained = ids, offsets, weights.clone().requires_grad_(), None, None, torch.float32
    packed = make_plan(shapes, table_alignment=1)
    flat = torch.cat([module.read(index).flatten() for index in range(3)]).requires_grad_()
    return {
        "lookup": (plan, tables, ids, offsets, weights, [5, 5, 5], None, torch.float16),
        "update": (plan, tables, *batch, gradient, *step),
        "weight_gradient": (plan, tables, *batch, gradient, None, None),
        "dense_gradient": (plan, *batch, gradient),
        "prefetch": (plan, tables, ids, offsets, None),
        "flush": (plan, tables),
        "train": (plan, tables, *trained, module.anchor, *step, None, []),
        "dense_lookup": (module._plan, separate, *trained),
        "dense": (packed, flat, *trained, None),
    }


@pytest.mark.parametrize("name", samples("cpu"))
def test_opcheck(device, name):
    torch.library.opcheck(getattr(torch.ops.tote, name).default, samples(device)[name])
