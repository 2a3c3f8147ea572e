"""Tote's side of a training row, as a PyTorch module."""

import torch

from comparison.framework.package import load
from comparison.library import Library
from comparison.training.fbgemm_side import ModuleSide, create_module
from comparison.training.side import EPSILON, LEARNING_RATE, WEIGHT_RANGE
from comparison.training.task import Task


def _native(task: Task, library: Library) -> ModuleSide:
    api = load(library, "torch")
    module = api.EmbeddingTables(
        [api.Table(t.rows, t.width, getattr(torch, task.table_type)) for t in task.shape.tables],
        optimizer=task.optimizer,
        pooling=task.pooling,
        lr=LEARNING_RATE,
        stochastic_rounding=task.table_type != "float32",
        **({} if task.optimizer == "sgd" else {"eps": EPSILON}),
    )
    return ModuleSide(module, [module.weight(i) for i in range(len(task.shape.tables))])


def _compatible(task: Task, library: Library) -> ModuleSide:
    enums = load(library, "compat.enums")
    module = create_module(task, load(library, "compat.training"), enums, enums)
    return ModuleSide(module, module.split_embedding_weights())


def tote_side(task: Task, library: Library, seed: int) -> ModuleSide:
    side = (_native if task.layer == "torch" else _compatible)(task, library)
    random = torch.Generator().manual_seed(seed)
    for table in side.tables:
        table.uniform_(-WEIGHT_RANGE, WEIGHT_RANGE, generator=random)
    return side
