"""Runs a lookup case on Tote, through C and through PyTorch, and on its peers."""

import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from comparison.batches import Batch
from comparison.gpu.inputs import Inputs
from comparison.gpu.side import Call, Side, UnsupportedError
from comparison.inference.peers import pytorch_table
from comparison.training.pytorch_side import updater
from comparison.training.side import LEARNING_RATE

_FLOATS = {"fp32": torch.float32, "fp16": torch.float16}


class _LookupSide:
    """Runs a side whose forward pass returns a tensor that autograd can take back."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.case = inputs, inputs.case

    def forward(self, batch: Batch) -> Callable[[], Any]:
        raise NotImplementedError

    def backward(self, batch: Batch, output: Any) -> None:
        output.backward(self.inputs.gradient)

    def table(self, index: int) -> Tensor:
        raise NotImplementedError

    def joined(self, output: Any) -> Tensor:
        """Returns the output in Tote's layout."""
        return output

    def prepare(self, call: str, number: int) -> Call:
        torch.set_grad_enabled(call != "forward")
        batch = self.inputs.batches[number]
        forward = self.forward(batch)
        if call == "backward":
            output = forward()
            return lambda: self.backward(batch, output)
        return forward if call == "forward" else lambda: self.backward(batch, forward())

    def results(self) -> Sequence[Tensor]:
        output = self.joined(self.prepare("forward", 0)()).to(torch.float32, copy=True)
        if self.case.calls == ("forward",):
            return [output]
        self.prepare("step", 0)()
        with torch.no_grad():
            tables = range(len(self.case.tables))
            return [output, *(self.table(t)[self.inputs.checked_rows(t)].float() for t in tables)]


class ToteModule(_LookupSide):
    """Calls Tote through the modules of tote.torch."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        case, tote = self.case, importlib.import_module("tote.torch")
        dtype = _FLOATS.get(case.precision, case.precision)
        tables = [tote.Table(t.rows, t.width, dtype, placement=case.placement) for t in case.tables]
        options = {"pooling": case.pooling, "device": inputs.device}
        if case.quantized:
            self.module = tote.QuantizedTables(tables, **options)
        else:
            options |= {"optimizer": case.optimizer, "lr": LEARNING_RATE}
            self.module = tote.EmbeddingTables(tables, **options)
        for index in range(len(tables)):
            self.module.write(index, inputs.weights(index))

    def forward(self, batch: Batch) -> Callable[[], Any]:
        def run() -> Tensor:
            if self.case.placement == "cached":
                self.module.prefetch(batch.ids, batch.offsets)
            return self.module(batch.ids, batch.offsets, batch.weights)

        return run

    def table(self, index: int) -> Tensor:
        return self.module.weight(index)


class ToteC(ToteModule):
    """Calls Tote through its C functions, with the output and every struct made beforehand."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._lib = importlib.import_module("tote._native").lib
        self._call = call = self.module._call()
        self._tables = self.module._bound(call)
        self._output = torch.empty_like(inputs.gradient)
        self._written = [call.output("output", self._output)]
        self._gradient = [call.input("gradient", inputs.gradient)]
        self._step = self.module._saved_step()

    def forward(self, batch: Batch) -> Callable[[], Any]:
        self._batch = self._call.batch(batch.ids, batch.offsets, batch.weights, None, None)

        def run() -> Tensor:
            if self.case.placement == "cached":
                self._call.run_on(self._tables, self._lib.tote_embedding_prefetch, self._batch)
            self._call.run_on(
                self._tables, self._lib.tote_embedding_forward, self._batch, self._written
            )
            return self._output

        return run

    def backward(self, batch: Batch, output: Any) -> None:
        arguments = self._batch, self._gradient, self._step
        self._call.run_on(self._tables, self._lib.tote_embedding_backward, *arguments)


class PyTorch(_LookupSide):
    """Calls PyTorch's own operators, with sparse gradients.

    Neighbouring tables of one width are stacked into one, so that they take a single launch. Ids
    and gradients are rearranged for that outside the time, and outputs are not joined.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        case = self.case
        if case.placement != "device":
            raise UnsupportedError("it has no tables in managed memory")
        groups = itertools.groupby(range(len(case.tables)), lambda t: case.tables[t].width)
        self._groups = [list(members) for _, members in groups]
        if case.quantized:
            encoded, kind = ToteModule(inputs), case.precision.upper()
            self._stacks = [
                torch.cat([pytorch_table(kind, encoded.table(t)) for t in group])
                for group in self._groups
            ]
            return
        dtype = _FLOATS[case.precision]
        self._stacks = [
            torch.cat([inputs.weights(t).to(dtype) for t in group]).requires_grad_()
            for group in self._groups
        ]
        self._updates = [updater(case.optimizer, stack) for stack in self._stacks]
        self._gradients = [inputs.gradient.to(dtype)]
        if case.pooling != "none":
            columns = self._gradients[0].split([table.width for table in case.tables], 1)
            self._gradients = [torch.cat([columns[t] for t in group]) for group in self._groups]

    def _stacked(self, batch: Batch, group: Sequence[int]) -> Batch:
        size = self.case.batch_size
        offsets = batch.offsets[group[0] * size : (group[-1] + 1) * size + 1]
        own = slice(int(offsets[0]), int(offsets[-1]))
        weights = None if batch.weights is None else batch.weights[own]
        part = Batch(batch.ids[own], offsets - offsets[0], weights)
        rows = offsets.new_tensor([self.case.tables[t].rows for t in group])
        return Batch(part.numbered(rows.cumsum(0) - rows), part.offsets, weights)

    def _look_up(self, stack: Tensor, part: Batch) -> Tensor:
        if self.case.quantized:
            name = {"int8": "byte", "int4": "4bit"}[self.case.precision]
            operator = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
            return operator(stack, part.ids, part.offsets, include_last_offset=True)
        if self.case.pooling == "none":
            return functional.embedding(part.ids, stack, sparse=True)
        options = {"mode": "sum", "sparse": True, "include_last_offset": True}
        return functional.embedding_bag(
            part.ids, stack, part.offsets, per_sample_weights=part.weights, **options
        )

    def forward(self, batch: Batch) -> Callable[[], Any]:
        parts = [self._stacked(batch, group) for group in self._groups]
        return lambda: list(map(self._look_up, self._stacks, parts))

    def backward(self, batch: Batch, output: Any) -> None:
        torch.autograd.backward(output, self._gradients)
        for stack, update in zip(self._stacks, self._updates, strict=True):
            update()
            stack.grad = None

    def joined(self, output: Any) -> Tensor:
        if self.case.pooling == "none":
            return output[0]
        return torch.cat(
            [part for stack in output for part in stack.split(self.case.batch_size)], 1
        )

    def table(self, index: int) -> Tensor:
        stack, group = next(
            x for x in zip(self._stacks, self._groups, strict=True) if index in x[1]
        )
        return stack.split([self.case.tables[t].rows for t in group])[index - group[0]]


class Fbgemm(_LookupSide):
    """Calls the fbgemm-gpu wheel through its modules, which check ids by default, as Tote does."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        case = self.case
        if any(table.width % 4 for table in case.tables):
            raise UnsupportedError("its widths are multiples of 4")
        stem = "fbgemm_gpu.split_table_batched_embeddings_ops"
        common = importlib.import_module(f"{stem}_common")
        configs = importlib.import_module("fbgemm_gpu.split_embedding_configs")
        kind = configs.SparseType[case.precision.upper()]
        place = common.EmbeddingLocation[
            {"cached": "MANAGED_CACHING"}.get(case.placement, case.placement.upper())
        ]
        options = {
            "pooling_mode": common.PoolingMode[case.pooling.upper()],
            "device": inputs.device,
        }
        if case.quantized:
            inference = importlib.import_module(f"{stem}_inference")
            self.module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
                [("", table.rows, table.width, kind, place) for table in case.tables],
                output_dtype=configs.SparseType.FP32,
                **options,
            )
            self.module.initialize_weights()
            encoded = ToteModule(inputs)
            for index, (rows, _) in enumerate(self.module.split_embedding_weights(False)):
                rows.copy_(encoded.table(index))
            return
        training = importlib.import_module(f"{stem}_training")
        optimizer = "ADAM" if case.optimizer == "adam" else f"EXACT_{case.optimizer.upper()}"
        self.module = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(t.rows, t.width, place, training.ComputeDevice.CUDA) for t in case.tables],
            weights_precision=kind,
            optimizer=configs.EmbOptimType[optimizer],
            learning_rate=LEARNING_RATE,
            stochastic_rounding=False,
            **options,
        )
        for index, rows in enumerate(self.module.split_embedding_weights()):
            rows.copy_(inputs.weights(index))

    def forward(self, batch: Batch) -> Callable[[], Any]:
        # Its quantized kernels are made for 32-bit ids.
        own = batch.to(torch.int32) if self.case.quantized else batch
        return lambda: self.module(own.ids, own.offsets, own.weights)

    def table(self, index: int) -> Tensor:
        self.module.flush()
        return self.module.split_embedding_weights()[index].to(self.inputs.device)


SIDES: dict[str, Callable[[Inputs], Side]] = {
    "c": ToteC,
    "torch": ToteModule,
    "pytorch": PyTorch,
    "fbgemm": Fbgemm,
}
