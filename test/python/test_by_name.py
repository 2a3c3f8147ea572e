"""Tests tables and features by name, and opening checkpoints as modules."""

import gc
import json
import subprocess
from pathlib import Path

import pytest
import torch
from table_support import SHAPES, assert_near, assert_same, draw, make, snapshot, train
from torch.nn import functional

import tote
from tote import ToteError
from tote.torch import EmbeddingTables, Feature, Optimizer, QuantizedTables, Table, load

TABLES = {"user": Table(9, 4), "item": Table(7, 3, padding_idx=0, pooling="none")}
FEATURES = {
    "user": "user",
    "sequence": "item",
    "liked": Feature("item", pooling="mean"),
    "seen": Feature("item", pooling="sum", padding_idx=6),
}


def named(device, **options):
    torch.manual_seed(0)
    return EmbeddingTables(TABLES, features=FEATURES, device=device, **options)


def inputs(device):
    ids, offsets = (
        torch.tensor([6, 0, 2, 2, 5], device=device),
        torch.tensor([0, 3, 3, 5], device=device),
    )
    sequence = torch.arange(12, device=device).view(2, 3, 2) % 7
    return {"seen": (ids, offsets), "liked": sequence, "user": ids[:3].int(), "sequence": sequence}


def plain_outputs(user, item, given, weights=None):
    liked = functional.embedding_bag(given["liked"].view(6, 2), item, padding_idx=0)
    return {
        "user": functional.embedding(given["user"], user),
        "sequence": functional.embedding(given["sequence"], item, padding_idx=0),
        "liked": liked.view(2, 3, 3),
        "seen": functional.embedding_bag(
            given["seen"][0], item, given["seen"][1], mode="sum", per_sample_weights=weights,
            include_last_offset=True, padding_idx=6,
        ),
    }  # fmt: skip


@pytest.mark.parametrize("fused", [False, True])
def test_mixed_features_match_pytorch(device, fused):
    tables, given = named(device, **({"lr": 1} if fused else {})), inputs(device)
    assert not tables.weight("item")[0].any()
    copies = [tables.read(index).requires_grad_() for index in range(2)]
    weights = [torch.linspace(1, 2, 5, device=device).requires_grad_() for _ in range(2)]
    results = tables(given, weights={"seen": weights[0]}), plain_outputs(*copies, given, weights[1])
    assert_near(*results)
    for outputs in results:
        sum(output.add_(1).square().sum() for output in outputs.values()).backward()
    assert_near(weights[0].grad, weights[1].grad)
    for index, table in enumerate(copies):
        weight = tables.weight(index)
        assert_near(table - weight if fused else weight.grad, table.grad)
    assert not fused or tables.updates == 1


def test_nested_tensors_and_a_subset_of_the_features(device):
    tables, (ids, offsets) = named(device), inputs(device)["seen"]
    nested = torch.nested.nested_tensor_from_jagged(ids, offsets)
    outputs = tables({"sequence": nested, "seen": nested})
    assert list(outputs) == ["sequence", "seen"]
    assert_same(outputs["seen"], tables({"seen": (ids, offsets)})["seen"])
    assert_same(outputs["sequence"].values(), tables.weight("item")[ids])
    assert outputs["sequence"].offsets() is offsets
    outputs["sequence"].values().sum().backward()
    assert tables.user.weight.grad is None and tables.item.weight.grad.sum() == 12


def test_tables_of_one_width_without_pooling(device):
    tables = EmbeddingTables({"a": Table(5, 2), "b": Table(6, 2)}, pooling="none", device=device)
    ids = torch.tensor([[4, 1]], device=device)
    assert_same(
        tables({"b": ids + 1, "a": ids}), {"a": tables.a.weight[ids], "b": tables.b.weight[ids + 1]}
    )
    assert tables({"b": ids[:0]})["b"].shape == (0, 2, 2)


@pytest.mark.parametrize("options", [{}, {"optimizer": "adagrad"}])
def test_any_name_will_do(device, options):
    names = ["type", "training", "updates", "anchor", "a", "a.weight", "b.c", "tables"]
    first, second = (
        EmbeddingTables({name: Table(2, 2) for name in names}, device=device, **options)
        for _ in range(2)
    )
    second.eval().load_state_dict(first.state_dict())
    given = dict.fromkeys(names, torch.tensor([1], device=device))
    assert_same(second(given), {name: first.weight(name)[1:] for name in names})
    keys = {f"{name}.weight" for name in (names if options else ["type_", "a", "a.weight_", "b.c"])}
    assert keys <= first.state_dict().keys()


def test_ordinary_tables_move_and_load_as_parameters_do(device):
    tables, fused = EmbeddingTables(SHAPES, device="meta"), make(device)
    tables.to_empty(device=device).load_state_dict(fused.state_dict())
    ids, offsets, _ = draw(device)
    assert_same(tables(ids, offsets), fused(ids, offsets))
    assert tables.half()(ids, offsets).dtype == tables.weight(0).dtype == torch.float16
    assert_same(tables.quantize(torch.float16)(ids, offsets), tables(ids, offsets))


def test_configure_gives_ordinary_tables_fused_sgd(device):
    torch.manual_seed(1)
    late, direct = EmbeddingTables(SHAPES, device=device), make(device, lr=0.5)
    late.configure(lr=0.5)
    for module in late, direct:
        train(module, device)
    assert_same(snapshot(late), snapshot(direct))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t, x: t({"users": x}), r"\['users'\] are unknown; give some of \['user'"),
        (lambda t, x: t({}), "give some of"),
        (lambda t, x: t({"user": [1, 2]}), "feature 'user' is given a list"),
        (lambda t, x: t({"seen": (x, x[:2].cpu())}), "offsets of feature 'seen' go from 0 to 1"),
        (lambda t, x: t({"seen": (x[None], x)}), "pass one row of each"),
        (lambda t, x: t({"user": x}, weights={"user": x[:1]}), "1 weights for 3 ids"),
        (lambda t, x: t({"sequence": x}, weights={"sequence": x}), "pooled features"),
        (lambda t, x: t(x, x), "pass a dict"),
        (lambda t, x: t({"user": x}, x), "no other argument than weights"),
        (lambda t, x: t.state(0), "ordinary parameters"),
        (lambda t, x: Optimizer(t), "tote.torch.optim"),
        (lambda t, x: EmbeddingTables(TABLES, features={"a": "users"}), "is 'users'; use one of"),
        (lambda t, x: EmbeddingTables([Table(3, 2, padding_idx=3)]), "padding_id is 3"),
        (lambda t, x: EmbeddingTables([Table(3, 2, placement="managed")]), 'optimizer="sgd"'),
        (lambda t, x: t.quantize("int8", keep=2), "keep is 2"),
    ],
)
def test_refusals(device, call, message):
    with pytest.raises(ToteError, match=message):
        call(named(device), torch.arange(3, device=device))


def mapped_or_read(device, path, mmap, **options):
    if mmap and device.type != "cpu":
        pytest.skip("only the CPU maps files")
    return load(path, mmap, device=device, **options)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("dtype", [None, {"item": "int4"}, "fp8"])
def test_a_saved_module_loads_with_its_features(device, tmp_path, mmap, dtype):
    tables, path = named(device), tmp_path / "tables.safetensors"
    saved = tables.quantize(dtype, keep={"user": 0.5}, remap="hash") if dtype else tables
    saved.save(path)
    loaded = mapped_or_read(device, path, mmap)
    gc.collect()
    assert type(loaded) is type(saved)
    assert_same(loaded(inputs(device)), saved(inputs(device)))
    assert_same(loaded.state_dict(), saved.state_dict())
    loaded.write(0, torch.zeros(1, 4, device=device))
    assert_same(load(path).state_dict(), saved.state_dict())


@pytest.mark.parametrize("mmap", [False, True])
def test_a_fused_module_resumes_with_its_settings_and_state(device, tmp_path, mmap):
    module, path = make(device, optimizer="amsgrad", lr=0.3, pooling="mean"), tmp_path / "fused"
    train(module, device)
    module.save(path)
    resumed, faster = (mapped_or_read(device, path, mmap, **x) for x in ({}, {"lr": 0.6}))
    assert Optimizer(faster).param_groups[0]["lr"] == 0.6
    for each in module, resumed:
        train(each, device, 1)
    assert_same(snapshot(resumed), snapshot(module))
    with pytest.raises(ToteError, match="state of amsgrad"):
        mapped_or_read(device, path, mmap, optimizer="lamb")


@pytest.mark.parametrize("mmap", [False, True])
def test_the_commands_file_and_report_are_those_of_quantize(device, tmp_path, mmap):
    tables, paths = named(device), [tmp_path / name for name in ("in", "out")]
    tables.save(paths[0])
    flags = ["--type", "int4", "--type", "item=int8", "--keep", "user=0.5", "--row-alignment", "16"]
    command = [tote.library_dir().parent / "bin" / "tote", "quantize", *paths, *flags, "--json"]
    printed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    served = tables.quantize({"user": "int4", "item": "int8"}, keep={"user": 0.5})
    loaded = mapped_or_read(device, paths[1], mmap)
    assert isinstance(loaded, QuantizedTables)
    assert_same(loaded(inputs(device)), served(inputs(device)))
    for table in printed["tables"]:
        report = served.report[table["name"]]
        for field in "relative_error", "largest_error", "pruned_norm", "bytes_before":
            assert getattr(report, field) == pytest.approx(table[field], rel=1e-4)


def test_a_file_of_the_first_release_and_one_of_another_program(device, tmp_path):
    first = load(Path(__file__).parents[1] / "checkpoint" / "version-1.safetensors", device=device)
    assert "int2.ids" in first.state_dict()
    header = json.dumps({"emb.weight": {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]}})
    data = len(header).to_bytes(8, "little") + header.encode() + bytes([0, 0x3C, 0, 0x40])
    (tmp_path / "plain").write_bytes(data)
    for mmap in False, True:
        assert load(tmp_path / "plain", mmap).weight("emb.weight").tolist() == [[1, 2]]
    with pytest.raises(ToteError, match="missing"):
        load(tmp_path / "missing")
