"""Provides EmbeddingTables, the module of trainable tables."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from tote import ToteError
from tote._files import FROZEN_KEY, LR_FACTORS_KEY
from tote._native import choose, ffi, lib, words
from tote._schema import Feature, FeatureSpecs, random_range
from tote._settings import choose_optimizer
from tote.torch import _ops
from tote.torch._admission import Admission
from tote.torch._anchored import anchored_lookup
from tote.torch._arrays import Arrays, allocate_arrays
from tote.torch._backward_pass import BackwardPass
from tote.torch._batch_gradient import BatchGradient
from tote.torch._call import Batch
from tote.torch._changes import Originals
from tote.torch._fused import OwnOptimizer, finish_backward
from tote.torch._growth import grow
from tote.torch._keyed_lookup import look_up_keyed
from tote.torch._parameters import CompiledGradients, look_up
from tote.torch._plan import plan_of
from tote.torch._quantized import DType, QuantizedTables, quantize_tables
from tote.torch._schema import FLOAT_TYPES, Schema, Table, TableSpecs, resolve
from tote.torch._state_dict import OPTIMIZER_KEY
from tote.torch._step_tensor import step_of
from tote.torch._tables import Ids, Tables, Tensors, device_from
from tote.torch._tensors import CPU
from tote.torch._watch import watch


class EmbeddingTables(Tables):
    """Holds several trainable embedding tables, and looks them all up in one call.

    Each table is an ordinary parameter, at `NAME.weight`, unless the module is given an optimizer.

    - `tables`: a dict of Table by name, or a list.
    - `features`: a dict of Feature, or of a table's name, by the name of the input. By default each
      table has one feature of its own name.
    - `feature_tables`: in place of `features`, the position of each feature's table.
    - `pooling`: "sum", "mean" or "none", for features that have none of their own.
    - `bad_ids`: what an id outside its table does: "fail", "skip" or "row_zero".
    - `output_dtype`: torch.float32, float16 or bfloat16.
    - `device`: where the tables are made; by default PyTorch's default device.

    With `optimizer`, `fused` or any of the settings of configure(), the tables are buffers and have
    their own optimizer. The only parameter is then `anchor`, a number that makes the output require
    a gradient. `frozen[i]` stops a table's updates, and `lr_factors[i]` multiplies its rate.

    - `optimizer`: "sgd", "momentum_sgd", "adagrad", "rowwise_adagrad", "adam", "adamw", "amsgrad",
      "partial_rowwise_adam", "lamb", "partial_rowwise_lamb", "lars", "counter_adagrad" or
      "cowclip_adagrad".
    - `fused`: whether backward() updates the tables, which is the default. If it is False,
      Optimizer.step() does.
    - `cache`: for cached tables, a dict with any of `bytes`, `load_factor`, `policy` and `batches`.
    - `file`, `file_mode`: for tables placed in a file, its path, and "create", "update", "read" or
      "recover". close(), or a `with` block, unlocks the file.
    - `settings`: the optimizer's settings, as in configure().

    Example:

        >>> tables = EmbeddingTables({"user": Table(99, 8), "seen": Table(50, 4, pooling="mean")})
        >>> optimizer = tote.torch.optim.Adagrad(tables.parameters(), lr=0.05)
        >>> output = tables({"user": tensor([1, 2]), "seen": tensor([[3, 4, 5], [6, 7, 8]])})
        >>> (output["user"].sum() + output["seen"].sum()).backward()
        >>> optimizer.step()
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
            arrays = allocate_arrays(self._plan, place)
            self._adopt_parameters(arrays.weights, arrays)
            self._randomize()
        else:
            try:
                self._allocate(place, file, file_mode)
                self._randomize(keep=file is not None and file_mode != "create")
            except BaseException:
                if file is not None and file_mode == "create" and self._file is not None:
                    os.unlink(file)  # After a kill, the library's mark shows that it is unfinished.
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
        schema.check_trainable()
        kind, own_settings = choose_optimizer(optimizer, settings)
        super().__init__(schema, schema.plan(kind), output_dtype)
        # Gradients name rows, so they have a plan in which keyed tables are ordinary ones.
        self._rows_plan = schema.on_rows().plan(kind) if self._keyed else self._plan
        self._compiled_gradients, self._admission = CompiledGradients(), Admission()
        self._optimizer: OwnOptimizer | None = None
        if optimizer is not None or fused is not None or settings:
            self._add_optimizer(fused is None or bool(fused), own_settings)

    def _add_optimizer(self, fused: bool, settings: dict[str, Any]) -> None:
        with torch.inference_mode(False):
            self._optimizer = OwnOptimizer(self._rows_plan, fused, settings)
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
        """Tells whether backward() updates the tables.

        Example:

            >>> EmbeddingTables([Table(99, 8)], optimizer="sgd").fused
            True
        """
        return self._optimizer is not None and self._optimizer.fused

    @property
    def skipped_steps(self) -> int:
        """Returns how many gradients the module's own optimizer has dropped for not being finite.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8)}, optimizer="sgd")
            >>> (tables({"user": tensor([1])})["user"] * torch.inf).sum().backward()
            >>> tables.skipped_steps
            1
        """
        return int(self._own_optimizer().skipped)

    # Moving, copying and saving

    def _adopt(self, arrays: Arrays) -> None:
        """Also moves the anchor, `frozen` and `lr_factors` to the tables' device.

        The last two stay off the meta device, which would lose their values.
        """
        super()._adopt(arrays)
        anchor, device = self.anchor, self._device()
        near = CPU if device.type == "meta" and not self.frozen.is_meta else device
        with torch.inference_mode(False):
            if anchor.is_meta != (device.type == "meta"):
                zero = torch.zeros_like(anchor, device=device)
                self.anchor = Parameter(zero, anchor.requires_grad)
            elif anchor.device != device:
                anchor.data, anchor.grad = anchor.data.to(device), None
            self.frozen, self.lr_factors = self.frozen.to(near), self.lr_factors.to(near)
        self._restored()

    def _restored(self, is_copy: bool = False) -> None:
        if self._optimizer is not None:
            self._optimizer.attach(self)
        if self._keyed:
            self._admission.attach(self)
            watch(self)
        if is_copy and self._changes.revision.any():
            self._start_tracking()
        elif self._device().type == "cuda":  # A graph may be captured before the first save.
            self._changes.allocate(self)
            watch(self)

    def _start_tracking(self, originals: Originals | None = None) -> None:
        """Tracks changes from now on, in tables that are just as their revision says."""
        if self._device().type != "meta":
            self._changes.allocate(self)
            self._changes.remember(self, originals)
            watch(self)

    def _track_changes(self, for_copy: bool = True, for_delta: bool = False) -> None:
        self._changes.catch_up(self)
        if for_copy:
            self._changes.compare_rows(self, for_delta)
        else:
            self._changes.find_writes(self)
        watch(self)

    def _replacing_ids(self, resets_own_state: bool) -> AbstractContextManager[None]:
        return self._admission.replacing_ids(self, resets_own_state)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "EmbeddingTables":
        def spare_anchor(tensor: Tensor) -> Tensor:
            return tensor if tensor is self.anchor or tensor is self.anchor.grad else fn(tensor)

        self._compiled_gradients.forget()
        return super()._apply(spare_anchor if self._are_buffers else fn, recurse)

    def _step_locks(self) -> set[Any]:
        return super()._step_locks() if self._optimizer is None else {self._optimizer.lock}

    def _saves_updates(self) -> bool:
        return True

    def _unsaved_keys(self) -> tuple[str, ...]:
        return "anchor", "remap"

    def _extras(self) -> dict[str, Tensor]:
        if self._optimizer is None:
            return {}
        kind = torch.tensor([plan_of(self._plan).info.optimizer], device=CPU)
        values = kind, self.frozen.clone(), self.lr_factors.clone()
        return dict(zip((OPTIMIZER_KEY, FROZEN_KEY, LR_FACTORS_KEY), values, strict=True))

    def _check_extras(self, extras: Mapping[str, Tensor], has_states: bool) -> str:
        own = plan_of(self._plan).info.optimizer
        saved = int(extras.get(OPTIMIZER_KEY, own))
        if saved == own or not has_states:
            return ""
        names = {kind: name for name, kind in words("optimizer").items()}
        return (
            f"has the state of {names.get(saved, saved)}, but the module's optimizer is "
            f"{names[own]}; use that one, or load only the weights, with strict=False"
        )

    def _load_extras(self, extras: Mapping[str, Tensor]) -> None:
        """Keeps what the caller has already frozen or scaled, where the saved module had not."""
        if FROZEN_KEY in extras:
            self.frozen |= extras[FROZEN_KEY].to(self.frozen)
        if LR_FACTORS_KEY in extras:
            saved = extras[LR_FACTORS_KEY].to(self.lr_factors)
            self.lr_factors.copy_(torch.where(saved != 1, saved, self.lr_factors))

    def _saved_step(self) -> Any:
        own = self._optimizer
        return ffi.NULL if own is None else step_of(own.tensor.tolist())

    def reset_parameters(self) -> None:
        """Draws each table's weights uniformly between `-1 / sqrt(rows)` and `1 / sqrt(rows)`.

        A table's `padding_idx` gets a row of zeros. The optimizer's state stays as it is. A keyed
        table is emptied.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8)], device="meta").to_empty(device="cpu")
            >>> tables.reset_parameters()
        """
        self._randomize()
        for index in self._keyed if self._device().type != "meta" else ():
            self.erase_ids(index, self.stored_ids(index).to(self._device()))

    def _randomize(self, keep: bool = False) -> None:
        """Takes a seed from PyTorch's generator even if the weights are kept as they are."""
        seed = int(torch.randint(2**62, (), device="cpu"))
        if keep or self._device().type == "meta":
            return
        call = self._call()
        bound, weights = self._bound(call), self._weights()
        with self._changing():
            for index, table in enumerate(self.tables):
                if table.keyed:  # Its rows get their weights with their ids.
                    continue
                call.run_on(bound, lib.tote_tables_randomize, index, seed, *random_range(table))
                if table.padding_idx is not None:
                    weights[index].detach()[table.padding_idx] = 0
        torch.autograd.graph.increment_version(weights)

    # Lookups

    def _look_up(self, tensors: Sequence[Tensor], batch: Batch) -> Tensor:
        if self._keyed:
            return look_up_keyed(self, tensors, batch)
        own, plan, dtype = self._optimizer, self._plan, self.output_dtype
        if own is None:
            return look_up(plan, tensors, batch, dtype, self._compiled_gradients)
        if not torch.is_grad_enabled():
            return _ops.lookup(plan, tensors, *batch, dtype)
        return anchored_lookup(
            plan,
            tensors,
            batch,
            dtype,
            anchor=self._parameters["anchor"],
            settings=own.tensor,
            refusal=own.refusal(self),
            training=self.training,
            zero=own.zero,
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

        By name, the result is a dict with a tensor for each feature that was given.

        - `ids`: a dict with any of the features. Each is a tensor of ids, whose last dimension
          holds a bag if it has several dimensions; or it is jagged, as a nested tensor or a pair of
          ids and offsets.
        - `weights`: a dict with a factor for each id of some pooled features.

        For a flat batch, the result has a row for each sample, with the features side by side.

        - `ids`, `offsets`: bag i is `ids[offsets[i] : offsets[i + 1]]`. The bags go feature by
          feature, and `offsets` ends with the number of ids.
        - `weights`: a factor for each id, which can have a gradient.
        - `batch_sizes`: the number of bags for each feature and rank, as a flat list, if those
          differ. The result is then flat.
        - `divisors`: under mean pooling, what each bag is divided by in place of its length.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8), "seen": Table(50, 4)})
            >>> tables({"seen": (tensor([3, 4, 5]), tensor([0, 2, 3]))})["seen"].shape
            torch.Size([2, 4])
            >>> tables(tensor([1, 2, 3, 4, 5]), tensor([0, 1, 2, 4, 5])).shape
            torch.Size([2, 12])
        """
        return self._forward(ids, offsets, weights, batch_sizes, divisors)

    # The module's own optimizer

    def _finish_backward(self, backward: BackwardPass, gradients: list[BatchGradient]) -> None:
        finish_backward(self, backward, gradients)

    def configure(self, **settings: Any) -> None:
        """Changes the settings of the module's own optimizer.

        A module that had no optimizer gets fused SGD.

        - `settings`: any of lr, eps, betas, momentum, dampening, nesterov, eta, weight_decay,
          l2_decay, lr_decay, initial_accumulator_value, max_gradient, max_norm, stochastic_rounding
          and seed; or, named as in tote_step, counter_halflife, counter_rate, counter_strength,
          counter_threshold, counter_start, max_counter, lazy_decay, clip_ratio and clip_floor. One
          that the optimizer lacks is refused.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8)], optimizer="adam")
            >>> tables.configure(lr=0.01, betas=(0.9, 0.99))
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
            shared = (self.remap, self.cache, self.updates) if self._keyed else (*nothing, updates)
            self._adopt(Arrays(weights, [[] for _ in weights], *shared))

    def _unfused(self) -> OwnOptimizer:
        if self._own_optimizer().fused:
            raise ToteError("the tables are fused, so they keep no gradient; pass fused=False")
        return self._own_optimizer()

    def reserve(self, ids: int) -> None:
        """Allocates room ahead of time for the gradient that tables with fused=False collect.

        Call it before capturing a CUDA graph, after which that room cannot grow.

        - `ids`: the largest number of ids that will be looked up between two steps.

        Example:

            >>> EmbeddingTables([Table(99, 8)], fused=False).reserve(4096)
        """
        self._unfused().collected.reserve(ids)

    def gradient(self) -> tuple[Tensor, Tensor]:
        """Returns the distinct rows that have a gradient, and that gradient, under fused=False.

        Rows are numbered through all tables. A change to the values, such as clipping, reaches the
        next step. It waits for the device.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 2)}, fused=False)
            >>> tables({"user": tensor([7, 3, 7])})["user"].sum().backward()
            >>> rows, values = tables.gradient()
            >>> rows.tolist(), values.tolist()
            ([3, 7], [[1.0, 1.0], [2.0, 2.0]])
        """
        own = self._unfused()
        with own.lock:
            own.has_stepper = own.was_edited = True
            own.collected.coalesce()
            return own.collected.in_use()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Resets the gradients, and also drops what tables with fused=False have collected.

        - `set_to_none`: as in nn.Module.zero_grad.

        Example:

            >>> EmbeddingTables([Table(99, 8)], fused=False).zero_grad()
        """
        super().zero_grad(set_to_none)
        if self._optimizer is not None:
            self._optimizer.drop_gradient(self)

    def state(self, table: int | str) -> list[Tensor]:
        """Returns views of the state that the module's own optimizer keeps for a table.

        Each has the shape `[rows, width]`, or `[rows, 1]` if it is row-wise.

        - `table`: the table's name or position.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8)], optimizer="partial_rowwise_adam")
            >>> [state.shape for state in tables.state(0)]
            [torch.Size([99, 8]), torch.Size([99, 1])]
        """
        self._own_optimizer()
        _, *states = self._holders[self._index(table)]._buffers.values()
        return [self._view(state) for state in states]

    # Keyed tables, growth and deltas

    def erase_ids(self, table: int | str, ids: Tensor) -> None:
        """Removes ids from a keyed table, and frees their rows. It ignores those that have none.

        - `table`: the table's name or position.
        - `ids`: a tensor of any shape.

        Example:

            >>> tables = EmbeddingTables({"user": Table(3, 8, keyed=True)})
            >>> output = tables({"user": tensor([70, 50])})
            >>> tables.erase_ids("user", tensor([70]))
            >>> tables.stored_ids("user")
            tensor([-1, 50, -1])
        """
        index, call = self._schema.keyed_position(table), self._call()
        with self._between_steps():
            self._admission.release_rows()
            self._run(lib.tote_tables_erase, index, [call.input("ids", ids)])

    def expire_ids(self, age: int, table: int | str | None = None) -> None:
        """Evicts the ids that training has not looked up for a while, unless they are still held.

        - `age`: the number of optimizer steps since an id's last use, from which on it goes.
        - `table`: a keyed table's name or position; by default all of them.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8, keyed=True)}).expire_ids(100_000)
        """
        arguments = self._schema.expiry(age, table)
        with self._between_steps():
            self._admission.release_old_rows()
            self._run(lib.tote_tables_expire, *arguments)

    def grow_to(self, rows: Mapping[str, int]) -> None:
        """Gives tables more rows, along with their optimizer's state.

        That covers the module's own optimizer and those of tote.torch.optim. The new rows of an
        ordinary table are random, and those of a keyed table are free. All tables are copied, and
        no other thread may use them meanwhile.

        - `rows`: the new number of rows for some tables, by name.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8, keyed=True)})
            >>> tables.grow_to({"user": 200})
            >>> tables.weight("user").shape
            torch.Size([200, 8])
        """
        with self._between_steps(), torch.inference_mode(False), torch.no_grad():
            grow(self, rows)

    def save_delta(
        self, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Writes the rows that have changed since the last delta, for a server's apply_delta().

        The first delta builds on save(), quantize() or load(). A table that was changed by other
        means than Tote's optimizers and methods is written whole.

        Writes through `.data` or NumPy leave no record, so it reads every row and compares its
        checksum. If you make none, set the module's `compares_rows` to False to save that time.

        - `path`: the file to write.
        - `metadata`: as in save().

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8)}, optimizer="sgd")
            >>> tables.save("base.safetensors")
            >>> tables({"user": tensor([1, 2])})["user"].sum().backward()
            >>> tables.save_delta("1.delta")
        """
        self._write_file(lib.tote_delta_save, path, metadata)

    # Other forms

    def quantize(
        self,
        dtype: DType | Mapping[str, DType],
        *,
        keep: float | Mapping[str, float] = 1.0,
        remap: str = "array",
        exponent_bias: int | None = None,
        min_max: bool = False,
    ) -> QuantizedTables:
        """Returns a quantized copy for serving, whose `report` has each table's size and error.

        The copy of a table that is in a file is in memory.

        - `dtype`: "int8", "int4", "int2", "fp8" or a float dtype; or a dict of those by table, in
          which a table that is not named keeps its type. A table whose values are too small for its
          type is refused.
        - `keep`: the share of rows that pruning leaves, which are those of the largest norm; or a
          dict of shares. An id that was pruned reads as zeros.
        - `remap`: how a pruned table finds an id's row: "array", or "hash" if few rows stay.
        - `exponent_bias`: for "fp8" tables, whose values then reach `240 * 2 ** (7 -
          exponent_bias)`. By default each gets the largest bias that holds its values.
        - `min_max`: whether "int4" and "int2" rows take their range from their minimum and maximum,
          as in FBGEMM. By default a search finds a range with less error, which may clip those two.

        Example:

            >>> tables = EmbeddingTables({"user": Table(100, 8), "genre": Table(20, 8)})
            >>> served = tables.quantize({"user": "int4", "genre": torch.half}, keep={"user": 0.5})
            >>> served.tables[0].rows
            50
        """
        return quantize_tables(self, QuantizedTables, dtype, keep, remap, exponent_bias, min_max)

    @classmethod
    def from_bags(cls, bags: Iterable[torch.nn.EmbeddingBag], **options: Any) -> "EmbeddingTables":
        """Returns one module with a copy of the weights of several nn.EmbeddingBag modules.

        It keeps their mode, padding, device and type, and which are frozen.

        - `bags`: the modules, one for each feature. One that is listed twice becomes a shared
          table.
        - `options`: arguments for the constructor of EmbeddingTables.

        Example:

            >>> bags = [nn.EmbeddingBag(99, 8), nn.EmbeddingBag(50, 4)]
            >>> tables = EmbeddingTables.from_bags(bags, optimizer="adagrad", lr=0.05)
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
    """Returns the ids and offsets of one flat batch, from the inputs of several nn.EmbeddingBag.

    - `ids`: for each feature, 2-D ids with a bag in each row, or 1-D ids.
    - `offsets`: for 1-D ids, where each of a feature's bags starts. Leave out the last offset of a
      module that has `include_last_offset`.

    Example:

        >>> tote.torch.join_bags([tensor([[1, 2], [3, 4]]), tensor([[5], [6]])])
        (tensor([1, 2, 3, 4, 5, 6]), tensor([0, 2, 4, 5, 6]))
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
