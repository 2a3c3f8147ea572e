"""Tests keyed tables and growth. test_keyed_histories.py tests their interplay at random."""

import copy
import io
import multiprocessing
import pickle
import threading

import pytest
import torch
from table_support import assert_near, assert_same
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.utils.checkpoint import checkpoint

import tote.torch
from tote import ToteError
from tote.torch import EmbeddingTables, Feature, Optimizer, QuantizedTables, Table, optim

BIG = 2**62
FUSED = {"optimizer": "adam", "lr": 0.1}
BOTH = pytest.mark.parametrize("settings", [{}, FUSED], ids=["parameters", "fused"])


def one(device, rows=4, settings=None, **options):
    return EmbeddingTables(
        {"a": Table(rows, 2, keyed=True, **options)}, device=device, **settings or {}
    )


def read(tables, *ids):
    return tables({"a": torch.tensor(ids, device=tables.weight(0).device)})["a"]


def ids_of(tables, table=0):
    return tables.stored_ids(table).tolist()


def optimizer_for(tables):
    return Optimizer(tables) if tables.fused else optim.Adam(tables.parameters(), lr=0.1)


def fit(tables, optimizer, *batches):
    for ids in batches:
        read(tables, *ids).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def mixed(device, keyed, settings):
    """Makes tables with every kind of pooling, of which two are keyed or else ordinary."""
    torch.manual_seed(0)
    padding = BIG if keyed else 19
    shapes = {
        "a": Table(20, 4, keyed=keyed, padding_idx=padding),
        "plain": Table(9, 2),
        "b": Table(20, 8, keyed=keyed),
    }
    features = {"sum": "a", "plain": "plain", "rows": Feature("b", pooling="none")}
    features["mean"] = Feature("a", pooling="mean")
    return EmbeddingTables(shapes, features=features, device=device, **settings)


def mixed_batch(device, seed):
    torch.manual_seed(seed)
    ids = {name: torch.randint(-1, 9, (5, 3)) for name in ("sum", "plain", "rows", "mean")}
    ids["mean"][0, 0] = 19
    hashed = {k: x if k == "plain" else x.where(x < 0, x * 2**40 + 7) for k, x in ids.items()}
    hashed["mean"][0, 0] = BIG
    return ({name: x.to(device) for name, x in each.items()} for each in (ids, hashed))


def loss_of(output):
    return sum((x - 1).square().sum() for x in output.values())


@BOTH
@pytest.mark.parametrize("backend", [None, "inductor"])
def test_keyed_tables_train_as_ordinary_ones_do(device, settings, backend):
    torch.compiler.reset()
    plain, keyed, first = (mixed(device, x, settings) for x in (False, True, True))
    every = torch.arange(9, device=device) * 2**40 + 7
    first({"sum": every, "rows": every})
    for name in "a", "b":
        plain.write(name, first.read(name, rows=first.find_rows(name, every)))
    run = torch.compile(keyed, fullgraph=True, backend=backend) if backend else keyed
    optimizers = optimizer_for(plain), optimizer_for(keyed)
    for seed in range(3):
        outputs, factors = [], [torch.ones(5, 3, device=device, requires_grad=True) for _ in "ab"]
        for each in zip((plain, run), mixed_batch(device, seed), factors, optimizers, strict=True):
            module, ids, factor, optimizer = each
            outputs.append(module(ids, weights={"sum": factor}))
            optimizer.zero_grad()
            loss_of(outputs[-1]).backward()
            optimizer.step()
        assert_near(list(outputs[1].values()), list(outputs[0].values()))
        assert_near(factors[1].grad, factors[0].grad)
    assert BIG not in ids_of(keyed, "a")
    unknown = {"mean": torch.tensor([[7, 12345, BIG]], device=device)}
    assert_near(keyed.eval()(unknown)["mean"], plain.read("a")[:1])


@BOTH
def test_only_training_admits(device, settings):
    tables = one(device, settings=settings)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not read(tables, 5).any()
    assert not read(tables.eval(), 5).any()
    assert not read(tables.train().requires_grad_(False), 5).any()
    assert ids_of(tables) == [-1] * 4
    assert read(tables.requires_grad_(), 5).all()


@BOTH
def test_a_frozen_table_admits_nothing_beside_one_that_trains(device, settings):
    tables = EmbeddingTables([Table(3, 2, keyed=True)] * 2, device=device, **settings)
    ids, offsets = (
        torch.tensor([[5, 6, 7, 8], [5, 9, 7, 10]], device=device),
        torch.arange(5).to(device),
    )
    before = tables(ids[0], offsets)
    if settings:
        tables.frozen[0] = True
    else:
        tables.weight(0).requires_grad_(False)
    after = tables(ids[1], offsets)
    assert (ids_of(tables, 0), ids_of(tables, 1)) == ([5, 6, -1], [7, 8, 10])
    assert_same(after[0], before[0])


def test_a_lookup_in_eval_mode_has_a_gradient(device):
    tables = one(device)
    read(tables, 5, 6)
    read(tables.eval(), 6, 7).sum().backward()
    assert tables.weight(0).grad[:, 0].tolist() == [0, 1, 0, 0]


@BOTH
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_admits_once(device, settings, reentrant):
    tables, twin = (one(device, settings=settings, admit_after=2) for _ in range(2))
    optimizers, scale = (
        (optimizer_for(tables), optimizer_for(twin)),
        torch.ones((), requires_grad=True),
    )

    def block(module, x):
        return (read(module, 5, 6, 6) * x).square().sum()

    with torch.no_grad():
        checkpoint(block, tables, scale, use_reentrant=reentrant)
    assert ids_of(tables) == [-1] * 4
    losses = checkpoint(block, tables, scale, use_reentrant=reentrant), block(twin, scale)
    for loss, optimizer in zip(losses, optimizers, strict=True):
        loss.backward()
        optimizer.step()
    assert ids_of(tables) == [6, -1, -1, -1]
    assert_same([losses[0], tables.weight(0)], [losses[1], twin.weight(0)])


@pytest.mark.parametrize("kind", [optim.RowwiseAdagrad, optim.AdamW, optim.PartialRowwiseAdam])
@pytest.mark.parametrize("split", [False, True])
def test_a_new_id_inherits_no_state(device, kind, split):
    shapes = {name: Table(1, 2, keyed=True, evict="lru", hold=1) for name in "ab"}
    tables = EmbeddingTables(shapes, device=device)
    optimizers = [kind([tables.weight(0)]), optim.SGD([tables.weight(1)], momentum=0.9)]
    optimizers = optimizers if split else [kind(tables.parameters())]

    def states():
        return [
            x for o in optimizers for s in o.state.values() for k, x in s.items() if k != "step"
        ]

    loss_of(tables(dict.fromkeys("ab", torch.tensor([5], device=device)))).backward()
    for optimizer in optimizers:
        optimizer.step()
    assert all(state.all() for state in states())
    tables(dict.fromkeys("ab", torch.tensor([6], device=device)))
    assert not any(x.any() for x in (*states(), tables.weight(0).grad, tables.weight(1).grad))


@BOTH
def test_loading_other_ids_resets_their_state(device, settings):
    tables, other = one(device, settings=settings), one(device)
    optimizer = optimizer_for(tables)
    fit(tables, optimizer, (5, 6))
    read(other, 5, 7)
    tables.load_state_dict(other.state_dict(), strict=False)
    state = tables.state(0)[0] if settings else optimizer.state[tables.weight(0)]["exp_avg"]
    assert state.any(1).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("kind", "options"), [(torch.optim.Adam, {}), (torch.optim.SGD, {"momentum": 0.9})]
)
def test_an_optimizer_that_cannot_be_reset_is_refused(device, kind, options):
    tables = copy.deepcopy(one(device))
    before = read(tables, 5)
    with pytest.raises(ToteError, match=f"'a' is keyed, and {kind.__name__} would"):
        fit(tables, kind(tables.parameters(), **options), (5,))
    assert_same(read(tables, 5), before)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "sgd"}])
def test_a_late_compiled_backward_spares_the_next_id(device, settings):
    torch.compiler.reset()
    tables = one(device, 2, settings, evict="lru")
    optimizer = Optimizer(tables) if settings else optim.SGD(tables.parameters(), lr=0.01)
    run = torch.compile(tables, fullgraph=True, backend="aot_eager")
    late = run({"a": torch.tensor([5, 6], device=device)})["a"]
    fit(tables, optimizer, (6,), (6,), (6, 7))
    before = read(tables, 6, 7).detach()
    late.sum().backward()
    optimizer.step()
    assert_near(read(tables, 6, 7), before - torch.tensor([[0.01], [0]], device=device))


def test_no_grad_within_a_compiled_step_admits_nothing(device):
    torch.compiler.reset()
    tables = one(device)

    def step(ids):
        with torch.no_grad():
            target = tables({"a": ids + 1})["a"]
        return (tables({"a": ids})["a"] - target).sum()

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    compiled(torch.tensor([5], device=device)).backward()
    assert ids_of(tables) == [5, -1, -1, -1]


@pytest.mark.parametrize("keyed", [False, True])
def test_parameters_that_have_grown_refuse_an_earlier_lookups_gradient(device, keyed):
    tables = EmbeddingTables({"a": Table(1, 2, keyed=keyed)}, device=device)
    loss = read(tables, 0).sum()
    tables.grow_to({"a": 3})
    with pytest.raises(ToteError, match="have grown since this lookup"):
        loss.backward()


@pytest.mark.parametrize("keyed", [False, True])
def test_an_optimizers_state_grows_on_resuming(device, keyed, tmp_path):
    tables = EmbeddingTables({"a": Table(3, 2, keyed=keyed)}, device=device)
    optimizer = optimizer_for(tables)
    fit(tables, optimizer, (0, 1), (1, 2))
    tables.save(tmp_path / "small")
    resumed = tote.torch.load(tmp_path / "small", rows={"a": 9}, device=device)
    again = optimizer_for(resumed)
    again.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    fit(tables, optimizer, (0, 2))
    fit(resumed, again, (0, 2, 8))
    assert_same(read(resumed, 0, 1, 2), read(tables, 0, 1, 2))


@BOTH
def test_weight_averaging_is_refused_unless_the_table_is_frozen(device, settings):
    model = torch.nn.Sequential(one(device, settings=settings))
    with pytest.raises(ToteError, match="'a' is keyed, so an average"):
        torch.optim.swa_utils.AveragedModel(model)
    torch.optim.swa_utils.AveragedModel(model.requires_grad_(False))


def test_two_keyed_tables_cannot_share_a_weight(device):
    tables, other = one(device), one(device)
    own, other.a.weight = other.a.weight, tables.a.weight
    try:
        with pytest.raises(ToteError, match="shares its weight"):
            fit(tables, optimizer_for(tables), (5,))
    finally:
        other.a.weight = own


def test_a_full_table_is_an_error_that_growth_mends(device):
    tables = one(device, 2)
    first = read(tables, 5, 6)
    with pytest.raises(ToteError) as error:
        read(tables, 7)
        tote.torch.synchronize(device)
    assert error.value.status == "TOTE_TOO_SMALL"
    tables.grow_to({"a": 3})
    assert_same(read(tables, 7, 5, 6)[1:], first)
    counts = {"admitted": 3, "evicted": 0, "erased": 0, "refused": 0}
    assert tables.key_info("a") == {"capacity": 3, "size": 3, **counts}


@BOTH
@pytest.mark.parametrize("keyed", [False, True])
def test_growth_keeps_rows_state_and_gradients(device, settings, keyed, tmp_path):
    tables = EmbeddingTables(
        {"b": Table(2, 2), "a": Table(3, 2, keyed=keyed)}, device=device, **settings
    )
    twin = copy.deepcopy(tables)
    for each in tables, twin:
        optimizer = optimizer_for(each)
        fit(each, optimizer, (0, 1))
        loss = read(each, 1, 2).sum()
        loss.backward()
        if each is tables:
            each.grow_to({"a": 50, "b": 4})
        fit(each, optimizer, (0, 2))
    assert_near(tables.weight("a")[:3], twin.weight("a"))
    assert keyed or tables.weight("a")[3:].all()
    twin.save(tmp_path / "small")
    resumed = tote.torch.load(tmp_path / "small", rows={"a": 50}, device=device)
    assert_same(read(resumed, 0, 1, 2), read(twin, 0, 1, 2))
    assert read(resumed, 49).all()


@BOTH
@pytest.mark.parametrize("way", ["state dict", "assign", "pickle", "deepcopy", "file", "mapped"])
def test_a_copy_goes_on_as_the_original_does(device, settings, way, tmp_path):
    if way == "mapped" and device.type != "cpu":
        pytest.skip("only the CPU maps files")
    options = {"evict": "lfu", "admit_after": 2, "seed": 2**63 + 1, "init_range": (0.25, 0.5)}
    tables = one(device, 6, settings, **options)
    batches = [(BIG + x % 9, BIG + x % 9, x % 7) for x in range(24)]
    fit(tables, Optimizer(tables) if settings else optim.SGD(tables.parameters()), *batches[:12])
    if way in ("state dict", "assign"):
        torch.save(tables.state_dict(), file := io.BytesIO())
        other = one("meta" if way == "assign" else device, 6, settings, **options)
        other.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=way == "assign")
    elif way in ("file", "mapped"):
        tables.save(tmp_path / "saved")
        other = tote.torch.load(tmp_path / "saved", mmap=way == "mapped", device=device)
    else:
        other = copy.deepcopy(tables) if way == "deepcopy" else pickle.loads(pickle.dumps(tables))
    assert other.tables == tables.tables
    for each in tables, other:
        fit(each, Optimizer(each) if settings else optim.SGD(each.parameters()), *batches[12:])
    assert (ids_of(other), other.key_info(0)) == (ids_of(tables), tables.key_info(0))
    assert_same(other.weight(0), tables.weight(0))


def test_a_state_dict_that_does_not_fit_changes_no_id(device):
    tables, larger = one(device), one(device, 5)
    read(tables, 5), read(larger, 6)
    with pytest.raises(RuntimeError, match="size mismatch"):
        tables.load_state_dict(larger.state_dict())
    with pytest.raises(RuntimeError, match=r"only one of a\.weight and a\.tote_keys"):
        tables.load_state_dict({"a.weight": torch.zeros(4, 2)}, strict=False)
    with pytest.raises(RuntimeError, match=r"a\.tote_keys is torch\.float16"):
        tables.load_state_dict({key: x.half() for key, x in one(device).state_dict().items()})
    with pytest.raises(RuntimeError, match=r"Unexpected.*a\.tote_keys"):
        EmbeddingTables({"a": Table(4, 2)}).load_state_dict(tables.state_dict())
    assert ids_of(tables) == [5, -1, -1, -1]
    assert_same(read(tables, 5), read(one(device), 5))


def written_in_place(tables, saved):
    """Loads as torch.distributed.checkpoint does, and as many hand-written loops do."""
    for key, tensor in tables.state_dict().items():
        tensor.copy_(saved.state_dict()[key])


@pytest.mark.parametrize("form", ["parameters", "fused", "quantized", "copied"])
def test_a_state_dict_can_be_written_in_place(device, form):
    saved, tables = (one(device, settings=FUSED if form == "fused" else {}) for _ in range(2))
    read(saved, 5, BIG), read(tables, 7)
    if form == "quantized":
        saved, tables = saved.quantize("int8"), tables.quantize("int8")
    written_in_place(tables, saved)
    tables = copy.deepcopy(tables) if form == "copied" else tables
    assert_same(read(tables.eval(), BIG, 7, 5), read(saved.eval(), BIG, 7, 5))


@pytest.mark.parametrize("kind", ["keyed", "training", "pruned", "fp8"])
@pytest.mark.parametrize("way", ["eager", "compiled", "exported"])
def test_every_lookup_sees_a_write_in_place(device, kind, way):
    def make(first):
        tables = EmbeddingTables([Table(4, 2, keyed=kind in ("keyed", "training"))], device=device)
        tables(ids[first::2].contiguous(), offsets[:3])
        tables.write(0, torch.full((2, 2), 100.0**first, device=device), rows=ids[first:][:2])
        forms = {"pruned": {"dtype": "int8", "keep": 0.5}, "fp8": {"dtype": "fp8"}}
        return tables.quantize(**forms[kind]) if kind in forms else tables.train(kind == "training")

    torch.compiler.reset()
    ids, offsets = torch.arange(4, device=device), torch.arange(5, device=device)
    saved, tables = make(0), make(1)
    run = torch.compile(tables, fullgraph=True, backend="eager") if way == "compiled" else tables
    with torch.no_grad():
        run = torch.export.export(tables, (ids, offsets)).module() if way == "exported" else run
        assert not run(ids, offsets).equal(saved(ids, offsets))
        written_in_place(tables, saved)
        for _ in range(2):
            assert_same(run(ids, offsets), saved(ids, offsets))


def test_a_module_that_was_exported_still_trains_and_saves(device, tmp_path):
    tables = one(device, settings=FUSED)
    before = read(tables, 5).detach()
    with torch.no_grad():
        torch.export.export(tables, ({"a": torch.tensor([5], device=device)},))
    read(tables, 5).sum().backward()
    tables.save(tmp_path / "tables")
    assert_near(read(tote.torch.load(tmp_path / "tables", device=device), 5), before - 0.1)


def test_a_damaged_write_in_place_is_refused_until_it_is_mended(device):
    saved, tables = one(device), one(device)
    read(saved, 5, BIG)
    for mend in written_in_place, lambda *_: tables.load_state_dict(saved.state_dict()):
        tables.state_dict()["a.tote_keys"].fill_(7)
        with pytest.raises(ToteError):
            read(tables, 5)
        mend(tables, saved)
        assert_same(read(tables, BIG, 5), read(saved, BIG, 5))


@BOTH
def test_a_state_dict_with_damaged_ids_changes_nothing(device, settings):
    saved, tables = (one(device, settings=settings) for _ in range(2))
    read(saved, 5, BIG)
    expected = read(tables, 7).detach()
    state = {key: value.clone() for key, value in saved.state_dict().items()}
    state["a.tote_keys"].fill_(7)
    with pytest.raises(RuntimeError, match=r"a\.tote_keys: "):
        tables.load_state_dict(state)
    assert_same(read(tables.eval(), 7), expected)


def test_a_load_that_is_cut_short_before_the_ids_leaves_its_file_marked(tmp_path, monkeypatch):
    def opened(mode):
        shapes = {"a": Table(8, 2, keyed=True, placement="file")}
        return EmbeddingTables(shapes, optimizer="sgd", file=tmp_path / "t", file_mode=mode)

    def stop(resets_own_state):
        raise KeyboardInterrupt

    with opened("create") as tables, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(tables, "_replacing_ids", stop)
        tables.load_state_dict({key: x.clone() for key, x in tables.state_dict().items()})
    with pytest.raises(ToteError, match="middle of changing"):
        opened("update")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_a_save_admits_ids():
    tables, is_saving, is_forked = one("cpu", settings=FUSED), threading.Event(), threading.Event()

    def save():
        with tables._between_steps():
            is_saving.set()
            is_forked.wait()

    saver = threading.Thread(target=save)
    saver.start()
    is_saving.wait()
    child = multiprocessing.get_context("fork").Process(target=read, args=(tables, 5))
    child.start()
    is_forked.set()
    saver.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_write_in_place_keeps_a_late_gradient_from_other_ids(device):
    saved, tables = (one(device, settings=FUSED) for _ in range(2))
    expected, late = read(saved, 5).detach(), read(tables, 7)
    written_in_place(tables, saved)
    late.sum().backward()
    assert_same(read(tables, 5), expected)


def test_a_copy_from_inference_mode_has_a_state_dict(device):
    tables = EmbeddingTables({"a": Table(4, 2, keyed=True), "b": Table(4, 2)}, device=device)
    expected = read(tables, 5).detach()
    served = tables.quantize(torch.float32, keep={"b": 0.5})
    with torch.inference_mode():
        tables, pruned = copy.deepcopy(tables), copy.deepcopy(served)
        tables.load_state_dict(tables.state_dict())
    pruned.load_state_dict(pruned.state_dict())
    for each in tables, pruned:
        assert_same(read(each.eval().requires_grad_(False), 5), expected)


def test_a_state_dict_outlives_a_move_to_shared_memory():
    tables = copy.deepcopy(one("cpu", 2_500_000))  # so large that malloc unmaps what is freed
    read(tables, 5)
    keys = tables.state_dict()["a.tote_keys"]
    expected = keys[:1000].clone()
    tables.share_memory()
    assert_same(keys[:1000], expected)


@BOTH
def test_distributed_checkpointing_loads_a_compiled_module(device, settings):
    saved, tables = one(device, settings=settings), one(device, settings=settings)
    fit(saved, optimizer_for(saved), (5, BIG))
    if settings:
        saved.lr_factors[0] = 0.5
    model, other = (torch.nn.Sequential(torch.compile(x, backend="eager")) for x in (tables, saved))
    assert not any(set_model_state_dict(model, get_model_state_dict(other)))
    assert_same(read(tables, BIG, 5), read(saved, BIG, 5))
    assert not settings or tables.lr_factors[0] == 0.5


def test_mapping_a_file_copies_no_dictionary(tmp_path):
    shapes = [Table(9, 16, keyed=True), Table(5, 16), Table(7, 3, keyed=True, admit_after=2)]
    EmbeddingTables(shapes, optimizer="adam").save(tmp_path / "tables")
    tables = tote.torch.load(tmp_path / "tables", mmap=True)
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if str(tmp_path) in line]
    assert any(int(start, 16) <= tables.remap.data_ptr() < int(end, 16) for start, end in spans)


def test_moving_converting_and_resetting(device):
    tables = one("meta").to_empty(device=device)
    tables.reset_parameters()
    rows = read(tables, 5, BIG).detach()
    assert_same(read(tables.half(), 5, BIG), rows.half())
    tables.configure(lr=0.5)
    assert_same(read(tables, 5, BIG), rows.half())
    tables.reset_parameters()
    assert ids_of(tables) == [-1] * 4


def test_serving_forms(device, tmp_path):
    tables = one(device)
    ids, offsets = torch.tensor([BIG, 7, 5], device=device), torch.arange(4, device=device)
    read(tables, 5, BIG)
    served = tables.quantize("int8")
    expected = served(ids, offsets)
    torch.testing.assert_close(expected, tables.eval()(ids, offsets), rtol=0, atol=0.01)
    served.save(tmp_path / "served")
    filled = one(device).quantize("int8")
    filled.load_state_dict(served.state_dict())
    loaded = tote.torch.load(tmp_path / "served", mmap=device.type == "cpu", device=device)
    for each in filled, loaded, torch.export.export(served, (ids, offsets)).module():
        assert_same(each(ids, offsets), expected)

    exported = torch.export.export(tables.train(), (ids, offsets)).module()
    with pytest.raises(ToteError, match="cannot be trained in an exported"):
        exported(ids, offsets).sum().backward()
    assert ids_of(tables) == [5, BIG, -1, -1]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: EmbeddingTables([Table(4, 2, evict="lru")]), "evict is 'lru', which needs keyed"),
        (lambda: one("cpu", evict="old"), "evict is 'old'; use one of"),
        (lambda: one("cpu", hold=0), "hold is 0"),
        (lambda: one("cpu", admit_after=256), "admit_after is 256"),
        (lambda: one("cpu", init_range=0.1), "init_range is 0.1"),
        (lambda: one("cpu", half_life=5), "half_life is 5, which needs evict"),
        (lambda: QuantizedTables([Table(4, 2, keyed=True, remap="hash")]), "cannot be pruned"),
        (lambda: one("cpu").quantize("int8", keep=0.5), "cannot be pruned"),
        (lambda: one("cpu").grow_to({"a": 3}), "no less than its 4"),
        (lambda: one("cpu").grow_to({"b": 9}), "a key of rows is 'b'"),
        (lambda: one("cpu").expire_ids(-1), "age is -1"),
        (lambda: one("cpu").find_rows("a", torch.ones(2)), "ids"),
        (lambda: read(one("cpu").share_memory(), 5), "shared memory"),
        (lambda: EmbeddingTables([Table(4, 2)]).key_info(0), "table 0 is not keyed"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ToteError, match=message):
        action()
