"""Tests save_delta and apply_delta, and the metadata of files."""

import copy
import threading

import pytest
import torch
from table_support import assert_same

import tote.torch
from tote import ToteError
from tote.torch import EmbeddingTables, Optimizer, Table, optim

ROWS, WIDTH = 4096, 16
TABLE_BYTES = ROWS * WIDTH * 4


def make(device, **settings):
    shapes = {"plain": Table(ROWS, WIDTH), "keyed": Table(ROWS, WIDTH, keyed=True)}
    return EmbeddingTables(shapes, device=device, **settings)


def backward(tables, *ids):
    given = torch.tensor(ids, device=tables.weight(0).device)
    sum(x.sum() for x in tables({"plain": given, "keyed": given << 40}).values()).backward()


def publish(tables, path, *servers):
    """Brings servers up to date, checks them, and returns the size of the delta."""
    tables.save_delta(path)
    for server in servers:
        server.apply_delta(path)
        is_quantized = isinstance(server, tote.torch.QuantizedTables)
        expected = copy.deepcopy(tables).quantize("int8") if is_quantized else tables
        assert_same(server.stored_ids(1), tables.stored_ids(1))
        assert_same([server.read(0), server.read(1)], [expected.read(0), expected.read(1)])
    return path.stat().st_size


@pytest.mark.parametrize("form", ["fused", "collected", "one batch", "accumulated", "groups"])
def test_a_delta_has_only_the_rows_that_changed(device, form, tmp_path):
    if form in ("fused", "collected"):
        tables = make(device, optimizer="adagrad", fused=form == "fused")
        optimizer = Optimizer(tables)
    else:
        tables = make(device)
        groups = [{"params": [x]} for x in tables.parameters()]
        optimizer = optim.Adam(groups if form == "groups" else tables.parameters())
    tables.save(tmp_path / "base")
    loaded = tote.torch.load(tmp_path / "base", mmap=device.type == "cpu", device=device)
    servers = [loaded, tables.quantize("int8"), copy.deepcopy(tables)]
    for step in range(3):
        for part in range(2 if form == "accumulated" else 1):
            backward(tables, 0, 64, 7 * step + part)
        optimizer.step()
        optimizer.zero_grad()
        tables.write(
            "plain",
            torch.ones(1, WIDTH, device=device),
            rows=torch.tensor([99 + step], device=device),
        )
        assert publish(tables, tmp_path / "delta", *servers) < TABLE_BYTES / 20


def step_with(kind, **options):
    def change(tables):
        backward(tables, 5)
        tables.weight(1).grad = None
        kind([tables.weight(0)], lr=0.1, **options).step()

    return change


def penalize(tables):
    tables.weight(0)[5].sum().backward()
    optim.Adam(tables.parameters(), fused=True).step()


def load_another(tables):
    other = make(tables.weight(0).device)
    backward(other, 1, 2)
    tables.load_state_dict(other.state_dict())


@pytest.mark.parametrize(
    "change",
    [
        step_with(torch.optim.Adam),
        step_with(torch.optim.SGD, fused=True),
        penalize,
        load_another,
        lambda tables: tables.weight(0).detach()[5].zero_(),
        lambda tables: tables.state_dict()["plain.weight"][5].zero_(),
        lambda tables: tables.weight(0).data.mul_(2),
        lambda tables: setattr(tables.weight(0), "data", tables.weight(0).roll(1, 1)),
        lambda tables: tables.half().float(),
        lambda tables: tables.reset_parameters(),
    ],
)
def test_a_change_by_other_means_is_not_missed(device, change, tmp_path):
    tables = make(device)
    backward(tables, 3)
    tables.zero_grad()
    server = tables.quantize("int8")
    before = tables.read(0)
    change(tables)
    assert not torch.equal(tables.read(0), before)
    publish(tables, tmp_path / "delta", server)
    assert publish(tables, tmp_path / "delta", server) < TABLE_BYTES / 20


def as_it_is(tables, _):
    return tables


def loaded(tables, folder):
    tables.save(folder / "saved")
    return tote.torch.load(folder / "saved", device=tables.weight(0).device)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "sgd"}])
@pytest.mark.parametrize("resume", [as_it_is, loaded])
@pytest.mark.parametrize("earlier_deltas", [0, 1])
def test_one_value_written_through_an_alias_is_sent(
    device, settings, resume, earlier_deltas, tmp_path
):
    tables = make(device, **settings)
    server = tables.quantize("int8")
    for _ in range(earlier_deltas):
        publish(tables, tmp_path / "delta", server)
    tables = resume(tables, tmp_path)
    alias = tables.weight(0).detach().numpy() if device.type == "cpu" else tables.weight(0).data
    tables.weight(0).data[1234, 5] = 3
    size = publish(tables, tmp_path / "delta", server)
    assert size < TABLE_BYTES / 20 or (resume is loaded and not earlier_deltas and not settings)
    for value in 4, 3:
        alias[2345, 15] = value
        assert publish(tables, tmp_path / "delta", server) < TABLE_BYTES / 20


def test_a_server_that_becomes_the_trainer_sends_what_an_alias_wrote(device, tmp_path):
    tables = make(device)
    heir, server = loaded(tables, tmp_path), tables.quantize("int8")
    publish(tables, tmp_path / "delta", heir, server)
    heir.weight(0).data[1234, 5] = 3
    heir.save(tmp_path / "saved")
    publish(heir, tmp_path / "delta", server)


@pytest.mark.parametrize("earlier_deltas", [0, 1])
@pytest.mark.parametrize("passes_on", [as_it_is, loaded, lambda x, _: x.quantize("int8")])
def test_a_server_that_was_scaled_through_an_alias_takes_no_delta(
    device, earlier_deltas, passes_on, tmp_path
):
    tables = make(device)
    server = loaded(tables, tmp_path)
    for _ in range(earlier_deltas):
        publish(tables, tmp_path / "delta", server)
    server.weight(0).data.mul_(2)
    tables.save_delta(tmp_path / "delta")
    with pytest.raises(ToteError, match=r"diverged|another model"):
        passes_on(server, tmp_path).apply_delta(tmp_path / "delta")


def test_a_mapped_server_is_compared_with_its_file(tmp_path):
    tables = make(torch.device("cpu"))
    tables.save(tmp_path / "base")
    scaled, intact = (tote.torch.load(tmp_path / "base", mmap=True) for _ in range(2))
    (tmp_path / "base").unlink()
    scaled.weight(0).data.mul_(2)
    for _ in range(2):
        publish(tables, tmp_path / "delta", intact)
        with pytest.raises(ToteError, match=r"diverged|out of order"):
            scaled.apply_delta(tmp_path / "delta")


def test_a_server_with_checksums_notices_one_value(device, tmp_path):
    tables = make(device, optimizer="sgd")
    server = loaded(tables, tmp_path)
    server.weight(0).data[1234, 5] = 3
    tables.save_delta(tmp_path / "delta")
    with pytest.raises(ToteError, match="diverged"):
        server.apply_delta(tmp_path / "delta")


def test_rows_that_were_not_compared_for_a_while_are_all_sent(device, tmp_path):
    tables = make(device, optimizer="sgd")
    tables.compares_rows = False
    server = tables.quantize("int8")
    backward(tables, 1)
    assert publish(tables, tmp_path / "delta", server) < TABLE_BYTES / 20
    tables.weight(0).data[1234, 5] = 3
    tables.compares_rows = True
    publish(tables, tmp_path / "delta", server)


def test_a_restarted_trainer_goes_on_with_the_chain(device, tmp_path):
    tables = make(device, optimizer="adagrad")
    server = tables.quantize("int8")
    backward(tables, 1)
    publish(tables, tmp_path / "delta", server)
    tables.save(tmp_path / "base")
    resumed = tote.torch.load(tmp_path / "base", device=device)
    backward(resumed, 2)
    assert publish(resumed, tmp_path / "delta", server) < TABLE_BYTES / 20


def test_a_server_with_room_follows_a_trainer_that_grows(device, tmp_path):
    tables = make(device, optimizer="sgd")
    tables.save(tmp_path / "base")
    rows = {"plain": ROWS + 1, "keyed": ROWS + 1}
    server = tote.torch.load(tmp_path / "base", rows=rows, device=device)
    tables.grow_to(rows)
    backward(tables, ROWS)
    publish(tables, tmp_path / "delta", server)


def test_a_trainer_that_resumes_larger_sends_its_new_rows(device, tmp_path):
    make(device, optimizer="sgd").save(tmp_path / "base")
    rows = {"plain": ROWS + 1, "keyed": ROWS + 1}
    tables, server = (tote.torch.load(tmp_path / "base", rows=rows, device=device) for _ in "ab")
    backward(tables, 1)
    publish(tables, tmp_path / "delta", server)
    assert publish(tables, tmp_path / "delta", server) < TABLE_BYTES / 20


def test_a_delta_that_does_not_fit_changes_nothing(device, tmp_path):
    tables, stranger = make(device, optimizer="sgd"), make(device).quantize("int8")
    with pytest.raises(ToteError, match="save them in full first"):
        tables.save_delta(tmp_path / "1")
    tables.save(tmp_path / "base")
    server, refilled = tables.quantize("int8"), tables.quantize("int8")
    refilled.load_state_dict(stranger.state_dict())
    admitted, edited = (tote.torch.load(tmp_path / "base", device=device) for _ in range(2))
    admitted({"keyed": torch.tensor([5], device=device)})
    edited.weight(0)[5] = 0
    for number in "12":
        backward(tables, int(number))
        tables.save_delta(tmp_path / number)
    damaged = bytearray((tmp_path / "1").read_bytes())
    damaged[-1] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    cases = [(server, name) for name in ("2", "damaged", "base", "missing")]
    for module, name in cases + [(x, "1") for x in (stranger, refilled, admitted, edited)]:
        before = [module.read(0), module.stored_ids(1)]
        with pytest.raises(ToteError):
            module.apply_delta(tmp_path / name)
        assert_same([module.read(0), module.stored_ids(1)], before)
    server.apply_delta(tmp_path / "1")


@pytest.mark.parametrize("quantized", [False, True])
def test_a_lookup_never_sees_another_ids_row(quantized, tmp_path):
    """Each delta hands every row to another id, and an id's row holds that id's number."""
    tables = EmbeddingTables({"a": Table(64, WIDTH, keyed=True)})
    tables.save(tmp_path / "base")
    server = tables.quantize("int8") if quantized else tote.torch.load(tmp_path / "base").eval()
    ids, wrong, done = torch.arange(1, 129), [], threading.Event()
    for number in range(20):
        own = ids.view(2, 64)[number % 2]
        tables.erase_ids("a", ids)
        tables({"a": own})
        tables.write("a", own[:, None].expand(-1, WIDTH).float(), rows=tables.find_rows("a", own))
        tables.save_delta(tmp_path / str(number))
    server.apply_delta(tmp_path / "0")

    def serve():
        while not done.is_set():
            rows = server({"a": ids})["a"]
            found = rows.any(1)
            wrong.append(found.sum() != 64 or (rows[found] != ids[found, None]).any())

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        for number in range(1, 20):
            server.apply_delta(tmp_path / str(number))
    finally:
        done.set()
        thread.join()
    assert wrong and not any(wrong)


def test_metadata(tmp_path):
    tables = EmbeddingTables([Table(4, 2)], features={"renamed": 0})
    for save, metadata in (tables.save, {"day": "7", "é": ""}), (tables.save_delta, {"day": "8"}):
        save(tmp_path / metadata["day"], metadata=metadata)
        assert tote.torch.read_metadata(tmp_path / metadata["day"]) == metadata
    for bad in {"day": 7}, {"a\0": "b"}, {"feature_names": "[]"}, {"tote": "x"}:
        with pytest.raises(ToteError, match="metadata"):
            tables.save(tmp_path / "file", metadata=bad)
