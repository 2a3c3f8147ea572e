"""Tests that checkpoints and conversions neither lose data nor give wrong numbers."""

import copy
import json
import struct

import pytest
import torch
from torch import nn

import tote.torch
from tote import ToteError
from tote.compat.converter import SplitEmbInferenceConverter
from tote.compat.enums import ComputeDevice, EmbeddingLocation, SparseType
from tote.compat.training import SplitTableBatchedEmbeddingBagsCodegen
from tote.torch import EmbeddingTables, QuantizedTables, Table


def holding(values, device="cpu"):
    module = EmbeddingTables({"t": Table(*values.shape)}, device=device)
    module.write("t", values.to(device))
    return module


def write_foreign(path, **tables):
    """Writes a safetensors file whose tables each hold one value."""
    header = {
        name: {"dtype": "F32", "shape": [1, 1], "data_offsets": [4 * index, 4 * index + 4]}
        for index, name in enumerate(tables)
    }
    text = json.dumps(header).encode().ljust(256)
    path.write_bytes(struct.pack(f"<Q256s{len(tables)}f", 256, text, *tables.values()))
    return path


def test_damage_neither_loads_nor_gets_a_fresh_checksum(tmp_path, device):
    path = tmp_path / "model"
    holding(torch.ones(4, 4)).save(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x40")
    mapped = tote.torch.load(path, mmap=True)
    assert mapped.read("t")[0, 0] == 1
    for call in (
        lambda: tote.torch.load(path, device=device),
        lambda: mapped.save(tmp_path / "again"),
        lambda: mapped.quantize("int8"),
    ):
        with pytest.raises(ToteError, match="model: it does not match its checksum"):
            call()


def test_tables_that_straddle_chunks_and_threads_come_back(tmp_path, device):
    sizes = {f"t{n}": Table(n % 7 * 3001, 3 + n % 4 * 5) for n in range(30)}
    saved = EmbeddingTables(sizes, device=device)
    saved.save(tmp_path / "model")
    loaded = tote.torch.load(tmp_path / "model", rows={"t0": 5, "t9": 9000}, device=device)
    mapped = tote.torch.load(tmp_path / "model", mmap=True)
    for name, table in sizes.items():
        assert loaded.weight(name)[: table.rows].equal(saved.weight(name))
        assert mapped.weight(name).equal(saved.weight(name).cpu())


def test_a_file_that_another_program_saved_again_loads(tmp_path):
    path = tmp_path / "model"
    module = EmbeddingTables({"b": Table(2, 4), "a": Table(2, 4)}, device="cpu")
    module.save(path)
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    # Only the tensors change places, so the header stays as like Tote's as it can.
    header = data[:start].replace(b"[0,32]", b"@").replace(b"[32,64]", b"[0,32]")
    path.write_bytes(header.replace(b"@", b"[32,64]", 1) + data[-32:] + data[-64:-32])
    assert torch.equal(tote.torch.load(path, device="cpu").read("a"), module.read("a"))


def test_a_resumed_module_keeps_what_was_frozen_or_slowed(tmp_path, device):
    module = EmbeddingTables([Table(1, 1)] * 2, optimizer="sgd", lr=1.0, device=device)
    module.frozen[0], module.lr_factors[1] = True, 0.25
    module.save(tmp_path / "model")
    resumed = tote.torch.load(tmp_path / "model", device=device)
    ids, offsets = torch.tensor([0, 0], device=device), torch.arange(3, device=device)
    resumed(ids, offsets).sum().backward()
    assert torch.equal(resumed.read(0), module.read(0))
    assert torch.equal(resumed.read(1), module.read(1) - 0.25)


def test_a_table_file_is_not_saved_over(tmp_path):
    path = tmp_path / "rows"
    module = EmbeddingTables([Table(4, 4, placement="file")], file=path, optimizer="sgd")
    with pytest.raises(ToteError, match="it is a table file"):
        module.save(path)


def test_a_nul_in_a_path_or_a_name_is_refused(tmp_path):
    module, with_nul = holding(torch.ones(1, 1)), f"{tmp_path}/a\0b"
    module.save(tmp_path / "a")
    for call in (
        lambda: module.save(with_nul),
        lambda: tote.torch.load(with_nul),
        lambda: tote.torch.load(tmp_path / "a", tables=["t\0u"]),
        lambda: EmbeddingTables({"t\0u": Table(1, 1)}),
        lambda: QuantizedTables([Table(1, 1, placement="file")], file=f"{tmp_path}/c\0d"),
    ):
        with pytest.raises(ToteError, match="no NUL"):
            call()


@pytest.mark.parametrize("scale", [7e-4, 1e4])
def test_fp8_fits_the_values(tmp_path, device, scale):
    values = torch.linspace(-scale, scale, 512).view(64, 8)
    served = holding(values, device).quantize("fp8")
    served.save(tmp_path / "served")
    for each in served, tote.torch.load(tmp_path / "served", mmap=True), copy.deepcopy(served):
        assert (each.read("t").cpu() - values).norm() < 0.03 * values.norm()
    with pytest.raises(ToteError, match="beyond the range"):
        served.write("t", 4 * values.to(device))
        served.read("t").cpu()


def test_a_given_exponent_bias_leaves_room_for_later_rows():
    served = holding(torch.ones(1, 4)).quantize("fp8", exponent_bias=7)
    served.write("t", torch.full((1, 4), 240.0))
    assert served.read("t").eq(240).all()


def test_fbgemms_converter_still_clamps_fp8():
    spec = 1, 4, EmbeddingLocation.HOST, ComputeDevice.CPU
    model = nn.Sequential(SplitTableBatchedEmbeddingBagsCodegen([spec]))
    model[0].split_embedding_weights()[0].fill_(1e4)
    SplitEmbInferenceConverter(SparseType.FP8, None).convert_model(model)
    assert model[0](torch.tensor([0]).int(), torch.tensor([0, 1]).int()).eq(240).all()


def test_a_state_dict_carries_the_exponent_bias(device):
    trained = holding(torch.linspace(-7e-4, 7e-4, 32).view(4, 8), device).quantize("fp8")
    ids, offsets = torch.arange(4, device=device), torch.arange(5, device=device)
    made = QuantizedTables({"t": Table(4, 8, "fp8")}, device=device)
    converted = holding(torch.ones(4, 8), device).quantize("fp8")
    for module in made, converted:
        module(ids, offsets)
        module.load_state_dict(trained.state_dict())
        assert torch.equal(module(ids, offsets), trained(ids, offsets))

    # The exported module reads what the state dict gave.
    exported = torch.export.export(made, (ids, offsets)).module()
    assert torch.equal(exported(ids, offsets), trained(ids, offsets))

    # Tote 0.1 converted with a bias of 7, under which this byte is 1, and saved no format.
    converted.load_state_dict({"t.weight": torch.full((4, 8), 0x38, dtype=torch.uint8)})
    assert converted(ids, offsets).eq(1).all()

    def quantized(scale):
        model = nn.Sequential(nn.Embedding.from_pretrained(torch.eye(4, device=device) * scale))
        return tote.torch.quantize_model(model, "fp8")

    fresh = quantized(1)
    fresh.load_state_dict(quantized(1024).state_dict())
    assert fresh(ids).max() == 1024


def test_values_too_small_for_int8_are_refused(device):
    values = torch.linspace(-1e-6, 1e-6, 64).view(8, 8).T.contiguous()
    with pytest.raises(ToteError, match=r"too small for int8.*use fp8"):
        holding(values, device).quantize("int8")
    values[2:] *= 1e6
    assert holding(values, device).quantize("int8").report["t"].relative_error < 0.01


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_pruning_keeps_the_larger_row(device, scale):
    values = torch.tensor([[1.0], [2.0]]) * scale
    served = holding(values, device).quantize(torch.float32, keep=0.5)
    assert torch.equal(served.read("t").cpu(), values[1:])


def test_foreign_features_are_named_or_ordered(tmp_path):
    path = write_foreign(tmp_path / "theirs", t2=2, t10=10)
    ids, offsets = torch.zeros(2, dtype=torch.int64), torch.arange(3)
    unordered = tote.torch.load(path)
    assert unordered({"t2": ids[:1]})["t2"].item() == 2
    unordered.save(tmp_path / "ours")
    for module in unordered, unordered.quantize("int8"), tote.torch.load(tmp_path / "ours"):
        with pytest.raises(ToteError, match=r"give load\(\) the order"):
            module(ids, offsets)
    for mmap in False, True:
        assert tote.torch.load(path, mmap, tables=["t2", "t10"])(ids, offsets).tolist() == [[2, 10]]
    lone = tote.torch.load(write_foreign(tmp_path / "lone", t=3))
    assert lone(ids[:1], offsets[:2]).item() == 3


def test_a_sharded_model_loads(tmp_path):
    write_foreign(tmp_path / "1", a=1)
    write_foreign(tmp_path / "2", b=2)
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": {"a": "1", "b": "2"}}))
    for mmap in False, True:
        module = tote.torch.load(tmp_path / "index.json", mmap)
        assert [module.read(name).item() for name in "ab"] == [1, 2]
