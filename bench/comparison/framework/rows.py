"""Each training and inference row through both Python layers, at 90% of its floor and goal."""

import dataclasses
from collections.abc import Sequence

from comparison.inference import rows as inference
from comparison.method import Sampling
from comparison.row import Layer, Row
from comparison.shapes import Shape
from comparison.training import rows as training
from comparison.training.task import Task


def _through_python(rows: Sequence[Row]) -> list[Row]:
    layers: tuple[Layer, ...] = ("torch", "compat")
    return [
        dataclasses.replace(
            row,
            name=f"{layer}-{row.name}",
            layer=layer,
            floor=row.floor and round(0.9 * row.floor, 3),
            goal=row.goal and round(0.9 * row.goal, 3),
        )
        for layer in layers
        for row in rows
    ]


def _through_an_optimizer(*names: str) -> list[Row]:
    layers: tuple[Layer, ...] = ("optim", "clipped")
    return [
        dataclasses.replace(row, name=f"{layer}-{row.name}", layer=layer, floor=None, goal=None)
        for layer in layers
        for row in training.ROWS
        if row.name in names
    ]


TRAINING = [
    *_through_python(training.ROWS),
    *_through_an_optimizer("default-step", "skewed-step", "criteo-step"),
    Row(
        "compat-batch32-step",
        "batch 32, 8 tables, step",
        Task(Shape(Shape().tables[:8], 32)),
        1,
        2,
        sampling=Sampling(20),
        layer="compat",
    ),
]
INFERENCE = _through_python(inference.ROWS)
