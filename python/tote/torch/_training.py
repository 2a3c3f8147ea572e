"""Tables that train."""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from tote import ToteError
from tote._native import ffi, lib, words
from tote.torch import _ops
from tote.torch._anchored import anchored_lookup
from tote.torch._arrays import Arrays, allocate_arrays
from tote.torch._backward_pass import BackwardPass
from tote.torch._batch_gradient import Batch, BatchGradient
from tote.torch._call import CPU, choose
from tote.torch._fused import OwnOptimizer, finish_backward
from tote.torch._parameters import CompiledGradients, look_up
from tote.torch._plan import plan_of
from tote.torch._quantized import DType, QuantizedTables, quantize_tables
from tote.torch._schema import (
    FLOAT_TYPES,
    Feature,
    FeatureSpecs,
    Schema,
    Table,
    TableSpecs,
    resolve,
)
from tote.torch._settings import choose_optimizer
from tote.torch._storage import FROZEN_KEY, LR_FACTORS_KEY, OPTIMIZER_KEY
from tote.torch._tables import Ids, Tables, Tensors, device_from


class EmbeddingTables(Tables):
    """Several embedding tables that are looked up in one call.

        tables = EmbeddingTables({"user": Table(99, 8), "history": Table(50, 4, pooling="mean")})
        optimizer = tote.torch.optim.Adagrad(tables.parameters(), lr=0.05)
        out = tables({"user": users, "history": history})

    Each table is an ordinary parameter, at `NAME.weight`, unless the module is given an optimizer.

    - `tables`: a dict of Table by name, or a list.
    - `features`: a dict of Feature, or of a table's name, by the name of the input. By default each
      table has one feature of its own name. `feature_tables` gives each one's table by position.
    - `pooling`: for features that have none of their own: "sum", "mean", or "none".
    - `bad_ids`: "fail", "skip" or "row_zero".

    With `optimizer`, `fused` or any of the settings of configure(), the tables are buffers and have
    their own optimizer. The only parameter is then `anchor`, a number that makes the output require
    a gradient. `frozen[i]` stops a table's updates, and `lr_factors[i]` multiplies its rate.

    - `optimizer`: "sgd", "momentum_sgd", "adagrad", "rowwise_adagrad", "adam", "adamw", "amsgrad",
      "partial_rowwise_adam", "lamb", "partial_rowwise_lamb" or "lars".
    - `fused`: whether backward() updates the tables, which is the default. Else Optimizer does.
    - `cache`: for cached tables, any of `bytes`, `load_factor`, `policy` and `batches`.
    - `file`, `file_mode`: for tables placed in a file, its path, and "create", "update", "read" or
      "recover". close(), or a `with` block, unlocks the file.
    """

    # torch.distributed.checkpoint wants an attribute for each key of the state dict.
    tote_optimizer = tote_frozen = tote_lr_factors = None

    def __init__(
        self,
        tables: TableSpecs,
        *,
        optimizer: str | None = None,
        fused: bool | None = None,
        features: FeatureSpecs | None = None,
        feature_tables: Sequence[int] | None = None,
        pooling: str = "sum",
        bad_ids: str = "fail",
        output_dtype: torch.dtype = torch.float32,
        cache: Mapping[str, Any] | None = None,
        file: str | os.PathLike[str] | None = None,
        file_mode: str = "create",
        device: torch.device | str | None = None,
        **settings: Any,
    ) -> None:
        schema = resolve(tables, features, feature_tables, pooling, bad_ids, cache)
        self._set_up(schema, output_dtype, optimizer, fused, settings)
        place = device_from(device)
        if self._optimizer is None:
            if file is not None or any(table.placement != "device" for table in self.tables):
                raise ToteError(
                    "tables in a file or in the host's memory cannot be parameters; give the "
                    'module an optimizer, such as optimizer="sgd"'
                )
            self._adopt_parameters(allocate_arrays(self._plan, place).weights)
            self._randomize()
        elif file is not None and file_mode == "create" and not os.path.lexists(file):
            self._create_file(place, file)
        else:
            self._allocate(place, file, file_mode)
            self._randomize(keep=file is not None and file_mode != "create")

    def _create_file(self, device: torch.device, path: str | os.PathLike[str]) -> None:
        """Fills the file under another name, so that `path` is either missing or whole."""
        partial = os.fsdecode(path) + ".partial"
        self._allocate(device, partial, "create")
        try:
            self._randomize()
            os.rename(partial, path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(partial)
            raise

    def _set_up(
        self,
        schema: Schema,
        output_dtype: torch.dtype,
        optimizer: str | None,
        fused: bool | None,
        settings: Mapping[str, Any],
    ) -> None:
        """Initializes all but the tables' tensors."""
        for index, table in enumerate(schema.tables):
            if isinstance(table.dtype, str) or table.remap != "none":
                raise ToteError(f"tables[{index}] is quantized or pruned; use QuantizedTables")
        kind, own_settings = choose_optimizer(optimizer, settings)
        super().__init__(schema, schema.plan(kind), output_dtype)
        self._route = CompiledGradients()
        self._optimizer: OwnOptimizer | None = None
        if optimizer is not None or fused is not None or settings:
            self._add_optimizer(fused is None or bool(fused), own_settings)

    def _add_optimizer(self, fused: bool, settings: dict[str, Any]) -> None:
        self._optimizer = OwnOptimizer(self._plan, fused, settings)
        self.anchor = Parameter(torch.zeros(1, dtype=torch.float32, device=CPU))
        self.frozen = torch.zeros(len(self.tables), dtype=torch.bool, device=CPU)
        self.lr_factors = torch.ones(len(self.tables), dtype=torch.float32, device=CPU)

    def _own_optimizer(self) -> OwnOptimizer:
        if self._optimizer is None:
            raise ToteError(
                "the tables are ordinary parameters, with their gradients in .grad and their state "
                'in your optimizer; for an optimizer of their own, pass one, as optimizer="sgd"'
            )
        return self._optimizer

    @property
    def fused(self) -> bool:
        """Whether backward() updates the tables."""
        return self._optimizer is not None and self._optimizer.fused

    @property
    def skipped_steps(self) -> int:
        """How many gradients the module's own optimizer has dropped for not being finite."""
        return int(self._own_optimizer().skipped)

    # Moving, copying and saving

    def _adopt(self, arrays: Arrays) -> None:
        """Also brings the small tensors to the tables. The meta device would lose their values."""
        super()._adopt(arrays)
        anchor, device = self.anchor, self._device()
        if anchor.is_meta != (device.type == "meta"):
            self.anchor = Parameter(torch.zeros_like(anchor, device=device), anchor.requires_grad)
        elif anchor.device != device:
            anchor.data, anchor.grad = anchor.data.to(device), None
        near = CPU if device.type == "meta" and not self.frozen.is_meta else device
        self.frozen, self.lr_factors = self.frozen.to(near), self.lr_factors.to(near)
        self._restored()

    def _restored(self) -> None:
        if self._optimizer is not None:
            self._optimizer.serve(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "EmbeddingTables":
        def spare_anchor(tensor: Tensor) -> Tensor:
            return tensor if tensor is self.anchor or tensor is self.anchor.grad else fn(tensor)

        self._route.forget()
        return super()._apply(spare_anchor if self._are_buffers else fn, recurse)

    def _saves_updates(self) -> bool:
        return True

    def _unsaved_keys(self) -> tuple[str, ...]:
        return ("anchor",)

    def _notes(self) -> dict[str, Tensor]:
        if self._optimizer is None:
            return {}
        kind = torch.tensor([plan_of(self._plan).info.optimizer], device=CPU)
        values = kind, self.frozen.clone(), self.lr_factors.clone()
        return dict(zip((OPTIMIZER_KEY, FROZEN_KEY, LR_FACTORS_KEY), values, strict=True))

    def _check_notes(self, notes: Mapping[str, Tensor], has_states: bool) -> str:
        own = plan_of(self._plan).info.optimizer
        saved = int(notes.get(OPTIMIZER_KEY, own))
        if saved == own or not has_states:
            return ""
        names = {kind: name for name, kind in words("optimizer").items()}
        return (
            f"has the state of {names.get(saved, saved)}, but the module's optimizer is "
            f"{names[own]}; use that one, or load only the weights, with strict=False"
        )

    def _load_notes(self, notes: Mapping[str, Tensor]) -> None:
        """Keeps what the caller has already frozen or scaled, where the saved module had not."""
        if FROZEN_KEY in notes:
            self.frozen |= notes[FROZEN_KEY].to(self.frozen)
        if LR_FACTORS_KEY in notes:
            saved = notes[LR_FACTORS_KEY].to(self.lr_factors)
            self.lr_factors.copy_(torch.where(saved != 1, saved, self.lr_factors))

    def _saved_metadata(self) -> dict[str, str]:
        entries, notes = super()._saved_metadata(), self._notes()
        for key, usual in (FROZEN_KEY, False), (LR_FACTORS_KEY, 1.0):
            if key in notes and any(value != usual for value in notes[key].tolist()):
                entries[key] = json.dumps(notes[key].tolist())
        return entries

    def _saved_step(self) -> Any:
        own = self._optimizer
        return ffi.NULL if own is None else _ops.step_of(own.tensor.tolist())

    def reset_parameters(self) -> None:
        """Draws each table's weights between -1 and 1 over the root of its rows. State stays.

        A table's `padding_idx` gets a row of zeros.
        """
        self._randomize()

    def _randomize(self, keep: bool = False) -> None:
        """Takes a seed from PyTorch's generator even if the weights are kept as they are."""
        seed = int(torch.randint(2**62, (), device="cpu"))
        if keep or self._device().type == "meta":
            return
        call = self._call()
        bound, weights = self._bound(call), self._weights()
        with self._changing():
            for index, table in enumerate(self.tables):
                limit = max(table.rows, 1) ** -0.5
                call.run_on(bound, lib.tote_tables_randomize, index, seed, -limit, limit)
                if table.padding_idx is not None:
                    weights[index].detach()[table.padding_idx] = 0
        torch.autograd.graph.increment_version(weights)

    # Lookups

    def _look_up(self, tensors: list[Tensor], batch: Batch) -> Tensor:
        own, plan, dtype = self._optimizer, self._plan, self.output_dtype
        if own is None:
            return look_up(plan, tensors, batch, dtype, self._route)
        if not torch.is_grad_enabled():
            return _ops.operators(batch.ids).lookup(plan, tensors, *batch, dtype)
        lookup = anchored_lookup if _ops.is_plain(batch.ids) else torch.ops.tote.anchored_lookup
        return lookup(
            plan,
            tensors,
            *batch,
            dtype,
            self._parameters["anchor"],
            own.tensor,
            own.refusal(self),
            self.training,
        )

    def forward(
        self,
        ids: Ids,
        offsets: Tensor | None = None,
        weights: Tensors | None = None,
        batch_sizes: list[int] | None = None,
        divisors: Tensor | None = None,
    ) -> Tensors:
        """Looks up features by name, or a flat batch of bags.

        By name, `ids` is a dict with any of the features, and the result is a dict too. A feature
        is a tensor of ids, whose last dimension holds a bag if it has several; or it is jagged, as
        a nested tensor or a pair of ids and offsets. `weights` is then a dict as well.

        A flat batch pools each bag `ids[offsets[i] : offsets[i + 1]]`, and gives [sample][feature,
        column]. The bags go feature by feature, and `offsets` ends with the number of ids.
        `weights` has a factor for each id, and can have a gradient. With `batch_sizes`, a flat list
        by feature and rank, the output is flat. Under mean pooling, `divisors` stands for the bags'
        lengths.
        """
        return self._forward(ids, offsets, weights, batch_sizes, divisors)

    # The module's own optimizer

    def _finish_backward(self, backward: BackwardPass, gradients: list[BatchGradient]) -> None:
        finish_backward(self, backward, gradients)

    def configure(self, **settings: Any) -> None:
        """Changes the settings of the module's own optimizer. One that it lacks is refused.

        They are lr, eps, betas, momentum, dampening, nesterov, eta, weight_decay, l2_decay,
        lr_decay, initial_accumulator_value, max_gradient, max_norm, stochastic_rounding and seed.
        A module that had no optimizer gets fused SGD.
        """
        if self._optimizer is not None:
            self._optimizer.configure(settings)
        elif settings:
            parameters, device = self._weights(), self._device()
            self._add_optimizer(True, settings)
            self.frozen.copy_(torch.tensor([not each.requires_grad for each in parameters]))
            nothing = [torch.zeros(0, dtype=torch.uint8, device=device) for _ in range(2)]
            updates = torch.zeros(1, dtype=torch.int64, device=device)
            weights = [each.detach() for each in parameters]
            self._adopt(Arrays(weights, [[] for _ in weights], nothing[0], nothing[1], updates))

    def _unfused(self) -> OwnOptimizer:
        if self._own_optimizer().fused:
            raise ToteError("the tables are fused, so they keep no gradient; pass fused=False")
        return self._own_optimizer()

    def reserve(self, ids: int) -> None:
        """With fused=False, makes room ahead of time for the gradient of this many ids."""
        self._unfused().collected.reserve(ids)

    def gradient(self) -> tuple[Tensor, Tensor]:
        """With fused=False, returns the distinct rows that have a gradient, and that gradient.

        Rows are numbered through all tables. A change to the values, such as clipping, reaches the
        next step. It waits for the device.
        """
        own = self._unfused()
        with own.lock:
            own.has_stepper = own.was_edited = True
            own.collected.coalesce()
            return own.collected.in_use()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Resets the gradients, and also drops what tables with fused=False have collected."""
        super().zero_grad(set_to_none)
        if self._optimizer is not None:
            self._optimizer.drop_gradient(self)

    def state(self, table: int | str) -> list[Tensor]:
        """Returns views of the state that the module's own optimizer keeps for a table.

        Each is [row][column], or [row][1] if it is row-wise.
        """
        self._own_optimizer()
        _, *states = self._holders[self._index(table)]._buffers.values()
        return [self._view(state) for state in states]

    # Other forms

    def quantize(
        self,
        dtype: DType | Mapping[str, DType],
        *,
        keep: float | Mapping[str, float] = 1.0,
        remap: str = "array",
        exponent_bias: int | None = None,
    ) -> QuantizedTables:
        """Returns a copy for serving, whose `report` has each table's size and error.

            served = tables.quantize({"user": "int4", "genre": torch.float16}, keep={"user": 0.5})

        - `dtype`: "int8", "int4", "int2", "fp8" or a float dtype; or a dict of those by table, in
          which a table that is not named keeps its type. A table whose values are too small for its
          type is refused.
        - `keep`: the share of rows that pruning leaves, which are those of the largest norm; or a
          dict of shares. An id that was pruned reads as zeros.
        - `remap`: how a pruned table finds a row: "array", or "hash" if few rows stay.
        - `exponent_bias`: for "fp8" tables, whose values then reach 240 * 2 ** (7 - exponent_bias).
          By default each gets the largest bias that holds its values.

        Tables that were in a file come into memory.
        """
        return quantize_tables(self, QuantizedTables, dtype, keep, remap, exponent_bias)

    @classmethod
    def from_bags(cls, bags: Iterable[torch.nn.EmbeddingBag], **options: Any) -> "EmbeddingTables":
        """Returns one module with a copy of these bags' weights. A bag listed twice is one table.

        It keeps their mode, padding, device and type, and what is frozen. `options` are the
        constructor's.
        """
        bags = list(bags)
        for index, bag in enumerate(bags):
            choose(f"bags[{index}].mode", bag.mode, dict.fromkeys(["sum", "mean"]))
            choose(f"bags[{index}].weight.dtype", bag.weight.dtype, FLOAT_TYPES)
            for name in ("max_norm", "scale_grad_by_freq"):
                if (value := getattr(bag, name)) is not None and value is not False:
                    raise ToteError(f"bags[{index}].{name} is {value}, which Tote lacks; unset it")
        weights = list({id(bag.weight): bag.weight for bag in bags}.values())
        positions = {id(weight): index for index, weight in enumerate(weights)}
        if weights:
            options = {"device": weights[0].device, "output_dtype": weights[0].dtype} | options
        features = {
            str(index): Feature(positions[id(x.weight)], pooling=x.mode, padding_idx=x.padding_idx)
            for index, x in enumerate(bags)
        }
        shapes = [Table(len(weight), weight.shape[1], weight.dtype) for weight in weights]
        module = cls(shapes, features=features, **options)
        for index, weight in enumerate(weights):
            module.weight(index).detach().copy_(weight.detach())
            if module._are_buffers:
                module.frozen[index] = not weight.requires_grad
            else:
                module.weight(index).requires_grad_(weight.requires_grad)
        return module


def join_bags(
    ids: Sequence[Tensor], offsets: Sequence[Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the ids and offsets of one flat batch, from what several nn.EmbeddingBag took.

    That is a 2-D tensor of ids for each, or 1-D ids and where each bag starts. Leave out the last
    offset of a bag that has `include_last_offset`.
    """
    if offsets is None:
        if any(part.dim() != 2 for part in ids):
            raise ToteError("offsets is None, but some ids are not 2-D; pass where each bag starts")
        offsets = [torch.arange(part.shape[0], device=part.device) * part.shape[1] for part in ids]
    counts = [part.shape[0] for part in offsets]
    if not 0 < len(ids) == len(offsets) or any(count != counts[0] for count in counts):
        found = f"{len(ids)} features have offsets of lengths {counts}"
        raise ToteError(f"{found}; give each feature the same number of bags")
    starts = [0, *itertools.accumulate(part.numel() for part in ids)]
    shifted = [part + start for part, start in zip(offsets, starts, strict=False)]
    shifted.append(offsets[0].new_full((1,), starts[-1]))
    return torch.cat([part.flatten() for part in ids]), torch.cat(shifted)
