"""Implements the step of tote.torch.optim, which updates tables that share a batch in one call."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tote import ToteError
from tote._locks import new_lock
from tote._native import lib, struct
from tote.torch._batch_gradient import BatchGradient, plan_for_rows
from tote.torch._binding import with_updates
from tote.torch._call import Call, call_on
from tote.torch._memory import prefer_huge_pages
from tote.torch._parameters import note_step_lock
from tote.torch._plan import FLOATS, plan_of, with_optimizer
from tote.torch._settings import check_step
from tote.torch._sparse_grad import SparseGrad, Term, term_of
from tote.torch._tensors import CPU
from tote.torch._watch import Owners, RowState, mark_step, owners, tote_optimizers

Group = dict[str, Any]
_16_BITS = torch.float16, torch.bfloat16


class Rule(NamedTuple):
    """Says how the kernel updates the parameters of one group."""

    optimizer: int
    states: tuple[str, ...]  # their keys in a parameter's state
    fields: dict[str, Any]  # of tote_step, besides the learning rate and the weight decay
    initial_state: float = 0.0
    needs_count: bool = True  # whether the state has a "step" even where no rounding needs it


class _Member(NamedTuple):
    """Holds a parameter that is to be updated, and the matrix that the kernel sees in its place."""

    parameter: Tensor
    matrix: Tensor
    term: Term
    state: dict[str, Any]


@functools.cache
def _is_rowwise(optimizer: int) -> list[bool]:
    layout = plan_of(with_optimizer(plan_for_rows(1, 2), optimizer)).state_layout(0)
    return [state.width == 1 for state in layout]


def _as_matrix(tensor: Tensor) -> Tensor:
    if tensor.dim() == 2:
        return tensor
    return tensor.reshape(len(tensor) if tensor.dim() > 2 else 1, -1)


def _is_plain(parameter: Tensor) -> bool:
    return (
        type(parameter) in (torch.nn.Parameter, Tensor)
        and parameter.dtype in FLOATS.values()
        and (parameter.is_cpu or parameter.is_cuda)
        and parameter.layout == torch.strided
    )


class TableSteps(torch.optim.Optimizer):  # type: ignore[misc]
    """Takes over the tables from one of PyTorch's optimizers, which it precedes as a base class.

    PyTorch's step updates the other parameters.
    """

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._prepare_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prepare_state()

    @functools.cached_property
    def _lock(self) -> Any:
        return new_lock()

    def _rule(self, group: Group, is_first: bool) -> Rule:
        """Returns the update rule for a group. `is_first` is set for a parameter's first step."""
        raise NotImplementedError

    def _always_takes(self, parameter: Tensor) -> bool:
        """Tells whether the kernel updates a parameter whatever kind of gradient it has."""
        return parameter.dtype in _16_BITS and parameter.dim() == 2 and _is_plain(parameter)

    def _takes(self, parameter: Tensor) -> bool:
        """Tells whether the kernel updates a parameter whose gradient is no SparseGrad."""
        has_rows = parameter.grad.is_sparse and parameter.dim() == 2 and _is_plain(parameter)
        return bool(has_rows or self._always_takes(parameter))

    def _prepare_state(self) -> None:
        # The steps that each parameter was given. Those with as many can share a call.
        self._counts: dict[int, int] = {}  # by the parameter's id
        self._was_loaded = False  # whether its state comes from a state dict, with no step since
        tote_optimizers[id(self)] = self
        for group in self.param_groups:
            note_step_lock(group["params"], self._lock)
            rule = self._rule(group, False)
            for parameter in filter(self._always_takes, group["params"]):
                state = self.state.get(parameter, {})
                state.update({key: state[key].float() for key in rule.states if key in state})

    def _row_states(self, tables: Sequence[Tensor]) -> dict[int, RowState]:
        """Returns the state that it has so far for the rows of some tables, by their positions."""
        positions, found = {id(table): index for index, table in enumerate(tables)}, {}
        for group in self.param_groups:
            if own := [each for each in group["params"] if id(each) in positions]:
                rule = self._rule(group, False)
                for table in own if rule.states else ():
                    tensors = [*map(self.state.get(table, {}).get, rule.states)]
                    if type(None) not in map(type, tensors):
                        state = RowState(rule.optimizer, tensors, rule.initial_state)
                        found[positions[id(table)]] = state
        return found

    def _grow_state(self, table: Tensor) -> None:
        """Gives the state of a table its first value in any rows that it lacks."""
        for _, tensors, initial in self._row_states([table]).values():
            for key, old in self.state[table].items():
                if any(old is each for each in tensors) and len(old) < len(table):
                    new = prefer_huge_pages(old.new_empty(len(table), *old.shape[1:]))
                    new[: len(old)], new[len(old) :] = old, initial
                    self.state[table][key] = new

    def add_param_group(self, param_group: Group) -> None:
        """Adds a group of parameters, with settings of its own.

        - `param_group`: a dict with "params", and any settings that differ from the defaults.

        Example:

            >>> optimizer = tote.torch.optim.SGD(nn.Linear(8, 1).parameters(), lr=0.01)
            >>> tables = EmbeddingTables([Table(99, 8)])
            >>> optimizer.add_param_group({"params": tables.parameters(), "lr": 0.5})
        """
        super().add_param_group(param_group)
        note_step_lock(param_group["params"], self._lock)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads the optimizer's state. Unlike PyTorch, it keeps that of 16-bit tables in FP32.

        - `state_dict`: what state_dict() returned.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8, torch.float16)])
            >>> saved = tote.torch.optim.Adagrad(tables.parameters()).state_dict()
            >>> tote.torch.optim.Adagrad(tables.parameters()).load_state_dict(saved)
        """
        super().load_state_dict(state_dict)
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for parameter, key in zip(group["params"], saved["params"], strict=True):
                if parameter.dtype in _16_BITS and self._always_takes(parameter):
                    found = state_dict["state"].get(key, {})
                    for name in found.keys() & set(self._rule(group, False).states):
                        self.state[parameter][name] = found[name].to(
                            parameter.device, torch.float32
                        )
        self._was_loaded = True
        for tables, index in owners().values():  # The state may be that of a smaller table.
            self._grow_state(tables._holders[index].weight)

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient.

        - `closure`: a function that computes the loss. It is called first, and its result is
          returned.

        Example:

            >>> embedding = tote.torch.Embedding(99, 8)
            >>> optimizer = tote.torch.optim.Adam(embedding.parameters())
            >>> embedding(tensor([1, 2])).sum().backward()
            >>> optimizer.step()
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        tables: list[list[Tensor]] = [[] for _ in self.param_groups]
        others: list[list[Tensor]] = [[] for _ in self.param_groups]
        for index, group in enumerate(self.param_groups):
            is_plain_step = not group.get("differentiable")
            for parameter in group["params"]:
                grad = parameter.grad
                if grad is not None and parameter.numel():
                    taken = type(grad) is SparseGrad or self._takes(parameter)
                    (tables if taken and is_plain_step else others)[index].append(parameter)
        with self._lock, torch.no_grad():
            self._was_loaded = False
            for group, some in zip(self.param_groups, tables, strict=True):
                self._step_tables(group, some)
        if any(others):
            self._step_others(others)
        return loss

    def _step_others(self, parameters: Sequence[list[Tensor]]) -> None:
        """Runs PyTorch's step on these parameters of each group, and not its hooks again."""
        step = super().step.__func__
        step = step.__wrapped__ if getattr(step, "hooked", False) else step
        everyone = [group["params"] for group in self.param_groups]
        try:
            for group, some in zip(self.param_groups, parameters, strict=True):
                group["params"] = some
            step(self)
        finally:
            for group, whole in zip(self.param_groups, everyone, strict=True):
                group["params"] = whole

    def _start_state(self, group: Group, parameter: Tensor, matrix: Tensor) -> int:
        """Makes the state that a parameter lacks, and returns the steps that it has taken."""
        rule, state = self._rule(group, False), self.state.get(parameter, {})
        steps = int(state.get("step", any(key in state for key in rule.states)))
        for key, rowwise in zip(rule.states, _is_rowwise(rule.optimizer), strict=True):
            if state.get(key) is None:
                shape = matrix.shape[:1] if rowwise else parameter.shape
                state[key] = torch.empty(shape, dtype=torch.float32, device=parameter.device)
                prefer_huge_pages(state[key]).fill_(rule.initial_state)
            else:
                state[key] = prefer_huge_pages(state[key].float().contiguous())
        if "step" not in state and (rule.needs_count or parameter.dtype in _16_BITS):
            on_device = group.get("capturable") or group.get("fused")
            state["step"] = torch.zeros(
                (), dtype=torch.float32, device=parameter.device if on_device else CPU
            )
        if state:
            self.state[parameter] = state
        return steps

    def _step_tables(self, group: Group, parameters: Iterable[Tensor]) -> None:
        calls: defaultdict[tuple[BatchGradient, int], dict[int, _Member]] = defaultdict(dict)
        keys = self._rule(group, False).states
        for parameter in parameters:
            if type(grad := parameter.grad) is SparseGrad:
                matrix, term = parameter.contiguous(), grad.term()
            else:
                matrix, term = _as_matrix(parameter).contiguous(), term_of(_as_matrix(grad))
            state, count = self.state.get(parameter, {}), self._counts.get(id(parameter))
            if count is None or type(None) in map(type, map(state.get, keys)):
                count = self._counts[id(parameter)] = self._start_state(group, parameter, matrix)
                state = self.state.get(parameter, {})
            members = calls[term.source, count]
            if term.table in members:  # One parameter's gradient was given to another.
                term = Term(BatchGradient.of_rows(len(matrix), *term.rows()), 0)
                members = calls[term.source, count]
            members[term.table] = _Member(parameter, matrix, term, state)
        watched = owners() if calls else {}
        for (source, count), members in calls.items():
            self._update(group, source, count, list(members.values()), watched)

    def _step_struct(self, group: Group, rule: Rule, call: Call) -> Any:
        step = struct("step", **rule.fields, rounding=lib.TOTE_ROUND_STOCHASTIC)
        step.weight_decay, rate = float(group["weight_decay"]), group["lr"]
        if isinstance(rate, Tensor) and rate.is_cuda:  # A captured graph then follows it.
            step.device_learning_rate = call.input("lr", call.keep(rate.to(call.device).float()))
        else:
            step.learning_rate = float(rate)
        # A GradScaler leaves these to an optimizer that has fused=True.
        if (scale := getattr(self, "grad_scale", None)) is not None:
            step.device_loss_scale = call.input("grad_scale", call.keep(scale.to(call.device)))
        if (overflowed := getattr(self, "found_inf", None)) is not None:
            step.skip = call.input("found_inf", call.keep(overflowed.to(call.device, torch.int32)))
        return step

    def _update(
        self,
        group: Group,
        source: BatchGradient,
        count: int,
        members: Sequence[_Member],
        watched: Owners,
    ) -> None:
        """Updates some of the tables of one batch, which have all taken `count` steps."""
        rule = self._rule(group, count == 0)
        call = call_on(with_optimizer(source.plan, rule.optimizer), source.gradient)
        tables, nothing = len(call.plan.tables), source.gradient.new_empty(0)
        weights, states = [nothing] * tables, [[nothing] * len(rule.states)] * tables
        factors: list[Any] = [1.0] * tables
        counters = []
        for _, matrix, term, state in members:
            weights[term.table], factors[term.table] = matrix, term.factor
            states[term.table] = [*map(state.get, rule.states)]
            if "step" in state:
                counters.append(state["step"])
        bound = call.bind([*weights, nothing, nothing, *itertools.chain(*states)])

        step = self._step_struct(group, rule, call)
        if group["maximize"] or any(type(x) is Tensor or x != 1 for x in factors):
            joined = _join_factors(factors, call.device)
            step.gradient_factors = call.input(
                "factors", call.keep(-joined if group["maximize"] else joined)
            )
        if counters and not counters[0].is_cpu:
            updates = counters[0].to(call.device, torch.int64)
        else:
            taken = int(counters[0]) if counters else count
            updates = torch.full((), taken, dtype=torch.int64, device=call.device)
        bound = with_updates(bound, updates)
        tracked = [(*watched[id(x)], term) for x, _, term, _ in members if id(x) in watched]
        mark_step(call, bound, tracked)
        call.run_on(bound, lib.tote_embedding_backward, *source.arguments(call), step)

        if (overflowed := getattr(self, "found_inf", None)) is not None:
            for counter in counters:
                counter += (overflowed == 0).to(counter).reshape(())
        elif counters:
            torch._foreach_add_(counters, counters[0].new_ones(()), alpha=1)
        for parameter, matrix, _, _ in members:
            self._counts[id(parameter)] = count + 1
            if matrix is not parameter and matrix.data_ptr() != parameter.data_ptr():
                parameter.copy_(matrix.view(parameter.shape))
        torch.autograd.graph.increment_version([member.parameter for member in members])
        for module, index, _ in tracked:
            module._changes.expect([index])


def _join_factors(factors: Sequence[Any], device: torch.device) -> Tensor:
    if not any(isinstance(factor, Tensor) for factor in factors) and device == CPU:
        return torch.tensor(factors, dtype=torch.float32, device=device)
    numbers = {
        x: torch.full((), x, dtype=torch.float32, device=device)
        for x in factors
        if not isinstance(x, Tensor)
    }
    return torch.stack([x.to(device) if isinstance(x, Tensor) else numbers[x] for x in factors])


class ToteSteps(TableSteps):
    """Gives every parameter to the kernel, as the base of the optimizers that PyTorch lacks."""

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        """Checks the settings of a group of parameters, and adds the group.

        - `param_group`: a dict with "params", and any settings that differ from the defaults.

        Example:

            >>> optimizer = tote.torch.optim.RowwiseAdagrad(nn.Linear(8, 1).parameters())
            >>> tables = EmbeddingTables([Table(99, 8)])
            >>> optimizer.add_param_group({"params": tables.parameters(), "lr": 0.5})
        """
        settings = self.defaults | param_group
        rule = self._rule(settings, False)
        step = struct("step", **rule.fields, weight_decay=settings["weight_decay"])
        step.learning_rate = float(settings["lr"])
        check_step(with_optimizer(plan_for_rows(1, 1), rule.optimizer), step)
        super().add_param_group(param_group)

    def _always_takes(self, parameter: Tensor) -> bool:
        return _is_plain(parameter)

    def _takes(self, parameter: Tensor) -> bool:
        if not _is_plain(parameter):
            raise ToteError(
                f"a parameter is a {type(parameter).__name__} of {parameter.dtype} on "
                f"{parameter.device}, which {type(self).__name__} cannot update; use float32, "
                "float16 or bfloat16 with no sharding, or one of SGD, Adagrad, Adam and AdamW"
            )
        return True
