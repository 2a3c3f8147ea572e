"""Tests EmbeddingTables and its optimizer."""

import copy
import threading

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
    reference,
    snapshot,
    train,
)
from torch.utils._python_dispatch import TorchDispatchMode

from tote import ToteError
from tote._native import lib, text, words
from tote.torch import (
    EmbeddingTables,
    Optimizer,
    Table,
    _batch_gradient,
    _fused,
    join_bags,
    synchronize,
)

both = pytest.mark.parametrize("fused", [True, False])


@both
@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_training_follows_torch_optim_under_a_scheduler(device, fused, pooling, name):
    settings = {"lr": 0.5} | ({"eps": 0.01} if name == "Adagrad" else {})
    module = make(device, optimizer=name.lower(), fused=fused, pooling=pooling, **settings)
    tables = copies(module)
    optimizers = Optimizer(module), getattr(torch.optim, name)(tables, **settings)
    schedulers = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in optimizers]
    for seed in range(3):
        ids, offsets, gradient = draw(device, seed)
        ours = torch.rand(len(ids), device=device, requires_grad=True)
        theirs = ours.detach().double().requires_grad_()
        outputs = (
            module(ids, offsets, ours),
            reference(tables, ids, offsets, theirs, pooling == "mean"),
        )
        assert_near(*outputs)
        for output, optimizer, scheduler in zip(outputs, optimizers, schedulers, strict=True):
            optimizer.zero_grad()
            output.backward(gradient)
            optimizer.step()
            scheduler.step()
        assert_near(ours.grad, theirs.grad)
        assert_near(copies(module), tables)


@both
def test_a_frozen_table_keeps_its_bits_and_two_forwards_both_arrive(device, fused):
    module = make(device, fused=fused, lr=1)
    module.frozen[1] = True
    module.lr_factors[2] = 0.25
    tables, batches = copies(module), [draw(device, seed) for seed in range(2)]
    sum((module(i, o) * g).sum() for i, o, g in batches).backward()
    sum((reference(tables, i, o) * g).sum() for i, o, g in batches).backward()
    Optimizer(module).step()
    assert_near(module.weight(0), tables[0] - tables[0].grad)
    assert_same(module.weight(1), tables[1].float())
    assert_near(module.weight(2), tables[2] - 0.25 * tables[2].grad)
    assert module.state_dict()["updates"] == 1


def test_the_optimizers_have_the_librarys_names_and_are_documented():
    for name, value in words("optimizer").items():
        assert name == text(lib.tote_optimizer_name(value))
        assert f'"{name}"' in EmbeddingTables.__doc__


def unaligned(tensor):
    raw = bytearray(1 + tensor.nbytes)
    moved = torch.frombuffer(raw, dtype=tensor.dtype, offset=1).view(tensor.shape)
    assert moved.data_ptr() % tensor.itemsize
    raw[1:] = bytes(tensor.view(torch.uint8).flatten().tolist())
    return moved


LAYOUTS = {
    "transposed": lambda x: x.t().contiguous().t(),
    "sliced": lambda x: torch.stack([x, x + 1], -1)[..., 0],
    "shifted": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
    "unaligned": lambda x: unaligned(x) if x.is_cpu else pytest.skip("only CPU tensors can be"),
    "int32": lambda x: x.int() if x.dtype == torch.int64 else x,
}


@both
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("argument", range(4))
def test_any_layout_gives_the_bits_of_a_contiguous_copy(device, fused, layout, argument):
    ids, offsets, gradient = draw(device)
    plain = [ids, offsets, torch.rand(len(ids), device=device), gradient]
    odd = [LAYOUTS[layout](x) if index == argument else x for index, x in enumerate(plain)]
    results = []
    for *batch, gradient in (plain, odd):
        module = make(device, fused=fused)
        output = module(*batch)
        output.backward(gradient)
        Optimizer(module).step()
        results.append((output, snapshot(module)))
    assert_same(*results)


def test_expanded_ids_and_gradients(device):
    ids = torch.tensor([2], device=device).expand(6)
    module = make(device, [Table(3, 2)], lr=1)
    before = module.read(0)
    module(ids, torch.tensor([0, 2, 6], device=device)).sum().backward()
    before[2] -= 6
    assert_same(module.weight(0), before)


def test_accumulated_batches_make_one_step(device):
    module = make(device, optimizer="adagrad", fused=False, lr=0.1, eps=0.01)
    tables, optimizer = copies(module), Optimizer(module)
    train(module, device, 9)
    optimizer.zero_grad()
    for seed in range(4):
        ids, offsets, gradient = draw(device, seed)
        module(ids, offsets).backward(gradient)
        reference(tables, ids, offsets).backward(gradient)
    assert_same(copies(module), tables)
    optimizer.step()
    optimizer.step()  # with nothing to apply
    torch.optim.Adagrad(tables, 0.1, eps=0.01).step()
    assert_near(copies(module), tables)
    assert module.state_dict()["updates"] == 1


def test_the_gradient_can_be_clipped(device):
    module = make(device, fused=False, lr=1)
    tables = copies(module)
    for seed in range(2):
        ids, offsets, gradient = draw(device, seed)
        module(ids, offsets).backward(gradient)
        reference(tables, ids, offsets).backward(gradient)
    rows, values = module.gradient()
    assert len(rows) == len(rows.unique())
    assert_near(values.norm(), torch.nn.utils.clip_grad_norm_(tables, 1))
    values /= values.norm()
    Optimizer(module).step()
    assert_near(copies(module), [table - table.grad for table in tables])


def test_grad_scaler_unscales_and_skips(device):
    module, plain = (make(device, optimizer="adam", fused=False) for _ in range(2))
    optimizer, scaler = Optimizer(module), torch.amp.GradScaler(device.type, init_scale=1024)
    ids, offsets, gradient = draw(device)
    spoiled = gradient.clone()
    spoiled[0, 0] = torch.inf
    plain(ids, offsets).backward(gradient)
    Optimizer(plain).step()
    for each in (spoiled, gradient, spoiled):
        scaler.scale((module(ids, offsets) * each).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_same(snapshot(module), snapshot(plain))
    assert scaler.get_scale() == 256


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fused": False, "max_gradient": 1}, "max_gradient"),
        (None, "unscale_"),
    ],
)
def test_grad_scaler_is_refused_where_it_would_be_wrong(device, options, message):
    module = make(device, **({"fused": False} if options is None else options))
    optimizer, scaler = Optimizer(module), torch.amp.GradScaler(device.type)
    scaler.scale(module(*draw(device)[:2]).sum()).backward()
    if options is None:
        scaler.unscale_(optimizer)
    with pytest.raises(ToteError, match=message):
        scaler.step(optimizer)


def test_autocast(device):
    module, head = make(device), torch.nn.Linear(WIDTH, 1, device=device)
    ids, offsets, _ = draw(device)
    tables, scorer = copies(module), torch.nn.Linear(1, 1, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        weights = scorer(ids[:, None].float()).flatten()
        output = module(ids, offsets, weights)
        head(output).sum().backward()
    assert (weights.dtype, output.dtype) == (torch.bfloat16, torch.float32)
    assert_near(output, reference(tables, ids, offsets, weights.double()))
    assert scorer.weight.grad != 0
    assert not torch.equal(module.weight(0), tables[0].float())


def test_the_optimizer_is_saved_and_copied_with_its_hold_on_the_tables(device):
    first, second = (make(device, optimizer="adam") for _ in range(2))
    optimizer, restored = Optimizer(first), Optimizer(torch.nn.Sequential(second))
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=10)
    assert optimizer.param_groups[0]["betas"] == (0.95, 0.999)
    restored.load_state_dict(optimizer.state_dict())
    third, copied = copy.deepcopy((second, restored))
    for module, each in ((first, optimizer), (second, restored), (third, copied)):
        train(module, device)
        each.param_groups[0]["lr"] = 0.3
        train(module, device, 1)
    direct = make(device, optimizer="adam", lr=0.02, betas=(0.95, 0.999))
    train(direct, device)
    direct.configure(lr=0.3)
    train(direct, device, 1)
    for module in (first, second, third):
        assert_same(snapshot(module), snapshot(direct))


def test_the_optimizer_holds_the_settings_that_the_tables_use(device):
    module, other = make(device, optimizer="adam"), make(device, optimizer="adam", weight_decay=1)
    optimizer, rate = Optimizer(module), torch.tensor(0.5)
    module.configure(lr=rate)
    rate.zero_()
    assert [optimizer.param_groups[0][name] for name in ("lr", "weight_decay")] == [0.5, 0]
    Optimizer(other).load_state_dict(optimizer.state_dict())
    modules = module, other, copy.deepcopy((module, optimizer))[0]
    direct = make(device, optimizer="adam", lr=0.5)
    for each in *modules, direct:
        train(each, device)
    assert_same([*map(snapshot, modules)], [snapshot(direct)] * 3)


def test_every_bit_of_a_seed_counts(device):
    def rounded(seed):
        shapes = [Table(table.rows, table.width, torch.float16) for table in SHAPES]
        module = make(device, shapes, stochastic_rounding=True, seed=seed)
        train(module, device)
        return tuple(module.read(2).flatten().tolist())

    assert len({*map(rounded, [2**64 - 1, 2**64 - 2, 2**63 - 1])}) == 3
    assert rounded(-1) == rounded(2**64 - 1)


def test_room_made_in_inference_mode_serves_training(device):
    with torch.inference_mode():
        module = make(device, fused=False)
        module.reserve(500)
    module.gradient()
    module.reserve(5000)
    assert module.gradient()[0].numel() == 0


def test_tables_made_in_inference_mode_can_be_set_and_can_skip_a_step(device):
    with torch.inference_mode():
        module = make(device)
    module.frozen[0], module.lr_factors[1] = True, 0.5
    (module(*draw(device)[:2]) * torch.inf).sum().backward()
    assert module.skipped_steps == 1


def test_a_list_of_batch_sizes_may_be_reused_before_the_backward(device):
    module, plain, (ids, offsets, _), sizes = make(device), make(device), draw(device), [5, 5, 5]
    output = module(ids, offsets, batch_sizes=sizes)
    sizes[:] = 4, 6, 5
    (output.sum() + plain(ids, offsets).sum()).backward()
    assert_same(snapshot(module), snapshot(plain))


def test_nothing_changes_without_a_gradient(device):
    module, (ids, offsets, _) = make(device, optimizer="adam"), draw(device)
    before = snapshot(module)
    with torch.inference_mode():
        assert_near(module(ids, offsets), reference(copies(module), ids, offsets))
    weights = torch.ones(len(ids), device=device, requires_grad=True)
    module.requires_grad_(False)(ids, offsets, weights).sum().backward()
    assert weights.grad.any()
    assert_same(snapshot(module), before)


@both
def test_divisors_stand_for_the_lengths(device, fused):
    module, (ids, offsets, gradient) = make(device, pooling="mean", fused=fused, lr=1), draw(device)
    tables, divisors = copies(module), torch.arange(1, len(offsets), device=device)
    expected = reference(tables, ids, offsets, 1 / divisors.repeat_interleave(offsets.diff()))
    assert_near(module.quantize(torch.float32)(ids, offsets, divisors=divisors), expected)
    output = module(ids, offsets, divisors=divisors)
    assert_near(output, expected)
    torch.autograd.backward([output, expected], [gradient, gradient])
    Optimizer(module).step()
    assert_near(copies(module), [table - table.grad for table in tables])


def test_output_shapes(device):
    ids, offsets = torch.tensor([1, 2, 3], device=device), torch.arange(4, device=device)
    shapes = [Table(5, 2), Table(5, 2)]
    module = make(device, shapes, feature_tables=[1, 1, 0], pooling="none")
    first, second = module.weight(0), module.weight(1)
    assert_same(module(ids, offsets), torch.stack([second[1], second[2], first[3]]))
    varied = make(device, shapes)(ids, offsets, batch_sizes=[1, 2])
    assert_same(varied, torch.cat([first[1], second[2], second[3]]))
    assert make(device)(ids[:0], offsets[:1]).shape == (0, WIDTH)
    assert make(device, [])(ids[:0], offsets[:1]).shape == (0, 0)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_are_replaced_with_their_weights(device, mode):
    bags = [torch.nn.EmbeddingBag(9, width, mode=mode, device=device) for width in (3, 8)]
    bags[1].requires_grad_(False)
    module = EmbeddingTables.from_bags([*bags, bags[0]], lr=0.1)
    ids = [torch.randint(9, (4, length), device=device) for length in (2, 1, 3)]
    theirs = torch.cat([bag(x) for bag, x in zip([*bags, bags[0]], ids, strict=True)], 1)
    ours = module(*join_bags(ids))
    assert_near(ours, theirs)
    (ours.square().sum() + theirs.square().sum()).backward()
    torch.optim.SGD(bags[0].parameters(), 0.1).step()
    for key, weight in torch.nn.ModuleList(bags).state_dict().items():
        assert_near(module.state_dict()[key], weight)
    starts = [torch.tensor([0, 2]), torch.tensor([0, 0])]
    assert join_bags([torch.arange(3), torch.arange(1)], starts)[1].tolist() == [0, 2, 3, 3, 4]


def test_bad_ids(device):
    ids, offsets = torch.tensor([1, 3], device=device), torch.tensor([0, 2], device=device)
    with pytest.raises(ToteError, match="3") as caught:
        make(device, [Table(3, 2)])(ids, offsets)
        synchronize(device)
    assert caught.value.status == "TOTE_INVALID_DATA"
    lenient, before = make(device, [Table(3, 2)], bad_ids="skip"), synchronize(device)
    assert_same(lenient(ids, offsets)[0], lenient.weight(0)[1])
    assert synchronize(device) == before + 1
    lenient(ids, offsets).sum().backward()
    with torch.inference_mode():
        assert synchronize(device) == before + 3


def test_synchronize_hears_from_every_stream_or_count_of_threads(device):
    module, threads = make(device, [Table(3, 2)], bad_ids="skip"), torch.get_num_threads()
    batch = torch.tensor([1, 3], device=device), torch.tensor([0, 2], device=device)
    before = synchronize(device)
    if device.type == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            module(*batch)
    else:
        torch.set_num_threads(threads + 1)
        module(*batch)
        torch.set_num_threads(threads)
    assert synchronize(device) == before + 1


def bags(**options):
    return EmbeddingTables.from_bags([torch.nn.EmbeddingBag(3, 2, **options)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: make(d, optimizer="adamax"), "optimizer is 'adamax'; use one of 'sgd'"),
        (lambda d: make(d, eta=0.9), "sgd has no such setting"),
        (lambda d: make(d, learning_rate=1), "'learning_rate'; use one of 'lr'"),
        (lambda d: make(d).configure(lr=-1), "learning_rate is -1"),
        (lambda d: make(d, optimizer="adam", betas=0.9), "betas is 0.9; pass two numbers"),
        (lambda d: make(d, lr=None), "lr is None; pass a number"),
        (lambda d: make(d, [Table(1e3, 4)]), "no integer"),
        (lambda d: make(d, [Table(-1, 4)]), "rows is -1"),
        (lambda d: make(d, [Table(2**70, 4)]), "out of range"),
        (lambda d: make(d, [Table(3, 4, "int4")]), "use QuantizedTables"),
        (lambda d: make(d, [Table(3, 4, name="a")] * 2), "two tables are named 'a'"),
        (lambda d: make(d, cache={"bytes": 4096}), "no table is TOTE_PLACE_CACHED"),
        (lambda d: make(d, [Table(3, 4, placement="file")]), "file is None"),
        (lambda d: make(d, file="unused"), "no table placed in a file"),
        (lambda d: make(d).reserve(5), "fused=False"),
        (lambda d: make(d)(draw(d)[0].double(), draw(d)[1]), "ids is torch.float64"),
        (lambda d: make(d)(*draw(d)[:2], batch_sizes=[5, -50, 5]), "batch_sizes.* is -50"),
        (lambda d: make(d)(draw(d)[0], draw(d)[1][:-1]), "offsets"),
        (lambda d: make("meta")(*draw(d)[:2]), "meta"),
        (lambda d: make(d).write(0, torch.ones(4, 3, device=d)), r"shape \[rows, 4\]"),
        (lambda d: Optimizer(torch.nn.ReLU()), "no EmbeddingTables"),
        (lambda d: Optimizer(make(d).parameters()), "pass a module"),
        (lambda d: join_bags([]), "0 features"),
        (lambda d: bags(mode="max"), "'max'"),
        (lambda d: bags(max_norm=2), "max_norm is 2"),
    ],
)
def test_refusals(device, call, message):
    with pytest.raises(ToteError, match=message):
        call(device)


@both
def test_a_replicated_model_can_hold_the_tables(device, fused, tmp_path, monkeypatch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables, self.head = make(device, fused=fused), torch.nn.Linear(WIDTH, 1)

        def forward(self, ids, offsets):
            return self.head(self.tables(ids, offsets))

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = (tmp_path / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(Model().to(device))
        for seed in range(3):
            model(*draw(device, seed)[:2]).sum().backward()
            Optimizer(model).step()
    finally:
        torch.distributed.destroy_process_group()
    assert model.module.tables.state_dict()["updates"] == 3


def test_threads_share_a_module(device):
    module, results = make(device).requires_grad_(False), {}

    def look_up(seed):
        results[seed] = [module(*draw(device, seed)[:2]) for _ in range(20)]

    threads = [threading.Thread(target=look_up, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed in range(4):
        assert_same(results[seed], [module(*draw(device, seed)[:2])] * 20)


def test_a_step_spares_the_anchors_gradient_while_another_thread_may_add_to_it():
    module, ids, offsets = make("cpu", [Table(3, 2)], lr=1), torch.tensor([0]), torch.arange(2)
    before, has_paused, may_go_on = (
        module.weight(0)[0].clone(),
        threading.Event(),
        threading.Event(),
    )
    other = threading.Thread(target=lambda: module(ids, offsets).sum().backward())

    def pause(_):
        if threading.current_thread() is other:
            has_paused.set()
            may_go_on.wait(60)

    module.anchor.register_hook(pause)
    other.start()
    has_paused.wait(60)
    module(ids, offsets).sum().backward()
    was_spared = module.anchor.grad is not None
    may_go_on.set()
    other.join()
    assert was_spared and module.anchor.grad is None
    assert_near(module.weight(0)[0], before - 2)


def test_threads_add_to_one_gradient(device):
    module = make(device, [Table(20_000, 32)], fused=False)
    offsets = torch.arange(20_001, device=device)

    def add():
        for _ in range(3):
            module(offsets[:-1], offsets).sum().backward()

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(module.gradient(), (offsets[:-1], torch.full((20_000, 32), 12.0)))


@both
def test_a_step_is_captured_in_a_graph(device, fused):
    if device.type != "cuda":
        pytest.skip("the CPU has no graphs")
    module, plain = (make(device, optimizer="adam", fused=fused) for _ in range(2))
    ids, offsets, gradient = draw(device)
    optimizers = {each: Optimizer(each) for each in (module, plain)}

    def step(each):
        each(ids, offsets).backward(gradient)
        optimizers[each].step()

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(module)
    with torch.cuda.graph(graph, stream=stream):
        step(module)
    graph.replay()
    step(plain), step(plain)
    for each in module, plain:
        each.configure(lr=0.5)
    graph.replay(), step(plain)
    assert_same(snapshot(module), snapshot(plain))
    ids[0] = 10**6
    graph.replay()
    with pytest.raises(ToteError, match="1000000"):
        synchronize(device)


def test_calls_follow_the_current_stream(device):
    if device.type != "cuda":
        pytest.skip("the CPU has no streams")
    module, (ids, offsets, _) = make(device, SHAPES), draw(device)
    expected, late = module(ids, offsets), torch.zeros_like(ids)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        module(ids, offsets)  # makes this stream's context
        torch.cuda._sleep(10**8)
        assert_same(module(late.copy_(ids), offsets), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_updates_add_up_in_16_bits_by_default(device, dtype):
    module = make(device, [Table(1, 256, dtype)], lr=1e-4)
    module.write(0, torch.ones(1, 256, device=device))
    batch = torch.tensor([0], device=device), torch.tensor([0, 1], device=device)
    for _ in range(1000):
        module(*batch).sum().backward()
    assert module.read(0).mean().item() == pytest.approx(0.9, abs=0.01)


def pretend_to_capture(monkeypatch):
    """Makes the next step act as it does in a capture, so that the CPU can test that too."""
    for module in _fused, _batch_gradient:
        monkeypatch.setattr(module, "is_capturing", lambda _: True)


def test_a_captured_step_reads_its_rate_from_the_device(device, monkeypatch):
    module, steps = make(device, lr=0.5), []
    pretend_to_capture(monkeypatch)
    apply = _fused.apply_gradient
    monkeypatch.setattr(_fused, "apply_gradient", lambda *x: steps.append(x) or apply(*x))
    train(module, device)
    module.configure(lr=0.25)
    rate = module._optimizer._rate
    assert any(each is rate for each in steps[0]) and rate.item() == 0.25
    rate.zero_()  # The step reads this, and not the settings.
    before = module.read(0)
    train(module, device)
    assert torch.equal(module.read(0), before)
    with pytest.raises(ToteError, match="weight_decay would become"):
        module.configure(weight_decay=0.1)


@pytest.mark.parametrize("lookups", [1, 2])
def test_skipped_steps_are_counted_through_a_long_run_and_a_copy(device, lookups):
    module, (ids, offsets, gradient) = make(device), draw(device)
    for step in range(200):
        output = sum(module(ids, offsets) for _ in range(lookups))
        output.backward(gradient * (torch.nan if step % 3 == 0 else 1))
        assert module.skipped_steps == step // 3 + 1
        if step == 150:
            module = copy.deepcopy(module).cpu().to(device)
    assert module.updates == 200 - module.skipped_steps


def test_a_skipped_step_is_counted_at_each_replay(device):
    if device.type != "cuda":
        pytest.skip("the CPU has no graphs")
    module, (ids, offsets, gradient) = make(device), draw(device)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    gradient.fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        module(ids, offsets).backward(gradient)
    with torch.cuda.graph(graph, stream=stream):
        module(ids, offsets).backward(gradient)
    graph.replay(), graph.replay()
    assert module.skipped_steps == 3


def test_a_captured_step_counts_a_skip_once(device, monkeypatch):
    module, (ids, offsets, gradient) = make(device), draw(device)
    pretend_to_capture(monkeypatch)
    for factor in torch.nan, 1, torch.inf:
        module(ids, offsets).backward(gradient * factor)
    assert module.skipped_steps == 2


def test_a_fused_step_runs_no_operator_of_pytorchs_that_needs_a_kernel(device):
    module, (ids, offsets, gradient), seen = make(device), draw(device), set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func.name())
            return func(*args, **(kwargs or {}))

    with Recorder():
        module(ids, offsets).backward(gradient)
    assert seen == {"tote::lookup", "tote::apply_gradient", "aten::detach"}


def test_the_anchors_gradient_is_zero_whatever_became_of_the_last_one(device):
    module, (ids, offsets, gradient) = make(device), draw(device)
    for _ in range(2):
        (found,) = torch.autograd.grad(module(ids, offsets), module.anchor, gradient)
        assert found == 0
        found.fill_(torch.nan)


def test_the_gradient_that_a_graph_uses_is_not_freed(device, monkeypatch):
    module = make(device, fused=False)
    with monkeypatch.context() as patch:
        pretend_to_capture(patch)
        train(module, device)
    ids, offsets, gradient = draw(device, size=50)
    with pytest.raises(ToteError, match=r"captured graph.*reserve\(\)"):
        module(ids, offsets).backward(gradient)
