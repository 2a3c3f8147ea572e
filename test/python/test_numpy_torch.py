"""Tests that tote.numpy and tote.torch give the same bits, and open each other's files."""

import dataclasses
import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tote.numpy
import tote.torch
from tote._native import words

RANDOM = np.random.default_rng(0)


def make(package, **settings):
    half, bfloat = "float16", "bfloat16"
    if package is tote.torch:
        half, bfloat = torch.float16, torch.bfloat16
    shapes = {
        "plain": package.Table(20, 8, padding_idx=3),
        "half": package.Table(20, 4, half, pooling="mean"),
        "bfloat": package.Table(20, 16, bfloat),
        "keyed": package.Table(12, 8, keyed=True, evict="lru", when_full="skip", admit_after=2),
    }
    features = {name: name for name in shapes} | {"again": package.Feature("keyed", padding_idx=5)}
    return package.EmbeddingTables(shapes, features=features, **settings)


def draw():
    ids = {name: RANDOM.integers(20, size=(3, 2)) for name in ("plain", "half", "bfloat", "keyed")}
    return ids | {"again": (RANDOM.integers(20, size=5), np.array([0, 0, 4, 5]))}


def as_tensors(ids):
    convert = torch.from_numpy
    return {k: tuple(map(convert, x)) if type(x) is tuple else convert(x) for k, x in ids.items()}


def train_both(ours, theirs):
    ids = draw()
    (output, finish), expected = ours.begin_step(ids), theirs(as_tensors(ids))
    gradient = {name: RANDOM.standard_normal(x.shape, np.float32) for name, x in output.items()}
    for name, rows in expected.items():
        assert_array_equal(output[name], rows.detach())
    finish(gradient)
    torch.autograd.backward([*expected.values()], [*as_tensors(gradient).values()])


def assert_same_file(ours, theirs, folder):
    ours.save(folder / "ours", metadata={"day": "7"})
    theirs.save(folder / "theirs", metadata={"day": "7"})
    assert (folder / "ours").read_bytes() == (folder / "theirs").read_bytes()


def assert_same_output(ours, theirs):
    ids = draw()
    with torch.no_grad():
        for name, rows in theirs(as_tensors(ids)).items():
            assert_array_equal(ours(ids)[name], rows)


@pytest.mark.parametrize("optimizer", [*words("optimizer"), "adamw"])
def test_training_gives_the_same_file(optimizer, tmp_path):
    first = make(tote.numpy, optimizer=optimizer, lr=0.1, seed=-7)
    first.frozen[0], first.lr_factors[1] = optimizer == "adam", 0.3
    first.save(tmp_path / "start")
    ours = tote.numpy.load(tmp_path / "start", mmap=optimizer == "lamb")
    theirs = tote.torch.load(tmp_path / "start")
    for _ in range(6):
        train_both(ours, theirs)
    assert ours.key_info("keyed")["size"] > 5
    assert_same_file(ours, theirs, tmp_path)


def test_tables_without_an_optimizer_stay_parameters(tmp_path):
    make(tote.torch).save(tmp_path / "start")
    theirs, ours = (package.load(tmp_path / "start") for package in (tote.torch, tote.numpy))
    assert_same_file(ours, theirs, tmp_path)
    assert not tote.torch.load(tmp_path / "ours").fused


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int4", "int2", "fp8"])
def test_each_serves_the_others_quantized_file_and_deltas(dtype, mmap, tmp_path):
    # At a higher rate, two steps could take a weight beyond the range that FP8 was given.
    make(tote.torch, optimizer="adagrad", lr=0.005).save(tmp_path / "start")
    ours, theirs = (package.load(tmp_path / "start") for package in (tote.numpy, tote.torch))
    options = {"keep": {"half": 0.5}, "remap": "hash" if mmap else "array"}
    converted = ours.quantize(dtype, **options), theirs.quantize(dtype, **options)
    assert converted[0].report == converted[1].report
    assert_same_file(*converted, tmp_path)
    servers = tote.numpy.load(tmp_path / "theirs", mmap), tote.torch.load(tmp_path / "ours", mmap)
    for _ in range(2):
        train_both(ours, theirs)
        for trainer, server in zip((theirs, ours), servers, strict=True):
            trainer.save_delta(tmp_path / "delta")
            server.apply_delta(tmp_path / "delta")
        assert_same_output(*servers)
        assert_array_equal(servers[0].read("plain"), theirs.quantize(dtype).read("plain"))


def test_a_table_file_passes_between_them(tmp_path):
    def opened(package, mode):
        shapes = [package.Table(9, 4, placement="file"), package.Table(5, 2)]
        options = {"optimizer": "adam", "file": tmp_path / "tables", "file_mode": mode}
        return package.EmbeddingTables(shapes, **options)

    with opened(tote.numpy, "create") as ours:
        first = ours.read(0)
    with opened(tote.torch, "update") as theirs:
        assert_array_equal(theirs.read(0), first)
        theirs(torch.tensor([1, 2]), torch.arange(3)).sum().backward()
        expected = [theirs.read(0), *(state.clone() for state in theirs.state(1))]
    ours = opened(tote.numpy, "read")
    assert all(map(np.array_equal, [ours.weight(0), *ours.state(1)], expected))


def shared_functions():
    for name in tote.numpy.__all__:
        ours, theirs = getattr(tote.numpy, name), getattr(tote.torch, name)
        yield ours, theirs
        for key in (
            dir(ours) if inspect.isclass(ours) and not dataclasses.is_dataclass(ours) else ()
        ):
            if key[0] != "_" and inspect.isfunction(getattr(ours, key)) and key != "begin_step":
                yield getattr(ours, key), getattr(theirs, key)


def test_shared_names_take_the_same_arguments():
    pairs = list(shared_functions())
    assert len(pairs) > 30
    for ours, theirs in pairs:
        own, other = inspect.signature(ours).parameters, inspect.signature(theirs).parameters
        names = [name for name in own if name != "rng"]
        assert names == [name for name in other if name not in ("device", "fused", "cache")]
        for name in set(names) - {"dtype", "output_dtype"}:
            assert (own[name].kind, own[name].default) == (other[name].kind, other[name].default)
