"""Tests what the file of a module's tables holds, however the program ends."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest
import torch
from table_support import assert_same, draw, make, snapshot, train

from tote import ToteError
from tote._native import lib
from tote.torch import QuantizedTables, Table
from tote.torch._call import Call

MIXED = [Table(11, 4, placement="file"), Table(7, 3), Table(50, 17, placement="file")]


def open_as(path, mode, shapes=MIXED):
    return make("cpu", shapes, "adam", file=path, file_mode=mode)


def in_a_child(work):
    """Returns the exit code of a forked child, which is negative after a signal."""

    def alone():
        torch.set_num_threads(1)
        work()

    child = multiprocessing.get_context("fork").Process(target=alone)
    child.start()
    child.join()
    return child.exitcode


def stop_at_second_table(patch, stop):
    run_on = Call.run_on

    def stopping(call, tables, function, *arguments):
        if function is lib.tote_tables_randomize and arguments[0] == 1:
            stop()
        run_on(call, tables, function, *arguments)

    patch.setattr(Call, "run_on", stopping)


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_kill_while_the_file_is_first_filled_is_reported(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        stop_at_second_table(patch, kill)
        assert in_a_child(lambda: open_as(tmp_path / "t", "create")) == -signal.SIGKILL
    with pytest.raises(ToteError, match="stopped while filling it; create it again"):
        open_as(tmp_path / "t", "update")
    assert_same(
        snapshot(open_as(tmp_path / "t", "create")), snapshot(make("cpu", optimizer="adam"))
    )
    assert os.listdir(tmp_path) == ["t"]


def test_an_interrupt_while_the_file_is_first_filled_leaves_nothing(tmp_path, monkeypatch):
    stop_at_second_table(monkeypatch, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        open_as(tmp_path / "t", "create")
    assert os.listdir(tmp_path) == []


def test_a_kill_while_a_state_dict_loads_is_reported(tmp_path):
    class Fatal(torch.Tensor):
        detach = kill

    state = snapshot(make("cpu", optimizer="adam"))
    state["2.weight"] = state["2.weight"].as_subclass(Fatal)
    path = tmp_path / "t"
    assert in_a_child(lambda: open_as(path, "create").load_state_dict(state)) == -signal.SIGKILL
    with pytest.raises(ToteError, match=r'middle of changing.*file_mode="recover"'):
        open_as(path, "update")
    open_as(path, "recover").close()
    open_as(path, "update").close()


def test_tables_in_memory_come_back_with_those_in_the_file(tmp_path):
    with open_as(tmp_path / "t", "create") as module:
        train(module, "cpu")
        expected = snapshot(module)
    assert_same(snapshot(open_as(tmp_path / "t", "update")), expected)


def test_a_released_file_that_lacks_some_tables_opens_only_to_be_recovered(tmp_path):
    path, own = tmp_path / "t", {"rows": 2, "width": 4}
    shapes = [Table(**own, placement="file"), Table(**own)]
    with QuantizedTables(shapes[:1], file=path) as alone:  # A version 1 file has the same bytes.
        alone.write(0, torch.ones(2, 4))
    assert Path(path).read_bytes()[8] == 1
    for mode in "read", "update":
        with pytest.raises(ToteError, match="lacks the tables"):
            QuantizedTables(shapes, file=path, file_mode=mode)
    with QuantizedTables(shapes, file=path, file_mode="recover") as recovered:
        recovered.write(1, torch.full((2, 4), 2.0))
    served = QuantizedTables(shapes, file=path, file_mode="read")
    assert [served.read(index).unique().item() for index in range(2)] == [1, 2]


def test_training_a_file_that_is_only_read_is_refused(tmp_path):
    open_as(tmp_path / "t", "create").close()
    module = open_as(tmp_path / "t", "read")
    before = snapshot(module)
    with pytest.raises(ToteError, match="opened for reading"):
        train(module, "cpu")
    assert_same(snapshot(module), before)


def test_sending_rows_to_another_process_leaves_the_module_in_its_file(tmp_path):
    queue = torch.multiprocessing.SimpleQueue()
    with open_as(tmp_path / "t", "create") as module:
        queue.put(module.weight(0)[:5])
        assert_same(queue.get(), module.read(0)[:5])
        train(module, "cpu")
        expected = snapshot(module)
    assert_same(snapshot(open_as(tmp_path / "t", "read")), expected)


def test_closing_unlocks_the_file_while_a_loss_and_a_worker_live(tmp_path):
    with open_as(tmp_path / "t", "create") as module:
        loss = module(*draw("cpu")[:2]).sum()
        worker = multiprocessing.get_context("fork").Process(target=signal.pause)
        worker.start()
    try:
        again = open_as(tmp_path / "t", "update")
    finally:
        worker.kill()
        worker.join()
    before = snapshot(again)
    with pytest.raises(ToteError, match="has been closed"):
        loss.backward()
    assert_same(snapshot(again), before)
    module.close()
