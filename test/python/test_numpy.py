"""Tests tote.numpy by itself. Nothing here needs PyTorch; test_numpy_torch.py compares the two."""

import copy
import gc
import multiprocessing
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tote import ToteError

np = pytest.importorskip("numpy")

from numpy.testing import assert_allclose, assert_array_equal  # noqa: E402

from tote.numpy import EmbeddingTables, Feature, QuantizedTables, Table, load  # noqa: E402

IDS, OFFSETS = np.array([1, 2, 2, 0, 6, 3, 3]), np.array([0, 3, 4, 4, 7])


def make(**options):
    return EmbeddingTables({"a": Table(11, 4), "b": Table(7, 3)}, rng=0, **options)


def step(tables, ids, offsets=None):
    """Takes a step in which each element of the output has a gradient of 1."""
    output, finish = tables.begin_step(ids, offsets)
    is_named = isinstance(output, dict)
    finish({k: np.ones_like(x) for k, x in output.items()} if is_named else np.ones_like(output))


def test_it_imports_no_pytorch(tmp_path):
    code = """
import sys
import tote.numpy as tn
tables = tn.EmbeddingTables({"a": tn.Table(9, 2, keyed=True)}, lr=1)
tables.quantize("int8").save("base")
output, finish = tables.begin_step({"a": [70]})
finish(output)
tables.save_delta("delta")
served = tn.load("base", mmap=True)
served.apply_delta("delta")
print(served.stored_ids("a")[0], served({"a": [70]})["a"].shape, "torch" in sys.modules)
mapped = open("/proc/self/maps").read()
print("libtorch" in mapped or "libtote_torch" in mapped)
"""
    run = [sys.executable, "-c", code]
    printed = subprocess.run(run, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
    assert printed.stdout == "70 (1, 2) False\nFalse\n"


def test_a_flat_batch_is_pooled_and_trained():
    tables = make(lr=0.5)
    a, b = tables.read("a"), tables.read("b")
    expected = np.hstack([[a[1] + 2 * a[2], a[0]], [0 * b[0], b[6] + 2 * b[3]]])
    assert_allclose(tables(IDS, OFFSETS), expected, atol=1e-6)
    assert_allclose(tables(IDS, OFFSETS, np.full(7, 2.0)), 2 * expected, atol=1e-6)
    assert_allclose(
        tables(IDS, OFFSETS, batch_sizes=[2, 2])[:8], expected[:, :4].ravel(), atol=1e-6
    )
    step(tables, IDS, OFFSETS)
    np.subtract.at(a, IDS[:4], 0.5)
    np.subtract.at(b, IDS[4:], 0.5)
    assert_allclose(tables.weight("a"), a, atol=1e-6)
    assert_allclose(tables.weight("b"), b, atol=1e-6)


def test_features_by_name_have_their_own_forms():
    features = {"one": "a", "mean": Feature("b", pooling="mean"), "left out": "b"}
    tables = make(features=features | {"rows": Feature("a", pooling="none"), "jagged": "b"})
    a, b = tables.read("a"), tables.read("b")
    given = {"jagged": ([5, 6, 1], [0, 0, 3]), "rows": [[1], [2]], "mean": [[[0, 3]]], "one": 4}
    expected = {
        "one": a[4],
        "mean": [[(b[0] + b[3]) / 2]],
        "rows": a[[[1], [2]]],
        "jagged": [0 * b[0], b[5] - b[1]],
    }
    output = tables(given, weights={"jagged": [1, 0, -1]})
    assert list(output) == list(expected)
    for name, rows in expected.items():
        assert output[name].shape == np.shape(rows)
        assert_allclose(output[name], rows, atol=1e-6)
    with pytest.raises(ToteError, match="mixed with others"):
        tables(IDS, OFFSETS)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


FORMS = [np.ndarray.tolist, unaligned, lambda x: x.repeat(2)[::2], lambda x: x[::-1].copy()[::-1]]
TYPES = ["int8", "uint16", "int32", "uint32", "uint64", ">i8"]


@pytest.mark.parametrize("form", FORMS + [lambda x, to=to: x.astype(to) for to in TYPES])
def test_ids_may_come_in_any_form(form):
    tables = make()
    assert_array_equal(tables(form(IDS), form(OFFSETS)), tables(IDS, OFFSETS))
    assert_array_equal(tables({"a": form(IDS)})["a"], tables.read("a", rows=form(IDS)))


@pytest.mark.parametrize("form", [*FORMS, lambda x: x.astype("f2"), lambda x: x.astype(">f8")])
def test_floats_may_come_in_any_form(form):
    tables, weights = make(), np.arange(7, dtype=np.float32)
    assert_array_equal(tables(IDS, OFFSETS, form(weights)), tables(IDS, OFFSETS, weights))


def test_empty_batches_and_tables():
    assert_array_equal(make()([], [0, 0, 0]), np.zeros((1, 7)))
    assert make()({"b": []})["b"].shape == (0, 3)
    assert EmbeddingTables([Table(0, 3)]).weight(0).shape == (0, 3)


def test_a_hash_of_64_bits_is_an_id():
    tables, hashes = EmbeddingTables([Table(4, 2, keyed=True)], lr=1), np.uint64([2**63 + 5])
    step(tables, hashes, [0, 1])
    assert tables.stored_ids(0).view(np.uint64)[0] == hashes[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t([1.5], [0, 1, 1]), r"ids is \[1.5\], of type float64; pass integers"),
        (lambda t: t([True], [0, 1, 1]), "ids is .* of type bool"),
        (lambda t: t([2**70], [0, 1, 1]), "ids is .* up to 64 bits"),
        (lambda t: t(None, [0, 1, 1]), "ids is None"),
        (lambda t: t([1]), "offsets is None"),
        (lambda t: t([11], [0, 1, 1]), "11"),
        (lambda t: t([1], [0, 1]), "offsets"),
        (lambda t: t([1], [0, 1, 1], ["x"]), "weights is .* pass floats"),
        (lambda t: t([1], [0, 1, 1], batch_sizes=[2**62, 1]), "batch_sizes"),
        (lambda t: t({"a": [[1, 2], [3]]}), r"ids\['a'\] is \[\[1, 2\], \[3\]\]|of type object"),
        (lambda t: t({"a": [np.arange(2)] * 2}), "a list of two arrays"),
        (lambda t: t({"a": (1, 2)}), "is a tuple with the shapes"),
        (lambda t: t({"a": ([1, 2], [0, 1])}), r"are \[0 1\]; start them"),
        (lambda t: t({"a": ([1], [0, 2, 1]), "b": [1, 2]}), "offsets"),
        (lambda t: t({"c": [1]}), r"\['c'\].* unknown"),
        (lambda t: t({"a": [1]}, [0, 1]), "no other argument"),
        (lambda t: t({"a": [1]}, weights={"b": [1]}), r"weights holds \['b'\]"),
        (lambda t: t({"a": [1], "b": [1]}, weights={"a": [1, 1], "b": []}), "one for each id"),
        (lambda t: t.begin_step(IDS, OFFSETS)[1](np.ones((7, 2))), r"shape \(7, 2\); .*\(2, 7\)"),
        (lambda t: t.begin_step({"a": [1]})[1](np.ones((1, 4))), "gradient holds a ndarray"),
        (lambda t: t.write("a", np.ones(4)), r"values has the shape \(4,\)"),
        (lambda t: t.write("a", np.ones((1, 4), np.uint16)), "uint16; pass floats"),
        (lambda t: t.write("a", np.ones((2, 4)), rows=[0, 11]), "11"),
        (lambda t: t.read("c"), "table is 'c'; use one of 'a', 'b'"),
        (lambda t: t.erase_ids("a", [1]), "not keyed"),
        (lambda t: t.configure(betas=(0.9, 0.9)), "sgd has no such setting"),
        (lambda t: t.configure(lr="fast"), "lr is 'fast'"),
        (lambda t: t.grow_to({"a": 3}), "no less than its 11"),
        (lambda t: t.quantize(np.float64), "'float64'; use one of"),
        (lambda t: t.save("unused", metadata=["x"]), "metadata is"),
        (copy.deepcopy, "cannot be copied"),
        (lambda _: make().begin_step(IDS, OFFSETS), "no optimizer"),
        (lambda _: make(output_dtype=np.float64), "output_dtype is 'float64'"),
        (lambda _: EmbeddingTables([Table(2.5, 4)]), "rows is 2.5, which is no integer"),
        (lambda _: EmbeddingTables([Table(2**64, 4)]), "out of range"),
        (lambda _: EmbeddingTables([Table(2, 4, "int8")]), "use QuantizedTables"),
        (lambda _: EmbeddingTables([Table(2, 4, placement="cached")]), "placement is 'cached'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    tables, plain = make(lr=1), make(lr=1)
    with pytest.raises(ToteError, match=message):
        call(tables)
    for each in tables, plain:
        step(each, IDS, OFFSETS)
    assert_array_equal(tables.weight(0), plain.weight(0))


def test_a_step_keeps_its_own_batch():
    tables, plain, ids, offsets = make(lr=1), make(lr=1), IDS.copy(), OFFSETS.copy()
    weights = np.ones(7, np.float32)
    output, finish = tables.begin_step(ids, offsets, weights)
    ids[:], offsets[1:3], weights[:] = 0, 0, 5
    finish(np.ones_like(output))
    step(plain, IDS, OFFSETS)
    assert_array_equal(tables.weight(0), plain.weight(0))


def test_a_late_gradient_does_not_reach_the_next_id_of_its_row():
    tables = EmbeddingTables({"a": Table(1, 2, keyed=True, init_range=(1, 1))}, lr=1)
    _, late = tables.begin_step({"a": [70]})
    tables.erase_ids("a", [70])
    _, finish = tables.begin_step({"a": [50]})
    late({"a": [[100, 100]]})
    finish({"a": [[1, 2]]})
    assert tables({"a": [50]})["a"].tolist() == [[0, -1]]


@pytest.mark.parametrize("pooling", ["sum", "none"])
@pytest.mark.parametrize("batch", [([5, 6, 7], [0, 2, 3]), ({"0": [5, 6], "1": [7]},)])
def test_a_frozen_table_admits_nothing(pooling, batch):
    tables = EmbeddingTables([Table(4, 2, keyed=True)] * 2, pooling=pooling, lr=1)
    tables.frozen[0] = True
    step(tables, *batch)
    assert [tables.key_info(index)["size"] for index in range(2)] == [0, 1]


def opened(way, folder):
    """Returns tables with state whose memory comes from one of the possible sources."""
    if way == "file":
        shapes = {"a": Table(300_000, 4, placement="file")}
        return EmbeddingTables(shapes, optimizer="adagrad", file=folder / "tables")
    tables = EmbeddingTables({"a": Table(300_000, 4)}, optimizer="adagrad")
    if way == "mapped":
        tables.save(folder / "saved")
        return load(folder / "saved", mmap=True)
    return tables.quantize("int8") if way == "quantized" else tables


@pytest.mark.parametrize("way", ["memory", "mapped", "file", "quantized"])
def test_views_are_read_only_and_outlive_their_tables(way, tmp_path):
    tables = opened(way, tmp_path)
    views = [tables.weight("a")[1:], *(tables.state("a") if way != "quantized" else ())]
    tables.write("a", np.full((1, 4), 3.0), rows=[1])
    assert way == "quantized" or views[0][0].tolist() == [3] * 4
    for view in views:
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True
    expected, owner = [view.copy() for view in views], weakref.ref(tables._storage._owner)
    if way in ("memory", "mapped"):
        tables.grow_to({"a": 300_001})
        assert_array_equal(tables.weight("a")[1:-1], views[0])
    tables.close()
    with pytest.raises(ToteError, match="closed"):
        tables([1], [0, 1])
    del tables
    gc.collect()
    assert all(map(np.array_equal, views, expected))
    del views, view
    assert owner() is None


def test_a_file_that_is_only_read_refuses_changes(tmp_path):
    shapes, path = {"a": Table(9, 4, placement="file"), "b": Table(7, 3)}, tmp_path / "tables"
    with EmbeddingTables(shapes, lr=1, file=path) as tables:
        step(tables, IDS, OFFSETS)
        expected = tables(IDS, OFFSETS)
    tables = EmbeddingTables(shapes, lr=1, file=path, file_mode="read")
    for change in lambda: step(tables, IDS, OFFSETS), lambda: tables.write(0, np.ones((1, 4))):
        with pytest.raises(ToteError, match='file_mode is "read"'):
            change()
    assert_array_equal(tables(IDS, OFFSETS), expected)


def test_rows_may_be_written_from_a_view_of_their_table():
    tables = make()
    before = tables.read(0)
    tables.write(0, tables.weight(0), rows=np.arange(11)[::-1])
    assert_array_equal(tables.weight(0), before[::-1])


def test_a_chain_of_deltas_survives_growth_and_a_restart(tmp_path):
    shapes = {"a": Table(4096, 16), "b": Table(4096, 16, keyed=True)}
    tables, base, delta = EmbeddingTables(shapes, lr=1), tmp_path / "base", tmp_path / "delta"
    tables.save(base)
    server = load(base, rows={"a": 5000, "b": 5000})
    converted = server.quantize("float32")

    def publish(trainer):
        step(trainer, {"a": [3], "b": [trainer.tables[0].rows]})
        trainer.save_delta(delta)
        server.apply_delta(delta)
        converted.apply_delta(delta)
        for name in shapes:
            assert_array_equal(converted.weight(name), server.weight(name))
            rows = len(trainer.weight(name))
            assert_array_equal(server.weight(name)[:rows], trainer.weight(name))
        return delta.stat().st_size

    assert publish(tables) < 4096
    tables.grow_to({"a": 4100, "b": 4100})
    publish(tables)
    assert publish(tables) < 4096
    tables.save(base)
    resumed = load(base, rows={"a": 4200})
    publish(resumed)
    assert publish(resumed) < 4096
    with pytest.raises(ToteError):
        server.apply_delta(delta)


def test_new_ids_take_a_server_out_of_its_chain(tmp_path):
    tables = EmbeddingTables([Table(2, 4, keyed=True)])
    served = tables.quantize("int8")
    served.set_ids(0, [5, 6])
    tables.save_delta(tmp_path / "delta")
    with pytest.raises(ToteError):
        served.apply_delta(tmp_path / "delta")
    assert served.stored_ids(0).tolist() == [5, 6]


def test_a_pruned_table_starts_with_its_first_ids():
    served = QuantizedTables([Table(2, 2, "int8", remap="hash", id_count=99)])
    served.write(0, [[1, 1], [2, 2]])
    assert served({"0": [1, 50]})["0"].tolist() == [[2, 2], [0, 0]]


@pytest.mark.parametrize("keyed", [False, True])
def test_threads_train_grow_and_serve_at_once(keyed):
    options = {"keyed": True, "init_range": (0, 0)} if keyed else {}
    tables = EmbeddingTables({"a": Table(500, 8, **options)}, lr=1)
    batch, done = {"a": np.arange(500)}, threading.Event()
    tables.write("a", np.zeros((500, 8)))

    def train():
        for _ in range(50):
            step(tables, batch)

    def grow():
        for rows in range(501, 530):
            tables.grow_to({"a": rows})

    def serve():
        while not done.is_set():
            assert len(np.unique(tables(batch)["a"])) == 1

    with ThreadPoolExecutor(4) as pool:
        server, others = pool.submit(serve), [pool.submit(work) for work in (train, train, grow)]
        try:
            for each in others:
                each.result()
        finally:
            done.set()
        server.result()
    assert np.unique(tables(batch)["a"]).tolist() == [-100]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_serves_and_trains():
    tables, batch = make(lr=1), {"a": np.ones((50_000, 4), np.int64)}  # enough for all threads
    expected = tables(batch)["a"]

    def work():
        assert_array_equal(tables(batch)["a"], expected)
        step(tables, batch)

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(20)
    worker.kill()
    assert worker.exitcode == 0
    assert_array_equal(tables(batch)["a"], expected)


STORED = (Path(__file__).parents[1] / "checkpoint").glob("*.safetensors")


@pytest.mark.parametrize("path", sorted(x for x in STORED if "delta" not in x.name))
def test_the_files_that_c_has_written_load_map_and_save(path, tmp_path):
    loaded, mapped = load(path), load(path, mmap=True)
    mapped.save(tmp_path / "again")
    for other in mapped, load(tmp_path / "again"):
        for index in range(len(loaded.tables)):
            assert other.weight(index).tobytes() == loaded.weight(index).tobytes()


def test_a_step_is_finished_once():
    tables = make(lr=1)
    output, finish = tables.begin_step({"a": [5]})
    with pytest.raises(ToteError, match="shape"):
        finish({"a": [[1]]})
    finish(output)
    with pytest.raises(ToteError, match="is finished"):
        finish(output)
    assert not tables.read("a", rows=[5]).any()


def test_a_gradient_may_be_a_view_of_the_table():
    tables = EmbeddingTables([Table(9, 16)], lr=1, rng=0)
    before = tables.read(0)
    _, finish = tables.begin_step(np.arange(9)[::-1], np.arange(10))
    finish(tables.weight(0))
    assert_array_equal(tables.weight(0), before - before[::-1])


@pytest.mark.parametrize("rng", ["seven", -1])
def test_a_bad_seed_is_named(rng):
    with pytest.raises(ToteError, match="rng is"):
        EmbeddingTables([Table(9, 16)], rng=rng)
