"""Each training and inference row through both Python layers, at 90% of its floor and goal."""

import dataclasses

from comparison.inference import rows as inference
from comparison.inference.task import Task as Inference
from comparison.method import Sampling
from comparison.row import Layer, Row
from comparison.shapes import Shape
from comparison.training import rows as training
from comparison.training.task import Task as Training


def _through(layer: Layer, row: Row) -> Row:
    assert isinstance(row.job, Training | Inference)
    return dataclasses.replace(
        row,
        name=f"{layer}-{row.name}",
        title=f"tote.{layer}: {row.title}",
        job=dataclasses.replace(row.job, layer=layer),
        floor=row.floor and round(0.9 * row.floor, 3),
        goal=row.goal and round(0.9 * row.goal, 3),
    )


_LAYERS: tuple[Layer, ...] = ("torch", "compat")
ROWS = [
    *(_through(layer, row) for layer in _LAYERS for row in [*training.ROWS, *inference.ROWS]),
    Row(
        "compat-batch32-step",
        "tote.compat: batch 32, 8 tables, step",
        Training(Shape(Shape().tables[:8], 32), layer="compat"),
        1,
        2,
        sampling=Sampling(20),
    ),
]
