"""Every row, by name. A new group of rows is one more entry here."""

from comparison.file import rows as file
from comparison.inference import rows as inference
from comparison.operators import rows as operators
from comparison.quantize import rows as quantize
from comparison.training import rows as training

ROWS = {
    row.name: row
    for row in [*training.ROWS, *inference.ROWS, *quantize.ROWS, *file.ROWS, *operators.ROWS]
}
