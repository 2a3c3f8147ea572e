"""Implements a module's own optimizer, which takes the gradients of each backward pass."""

import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tote import ToteError
from tote._locks import new_lock
from tote._native import check, lib, struct
from tote.torch._anchored import drop_anchor_gradient, take_gradients
from tote.torch._backward_pass import BackwardPass, current_pass
from tote.torch._batch_gradient import BatchGradient, RowGradients
from tote.torch._call import Call, call_on
from tote.torch._loss_scale import loss_scale_of, watch_grad_scalers
from tote.torch._ops import HeldTensors, apply_gradient
from tote.torch._plan import plan_of
from tote.torch._replicas import replicated
from tote.torch._settings import checked, settings_in
from tote.torch._skipped import SkippedSteps
from tote.torch._tensors import CPU, is_capturing
from tote.torch._tracing import is_exporting

if TYPE_CHECKING:
    from tote.torch._training import EmbeddingTables

ADVICE = "make the tables with no optimizer setting and train them with tote.torch.optim"


class OwnOptimizer:
    """Holds the settings and the bookkeeping of a module's own optimizer.

    If it is fused, it updates the tables when a backward pass ends. If not, it collects the pass's
    gradients until Optimizer.step() applies them.
    """

    def __init__(self, plan: str, fused: bool, settings: dict[str, Any], skipped: int = 0) -> None:
        self._plan, self.fused = plan, fused
        defaults = struct("step")
        check(lib.tote_step_defaults(plan_of(plan).embedding, defaults))
        self.settings, self.tensor = checked(plan, settings_in(defaults) | settings)
        self.skipped = SkippedSteps(skipped)
        self._was_skipped = torch.zeros(1, dtype=torch.int32, device=CPU)
        # A captured graph reads the rate from here, and has all other settings built in.
        self._rate = torch.full((1,), self.settings["lr"], dtype=torch.float32, device=CPU)
        self._is_captured = False
        self.zero: Tensor | None = None  # A fused step's gradient of the anchor is an alias of it.
        self.collected = RowGradients(plan, CPU)
        self.lock = new_lock()  # Calls let go of the GIL, and threads may share a module.
        self.has_stepper = False  # whether an Optimizer, or the user, takes what is collected
        self.was_edited = False  # whether the user has had the collected values to change
        self.hooked_anchor: tuple[Tensor, ...] = ()
        self._anchor_version = 0  # when gradients were last collected
        watch_grad_scalers()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the gradient out of a copy, as a parameter does."""
        arguments = self._plan, self.fused, self.settings, int(self.skipped)
        return OwnOptimizer, arguments, {"has_stepper": self.has_stepper}

    def configure(self, settings: dict[str, Any]) -> None:
        """Checks and changes some settings."""
        new, tensor = checked(self._plan, self.settings | settings)
        for name, value in new.items() if self._is_captured else ():
            if name != "lr" and value != self.settings.get(name, 0):
                raise ToteError(
                    f"{name} would become {value}, but a captured graph has the old value built "
                    "in; change only lr, or set it before the capture"
                )
        self.settings = new
        self.tensor.data.copy_(tensor)  # .data, as a compiled forward may have saved it
        self._rate.fill_(new["lr"])

    def replan(self, plan: str) -> None:
        """Follows tables that have grown, which have collected no gradient."""
        self._plan, self.collected = plan, RowGradients(plan, self._rate.device)

    def _current(self, tables: "EmbeddingTables", gradient: BatchGradient) -> BatchGradient:
        """Returns a gradient for the tables as they are now, which may have changed owners or size.

        The caller holds the lock, without which another thread could give the rows away.
        """
        batch = gradient.batch
        if gradient.origin is not None:
            ids, stamp = gradient.origin
            rows = tables._admission.rows_now(tables, batch._replace(ids=ids), batch.ids, stamp)
            batch = batch._replace(ids=rows)
        is_same = batch.ids is gradient.batch.ids and gradient.plan == self._plan
        return gradient if is_same else BatchGradient(self._plan, batch, gradient.gradient)

    def attach(self, tables: "EmbeddingTables") -> None:
        """Hooks the gradient of the module's anchor, and moves its own tensors to that device."""
        anchor = tables.anchor
        if not anchor.is_meta:
            with torch.inference_mode(False):
                self.skipped.move(anchor.device)
                self._was_skipped = self._was_skipped.to(anchor.device)
                self._rate = self._rate.to(anchor.device)
                self.collected.move(anchor.device)
                if self.fused and (self.zero is None or self.zero.device != anchor.device):
                    self.zero = torch.zeros_like(anchor)
        if not (self.hooked_anchor and self.hooked_anchor[0] is anchor):
            self.hooked_anchor, was_trained = (anchor,), anchor.requires_grad
            hook = functools.partial(_on_anchor_gradient, weakref.ref(tables))
            anchor.requires_grad_().register_post_accumulate_grad_hook(hook)
            anchor.requires_grad_(was_trained)

    def refusal(self, tables: "EmbeddingTables") -> str:
        """Returns why a lookup that is made now could not train the tables, or else ""."""
        if is_compiling() and is_exporting():
            return f"an exported program cannot update fused tables; freeze them, or {ADVICE}"
        if tables._parameters["anchor"] is not self.hooked_anchor[0]:
            return f"the tables' anchor was replaced, as FSDP does; freeze them, or {ADVICE}"
        return ""

    def _captured_rate(self) -> Tensor | None:
        """Returns the tensor that holds the learning rate, if a graph is being captured."""
        if not is_capturing(self._rate):
            return None
        self._is_captured = True
        return self._rate

    def _step(self, tables: "EmbeddingTables", call: Call, loss_scale: Tensor | None) -> Any:
        step = call.step(self.tensor, tables.lr_factors, tables.frozen)
        step.device_learning_rate = call.input("lr", self._captured_rate())
        step.device_loss_scale = call.input("loss_scale", loss_scale)
        return step

    def _finish_step(self, tables: "EmbeddingTables", tensors: Sequence[Tensor]) -> None:
        tables._note_change(tensors)
        tables._admission.steps += 1

    def _apply_batch(
        self,
        tables: "EmbeddingTables",
        source: BatchGradient,
        loss_scale: Tensor | None,
        rate: Tensor | None,
        skipped: Tensor,
    ) -> None:
        """Takes one step on the gradient of one lookup, and writes whether that was skipped."""
        updates, marks = tables._buffers["updates"], tables._changes.marks
        tensors = tables._bound_tensors()
        holder = tensors.holder if type(tensors) is HeldTensors else None
        apply_gradient(
            self._plan,
            tensors if holder is None else (),
            *source.batch,
            source.gradient,
            self.tensor,
            tables.lr_factors,
            tables.frozen,
            loss_scale,
            skipped,
            rate,
            updates,
            marks if marks is not None and marks.device == updates.device else None,
            holder,
        )
        self._finish_step(tables, tensors)

    def _apply_rows(
        self,
        tables: "EmbeddingTables",
        rows: RowGradients,
        loss_scale: Tensor | None,
        skipped: Tensor,
        skip: Tensor | None = None,
        checks: bool = True,
    ) -> None:
        """Takes one step on summed gradients, and writes whether that was skipped."""
        call = call_on(self._plan, self._rate)
        step = self._step(tables, call, loss_scale)
        step.loss_scale = float(checks)  # Any scale makes the library look for an overflow.
        step.skipped = call.output("skipped", skipped)
        step.skip = call.input("skip", skip)
        rows.apply(call, tables._bound(call), step)
        self._finish_step(tables, tables._weights())

    def update(
        self, tables: "EmbeddingTables", gradients: list[BatchGradient], scale: Tensor | None
    ) -> None:
        """Makes one update from all the lookups of a backward pass."""
        scale = None if scale is None else scale.to(self._rate.device)
        with self.lock:
            rate = self._captured_rate()
            skipped = self.skipped.new_flag() if rate is None else self._was_skipped
            if len(gradients) == 1:
                self._apply_batch(tables, self._current(tables, gradients[0]), scale, rate, skipped)
            else:
                total, call = RowGradients(self._plan, self._rate.device), tables._call()
                for gradient in gradients:
                    step = self._step(tables, call, scale)
                    step.loss_scale = 1  # so that a clamp keeps an overflow
                    total.add(self._current(tables, gradient), step)
                self._apply_rows(tables, total, scale, skipped)
            if rate is not None:
                self.skipped.total += skipped
            # A GradScaler looks for an overflow in the gradients of parameters.
            probe = None if scale is None else torch.where(skipped != 0, torch.nan, 0.0)
        if probe is None:
            drop_anchor_gradient(self.hooked_anchor[0])
        else:
            self.hooked_anchor[0].grad = probe

    def collect(self, tables: "EmbeddingTables", gradients: list[BatchGradient]) -> None:
        """Adds a pass's gradients to those that wait for a step, unless one is not finite."""
        anchor = tables.anchor
        stepped_by_another = anchor._version != self._anchor_version
        if self.collected.may_have_entries() and stepped_by_another and not self.has_stepper:
            raise ToteError(
                "the tables have fused=False, and an optimizer has stepped, but nothing applies "
                f"their gradient; also step a tote.torch.Optimizer(model), or {ADVICE}"
            )
        self._anchor_version = anchor._version
        probe = sum(gradient.overflow_probe for gradient in gradients)
        with self.lock:
            call, is_bad = tables._call(), torch.as_tensor(probe).isnan()
            frozen = tables.frozen | is_bad
            for gradient in gradients:
                step = call.step(self.tensor, frozen=frozen)
                self.collected.add(self._current(tables, gradient), step)
            self.skipped.total += is_bad
            anchor.grad += probe

    def take_step(
        self, tables: "EmbeddingTables", loss_scale: Tensor | None, overflowed: Tensor | None
    ) -> None:
        """Applies the collected gradients, and drops them."""
        device = self._rate.device
        with self.lock:
            skip = self.collected.is_empty()
            if loss_scale is not None and overflowed is not None:
                loss_scale = loss_scale.to(device, torch.float32)
                skip |= torch.as_tensor(overflowed, device=device) != 0
            skipped, checks = self._was_skipped, self.was_edited
            self._apply_rows(tables, self.collected, loss_scale, skipped, skip.int(), checks)
            self.skipped.total += skipped * ~skip
            self.drop_gradient(tables)

    def drop_gradient(self, tables: "EmbeddingTables") -> None:
        """Drops the collected gradients, and that of the anchor."""
        drop_anchor_gradient(tables.anchor)
        self.was_edited = False
        if not self.fused:
            self.collected.clear()


def _on_anchor_gradient(reference: "weakref.ref[EmbeddingTables]", anchor: Tensor) -> None:
    """Runs in backward(), after all of a module's lookups. It does not run in autograd.grad()."""
    tables = reference()
    if tables is None or anchor.is_meta:
        return
    wrapper = replicated.get(tables) if replicated else None
    if wrapper and wrapper() and not tables.frozen.all():
        raise ToteError(
            "DistributedDataParallel cannot exchange the gradient of tables that have their own "
            f"optimizer, so each rank would train its own; {ADVICE}, or shard them with TorchRec"
        )
    gradients = take_gradients(anchor)
    for gradient in gradients:
        if not gradient.from_training and tables.fused:
            raise ToteError(
                "this backward pass would update fused tables that were looked up in eval() mode; "
                "call train(), or freeze them with requires_grad_(False), or use autograd.grad"
            )
    current_pass().when_done(tables._finish_backward, *gradients)


def finish_backward(
    tables: "EmbeddingTables", backward: BackwardPass, gradients: list[BatchGradient]
) -> None:
    """Applies or collects a module's gradients at the end of a backward pass."""
    own = tables._own_optimizer()
    if gradients and own.fused:
        own.update(tables, gradients, loss_scale_of(backward, gradients))
    elif gradients:
        with torch.no_grad():
            own.collect(tables, gradients)
