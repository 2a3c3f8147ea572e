"""Provides small tables, batches for them, and the same lookup in plain PyTorch."""

import pytest
import torch
from torch.nn import functional

from tote.torch import EmbeddingTables, Table

SHAPES = [Table(11, 4), Table(7, 3), Table(50, 17)]
WIDTH = 24


def make(device, shapes=SHAPES, optimizer="sgd", **options):
    torch.manual_seed(1)
    return EmbeddingTables(shapes, device=device, optimizer=optimizer, **options)


def draw(device, seed=0, size=5, shapes=SHAPES):
    """Returns ids, offsets and a gradient of the output."""
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (len(shapes), size), generator=random)
    ids = [
        torch.randint(shape.rows, (int(bags.sum()),), generator=random)
        for shape, bags in zip(shapes, lengths, strict=True)
    ]
    offsets = functional.pad(lengths.flatten().cumsum(0), (1, 0))
    gradient = torch.randn(size, sum(shape.width for shape in shapes), generator=random)
    return torch.cat(ids).to(device), offsets.to(device), gradient.to(device)


def copies(module):
    return [module.read(index).double().requires_grad_() for index in range(len(module.tables))]


def reference(tables, ids, offsets, weights=None, mean=False):
    size, columns = (len(offsets) - 1) // len(tables), []
    for feature, table in enumerate(tables):
        bags = []
        for bag in range(feature * size, (feature + 1) * size):
            span = slice(*offsets[bag : bag + 2].tolist())
            rows = table[ids[span]] * (1 if weights is None else weights[span, None])
            bags.append(rows.sum(0) / (max(len(rows), 1) if mean else 1))
        columns.append(torch.stack(bags))
    return torch.cat(columns, 1)


def train(module, device, seed=0):
    ids, offsets, gradient = draw(device, seed)
    module(ids, offsets).backward(gradient)


def snapshot(module):
    return {key: tensor.clone() for key, tensor in module.state_dict().items()}


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, check_device=False)


def assert_near(first, second):
    torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-5, check_dtype=False)


needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"
)
