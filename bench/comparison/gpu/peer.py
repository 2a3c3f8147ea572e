"""The part that needs PyTorch: it draws the ids for both sides, and times embedding_bag."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

from comparison.batches import Batch, Batches
from comparison.method import WARMUP_CALLS, Json, summarize
from comparison.shapes import Shape
from comparison.training.pytorch_side import rowwise_adagrad


def free_gpu_bytes() -> int:
    """0 if this PyTorch can use no GPU."""
    return int(torch.cuda.mem_get_info()[0]) if torch.cuda.is_available() else 0


def record(shape: Shape, one_id: bool, path: Path) -> Batch:
    """Draws a batch, and saves it for the benchmark's --requests_data_file."""
    batch = Batches(shape, seed=1).draw()
    if one_id:
        batch.ids.fill_(shape.tables[0].rows // 2)
    torch.save((batch.ids, batch.offsets, batch.offsets.diff().view(-1, shape.batch_size)), path)
    return batch


def _time(shape: Shape, batch: Batch, table: torch.Tensor, flush: torch.Tensor, iters: int) -> Json:
    first_rows = torch.arange(len(shape.tables))[:, None] * shape.tables[0].rows
    ids = (batch.ids.view(len(shape.tables), -1) + first_rows).flatten().to(table.device)
    offsets = batch.offsets.to(table.device)
    gradient = table.new_empty(len(offsets) - 1, table.shape[1]).uniform_(0.1, 1)
    update = rowwise_adagrad(table)

    def look_up() -> torch.Tensor:
        return functional.embedding_bag(
            ids, table, offsets, mode="sum", sparse=True, include_last_offset=True
        )

    def clock() -> float:
        if table.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() * 1e3

    def milliseconds(call: Callable[[], object]) -> float:
        flush.add_(1)
        start = clock()
        call()
        return clock() - start

    def forward() -> float:
        with torch.no_grad():
            return milliseconds(look_up)

    def backward() -> float:
        table.grad = None
        output = look_up()
        return milliseconds(lambda: (torch.autograd.backward(output, gradient), update()))

    return {
        name: summarize([call() for _ in range(WARMUP_CALLS + iters)][WARMUP_CALLS:])
        for name, call in (("forward", forward), ("backward", backward))
    }


def measure(
    shape: Shape, batch: Batch, precision: str, device: str, flush_mb: int, iters: int
) -> Json:
    """PyTorch gets the tables stacked into one, so that it too needs a single launch."""
    dtype = {"fp32": torch.float32, "fp16": torch.float16}[precision]
    rows = sum(table.rows for table in shape.tables)
    table = torch.empty(rows, shape.tables[0].width, dtype=dtype, device=device).uniform_(-0.1, 0.1)
    flush = torch.zeros(flush_mb << 20, dtype=torch.uint8, device=device)
    result = _time(shape, batch, table.requires_grad_(), flush, iters)
    del table, flush
    torch.cuda.empty_cache()  # Tote runs next, in another process.
    return result
