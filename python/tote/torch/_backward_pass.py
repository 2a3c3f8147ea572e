"""Keeps state for the length of one backward pass, and runs callbacks when the pass ends."""

from collections import defaultdict
from collections.abc import Callable
from weakref import ref

import torch
from torch import Tensor

from tote.torch._batch_gradient import BatchGradient

Finisher = Callable[["BackwardPass", list[BatchGradient]], None]


class BackwardPass:
    """Stands for one call of backward() or autograd.grad().

    If the pass raises, its callbacks never run.
    """

    def __init__(self, task: int) -> None:
        self._task = task
        # The gradients of lookups, by the address of the anchor that they wait for.
        self.pending: defaultdict[int, list[BatchGradient]] = defaultdict(list)
        self.loss_scale: Tensor | None = None
        self._finishers: defaultdict[Finisher, list[BatchGradient]] = defaultdict(list)

    def when_done(self, finisher: Finisher, *gradients: BatchGradient) -> None:
        """Calls finisher(pass, gradients) once, when every gradient of the pass is known."""
        self._finishers[finisher] += gradients

    def _finish(self) -> None:
        # Reentrant checkpointing runs a pass of its own within a node of the real one. The
        # callbacks of such an inner pass are handed over to the outer one.
        outer_node = torch._C._current_autograd_node()
        if outer_node and (later_nodes := [x for x, _ in outer_node.next_functions if x]):
            self._hand_over_before(later_nodes)
            return
        for finisher, gradients in self._finishers.items():
            finisher(self, gradients)

    def _hand_over_before(self, later_nodes: list[torch.autograd.graph.Node]) -> None:
        """Gives the callbacks to the outer pass, when that reaches the first of these nodes."""

        def hand_over(_: object) -> None:
            for hook in hooks:
                hook.remove()
            if torch._C._current_graph_task_id() < self._task:  # Else the outer pass failed.
                for finisher, gradients in self._finishers.items():
                    current_pass().when_done(finisher, *gradients)

        hooks = [node.register_prehook(hand_over) for node in later_nodes]


# Autograd keeps each pass alive until it ends. A WeakValueDictionary would slow a small step.
_passes: dict[int, "ref[BackwardPass]"] = {}


def is_pending(address: int) -> bool:
    """Tells whether any thread's pass has gradients that wait for the anchor at an address."""
    for known in _passes.copy().values():
        if (each := known()) is not None and address in each.pending:
            return True
    return False


def current_pass() -> BackwardPass:
    """Returns the pass that is running on this thread."""
    task = torch._C._current_graph_task_id()
    if (known := _passes.get(task)) is None:
        made = BackwardPass(task)
        new = ref(made, lambda _: _passes.pop(task, None))
        if (known := _passes.setdefault(task, new)) is new:
            torch.autograd.Variable._execution_engine.queue_callback(made._finish)
        del new  # If another thread was faster, its callback must not run.
    running = known()
    assert running is not None
    return running
