"""Runs a training task on PyTorch's embedding_bag with sparse gradients, a table at a time.

It is spared some work: ids and gradients come already split by table, and outputs are not joined.
"""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from comparison.batches import Batch, Prepared
from comparison.tasks import Training
from comparison.training.side import EPSILON, LEARNING_RATE


def rowwise_adagrad(table: torch.Tensor) -> Callable[[], object]:
    """Returns the update of row-wise Adagrad, which torch.optim lacks."""
    squares = torch.zeros(len(table), device=table.device)

    def update() -> None:
        assert table.grad is not None
        gradient = table.grad.coalesce()
        rows, values = gradient.indices()[0], gradient.values()
        norms = torch.linalg.vector_norm(values, dim=1, dtype=torch.float32)
        squares.index_add_(0, rows, norms.square_(), alpha=1 / table.shape[1])
        factors = -LEARNING_RATE / squares[rows].sqrt_().add_(EPSILON)
        table.detach().index_add_(0, rows, values.mul_(factors[:, None]))

    return update


def updater(optimizer: str, table: torch.Tensor) -> Callable[[], object]:
    if optimizer == "rowwise_adagrad":
        return rowwise_adagrad(table)
    kind = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "SparseAdam"}[optimizer]
    settings = {} if optimizer == "sgd" else {"eps": EPSILON}
    step: Callable[[], object] = getattr(torch.optim, kind)([table], LEARNING_RATE, **settings).step
    return step


class PytorchSide:
    def __init__(self, task: Training) -> None:
        torch.sparse.check_sparse_tensor_invariants.disable()
        self._task, element = task, getattr(torch, task.table_type)
        self.tables = [torch.empty(t.rows, t.width, dtype=element) for t in task.shape.tables]
        self.misplaced_rows = [0] * len(self.tables)
        self._parameters = [table.detach().requires_grad_() for table in self.tables]
        self._updaters = [updater(task.optimizer, table) for table in self._parameters]
        self._gradient: torch.Tensor | None = None
        self._gradient_parts: list[torch.Tensor] = []

    def _look_up(self, table: torch.Tensor, batch: Batch) -> torch.Tensor:
        if self._task.pooling == "none":
            return functional.embedding(batch.ids, table, sparse=True).float()
        # embedding_bag takes per-sample weights only for a sum.
        divide = self._task.pooling == "mean" and batch.weights is not None
        output = functional.embedding_bag(
            batch.ids,
            table,
            batch.offsets,
            mode="sum" if divide else self._task.pooling,
            sparse=True,
            per_sample_weights=batch.weights,
            include_last_offset=True,
        ).float()
        return output / batch.offsets.diff().clamp_(min=1)[:, None] if divide else output

    def _split(self, gradient: torch.Tensor, batches: Sequence[Batch]) -> list[torch.Tensor]:
        if gradient is not self._gradient:
            axis = self._task.table_axis
            sizes = [t.shape[1] for t in self.tables] if axis else [len(b.ids) for b in batches]
            parts = torch.split(gradient, sizes, axis)
            self._gradient, self._gradient_parts = gradient, [part.contiguous() for part in parts]
        return self._gradient_parts

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        batches = batch.split(self._task.shape.batch_size)
        if gradient is None:
            return lambda: list(map(self._look_up, self.tables, batches))
        gradients = self._split(gradient, batches)

        def step() -> Sequence[torch.Tensor]:
            outputs = list(map(self._look_up, self._parameters, batches))
            # Updating each table straight after its backward keeps its gradient in cache.
            for index, output in enumerate(outputs):
                torch.autograd.backward(output, gradients[index])
                self._updaters[index]()
                self._parameters[index].grad = None
            return [output.detach() for output in outputs]

        return step
