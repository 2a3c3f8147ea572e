"""Tests other threads, signal handlers and Ctrl-C in the middle of Tote's calls."""

import itertools
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
import torch
from table_support import assert_same, draw, make, snapshot

import tote.torch
from tote.torch import EmbeddingTables, Optimizer, Table


@contextmanager
def between_lines(handler):
    """Calls `handler` at each line and each return in Tote, as Python may call a signal's."""

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("tote"):
            return None
        handler()
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def strided(tensor):
    """Returns the same values in a layout that Tote has to copy."""
    return tensor.repeat_interleave(2, -1)[..., ::2]


@pytest.mark.parametrize("layout", [strided, torch.clone])
@pytest.mark.parametrize("fused", [True, False])
def test_a_handler_may_look_up_and_save_during_a_step(fused, layout, tmp_path):
    module, plain = (make("cpu", optimizer="adagrad", fused=fused) for _ in range(2))
    (ids, offsets, gradient), other = draw("cpu"), draw("cpu", seed=1, size=9)[:2]
    optimizers, seen = {each: Optimizer(each) for each in (module, plain)}, []

    def step(each):
        output = each(layout(ids), layout(offsets))
        output.backward(layout(gradient))
        optimizers[each].step()
        return output

    def handler():
        with torch.no_grad():
            seen.append(module(*map(layout, other)))
        for tensor in ids, offsets, gradient:  # These take the place of whatever has been freed.
            torch.full_like(tensor, 10**6)
        if len(seen) % 50 == 0:
            module.save(tmp_path / "saved")

    before, expected, after = plain(*other), step(plain), plain(*other)
    with between_lines(handler):
        assert_same(step(module), expected)
    assert_same(snapshot(module), snapshot(plain))
    assert len(seen) > 100
    assert all(x.equal(before) or x.equal(after) for x in seen)


def test_a_step_that_is_interrupted_and_repeated_applies_the_gradient_once():
    for lines in itertools.count():
        module = EmbeddingTables([Table(1, 1)], fused=False, lr=1)
        module.write(0, torch.zeros(1, 1))
        optimizer, countdown = Optimizer(module), itertools.count(lines, -1)
        module(torch.tensor([0]), torch.tensor([0, 1])).sum().backward()

        def interrupt(countdown=countdown):
            if next(countdown) == 0:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt), between_lines(interrupt):
            optimizer.step()
        optimizer.step()
        assert module.read(0).item() == -1, f"after {lines} lines"
        if next(countdown) >= 0:
            break
    assert lines > 20


ROWS, STEPS = 20_000, 30
EVERY_ROW = torch.arange(ROWS).repeat(2), torch.arange(2 * ROWS + 1)


def zeros(**options):
    module = EmbeddingTables([Table(ROWS, 16), Table(ROWS, 16)], **options)
    for index in range(2):
        module.write(index, torch.zeros(ROWS, 16))
    return module


def values_in(module):
    return torch.cat([module.read(0), module.read(1)]).unique().tolist()


def test_two_threads_that_train_one_module_lose_no_update():
    module = zeros(lr=1)

    def train():
        for _ in range(STEPS):
            module(*EVERY_ROW).sum().backward()

    threads = [threading.Thread(target=train) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert values_in(module) == [-2 * STEPS]


@pytest.mark.parametrize("fused", [True, False])
def test_a_checkpoint_has_a_whole_step_while_another_thread_trains(fused, tmp_path):
    module = zeros(lr=1) if fused else zeros()
    groups = [{"params": [parameter]} for parameter in module.parameters()]
    optimizer = Optimizer(module) if fused else tote.torch.optim.SGD(groups, lr=1)

    def train():
        for _ in range(STEPS):
            optimizer.zero_grad()
            module(*EVERY_ROW).sum().backward()
            optimizer.step()

    thread, found = threading.Thread(target=train), []
    thread.start()
    while thread.is_alive() or not found:
        module.save(tmp_path / "saved")
        found.append(values_in(tote.torch.load(tmp_path / "saved")))
    assert all(len(values) == 1 for values in found)


def test_a_checkpoint_is_whole_while_another_thread_loads_a_state_dict(tmp_path):
    module, saver = zeros(lr=1), threading.Thread(target=lambda: module.save(tmp_path / "saved"))

    class StartsSave(torch.Tensor):
        def detach(self):
            saver.start()
            saver.join(0.3)  # It ends only if the load has failed to keep it out.
            return self.as_subclass(torch.Tensor)

    ones = torch.ones(ROWS, 16)
    module.load_state_dict({"0.weight": ones, "1.weight": ones.as_subclass(StartsSave)}, False)
    saver.join()
    assert values_in(tote.torch.load(tmp_path / "saved")) == [1]
