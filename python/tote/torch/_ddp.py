"""Makes DistributedDataParallel exchange only those rows of a table that have a gradient.

DDP would copy each table's gradient into a dense bucket. So when a DDP wraps a model, its tables
are taken out of the reducer's hands, and are exchanged here when each backward pass ends.
"""

import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tote import ToteError
from tote.torch._backward_pass import BackwardPass, current_pass
from tote.torch._batch_gradient import BatchGradient
from tote.torch._modules import Embedding, EmbeddingBag
from tote.torch._parameters import gradient_for
from tote.torch._replicas import Gatherer, replicated
from tote.torch._sparse_grad import Term, is_sparse_grad, term_of
from tote.torch._state_dict import StateDictTables

_NO_GRADIENT, _DENSE = -1, -2  # in place of a count of rows
_exchanges: weakref.WeakKeyDictionary[Any, "_Exchange"] = weakref.WeakKeyDictionary()


class _Share(NamedTuple):
    """Holds one rank's gradient of one table. It has no rows if the length is negative."""

    length: int
    rows: Tensor
    values: Tensor  # flat, in FP32


def _pack(tables: Sequence[Tensor]) -> Tensor:
    """Returns this rank's gradients as one int64 message: all counts, all rows, and all values."""
    counts, rows, values = [], [], []
    for table in tables:
        if (grad := table.grad) is not None and (is_sparse_grad(grad) or grad.is_sparse):
            own_rows, own_values = term_of(grad).rows()
            counts.append(own_rows.shape[0])
            rows.append(own_rows)
            values.append(own_values.reshape(-1))
        else:
            counts.append(_NO_GRADIENT if grad is None else _DENSE)
    header = torch.tensor(counts, device=tables[0].device)
    padding = header.new_zeros(sum(map(Tensor.numel, values)) % 2, dtype=torch.float32)
    return torch.cat([header, *rows, torch.cat([*values, padding]).view(torch.int64)])


def _unpack(tables: Sequence[Tensor], message: Tensor) -> list[_Share]:
    """Returns each table's share of a message that _pack() has made on any rank."""
    counts = message[: len(tables)].tolist()
    lengths = [max(count, 0) for count in counts]
    sizes = [length * table.shape[1] for length, table in zip(lengths, tables, strict=True)]
    end = len(tables) + sum(lengths)
    rows, values = message[len(tables) : end], message[end:].view(torch.float32)[: sum(sizes)]
    return [*map(_Share, counts, rows.split_with_sizes(lengths), values.split_with_sizes(sizes))]


class _Exchange:
    """Averages the gradients of the tables in one DDP over its ranks."""

    def __init__(self, wrapper: Any, tables: dict[Tensor, bool]) -> None:
        self._wrapper, self._group = weakref.ref(wrapper), wrapper.process_group
        self._tables = tables  # each with whether its module has sparse=True
        self._gatherer = Gatherer(self._group)
        self.is_due = self.is_in_forward = False
        # A rank that read no table must take part too, so any parameter's gradient will do.
        hook = functools.partial(_on_gradient, weakref.ref(self))
        for parameter in wrapper.module.parameters():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(hook)

    def finish(self, _: BackwardPass, __: list[BatchGradient]) -> None:
        """Averages the gradients at the end of a backward pass, unless no_sync() is in force."""
        # Lightning's manual optimization calls backward() from within the wrapper's forward.
        wrapper = self._wrapper()
        if self.is_due or (self.is_in_forward and wrapper and wrapper.require_backward_grad_sync):
            self.is_due = False
            with torch.no_grad():
                self._average()

    def _average(self) -> None:
        tables = list(self._tables)
        shares = [_unpack(tables, message) for message in self._gatherer.gather(_pack(tables))]
        by_width: defaultdict[int, dict[Tensor, Sequence[_Share]]] = defaultdict(dict)
        for table, by_rank in zip(tables, zip(*shares, strict=True), strict=True):
            by_width[table.shape[1]][table] = by_rank
        for width, alike in by_width.items():
            self._average_alike(width, alike)

    def _average_alike(self, width: int, shares: Mapping[Tensor, Sequence[_Share]]) -> None:
        """Gives tables of one width the rows of all ranks, as one batch that one call can apply.

        The rows are in the ranks' order, so every rank gets the same bits.
        """
        every = [*itertools.chain(*shares.values())]
        rows = torch.cat([share.rows for share in every])
        source = BatchGradient.of_lists(
            [table.shape[0] for table in shares],
            [sum(max(share.length, 0) for share in by_rank) for by_rank in shares.values()],
            rows,
            torch.cat([share.values for share in every]).view(len(rows), width),
        )
        for index, (table, by_rank) in enumerate(shares.items()):
            counts, factor = [share.length for share in by_rank], 1 / len(by_rank)
            if _DENSE in counts:
                total = torch.zeros_like(table)
                if table.grad is not None:
                    total.add_(table.grad, alpha=factor)
                dist.all_reduce(total, group=self._group)
                table.grad = total
            elif max(counts) != _NO_GRADIENT:
                table.grad = gradient_for(table, [Term(source, index, factor)], self._tables[table])


def _on_gradient(reference: "weakref.ref[_Exchange]", _: Tensor) -> None:
    if exchange := reference():
        current_pass().when_done(exchange.finish)


def _note_replicas(wrapper: Any, model: nn.Module) -> None:
    """Lets each module whose parameters this DDP averages know of its copies on other ranks."""
    for module in model.modules() if dist.get_world_size(wrapper.process_group) > 1 else ():
        is_own = isinstance(module, StateDictTables) and not module._are_buffers
        if is_own and any(weight in wrapper._tote_tables for weight in module._weights()):
            replicated[module] = weakref.ref(wrapper)


def _before_forward(wrapper: Any, _: Any) -> None:
    if wrapper not in _exchanges:  # This is its first forward, or it was copied.
        _exchanges[wrapper] = _Exchange(wrapper, wrapper._tote_tables)
        _note_replicas(wrapper, wrapper.module)
    if wrapper._join_config.enable:
        raise ToteError("join() cannot stand in for Tote's tables; give each rank as many batches")
    exchange = _exchanges[wrapper]
    exchange.is_in_forward = True
    if torch.is_grad_enabled():
        exchange.is_due = wrapper.require_backward_grad_sync


def _after_forward(wrapper: Any, *_: Any) -> None:
    _exchanges[wrapper].is_in_forward = False


def _give_reducer_a_parameter(wrapper: Any, device: torch.device) -> None:
    """Gives DDP's reducer a dummy parameter.

    The reducer refuses to have none, as it would in a model that is nothing but tables.
    """

    def build() -> tuple[list[Tensor], list[bool]]:
        del wrapper._build_params_for_reducer
        wrapper._assign_modules_buffers()
        return [nn.Parameter(torch.zeros(1, device=device))], [False]

    def name(_: Any) -> dict[int, str]:
        del wrapper._build_debug_param_to_name_mapping
        return {0: "unused"}

    wrapper._build_params_for_reducer, wrapper._build_debug_param_to_name_mapping = build, name


def _by_every_path(model: nn.Module, registry: str) -> list[tuple[str, Tensor]]:
    """Lists shared tensors under each of their paths, which TorchRec's modules refuse to do."""
    return [
        (f"{path}.{name}".removeprefix("."), tensor)
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in getattr(module, registry).items()
        if tensor is not None
    ]


def _broadcast_ids(module: Any, group: Any) -> None:
    """Gives keyed tables the dictionaries of rank 0, whose weights they also get."""
    with module._replacing_ids(resets_own_state=False):
        for tensor in module.remap, module.updates:
            dist.broadcast(tensor, group=group, group_src=0)


def _on_wrap(wrapper: Any, name: str, model: nn.Module | None) -> None:
    """Runs whenever a module gets a submodule, and so as a DDP takes its model."""
    if not isinstance(wrapper, DistributedDataParallel) or name != "module" or model is None:
        return
    if not any(isinstance(x, Embedding | EmbeddingBag | StateDictTables) for x in model.modules()):
        return
    ignored, parameters = wrapper.parameters_to_ignore, _by_every_path(model, "_parameters")
    left_out = {id(parameter) for path, parameter in parameters if path in ignored}
    tables: dict[Tensor, bool] = {}
    buffers: set[int] = set()
    for module in model.modules():
        if isinstance(module, Embedding | EmbeddingBag):
            tables[module.weight] = module.sparse
        elif isinstance(module, StateDictTables) and not module._are_buffers:
            tables |= dict.fromkeys(module._weights(), False)
            if module._keyed:
                buffers |= {id(tensor) for tensor in (module.remap, module.cache, module.updates)}
                if not left_out.issuperset(map(id, module._weights())):
                    _broadcast_ids(module, wrapper.process_group)
        elif isinstance(module, StateDictTables):
            own = itertools.chain(module._arrays().contents(), module._contents().values())
            buffers |= {id(tensor) for tensor in (*own, module.cache)}
            trains = hasattr(module, "anchor") and id(module.anchor) not in left_out
            if trains and dist.get_world_size(wrapper.process_group) > 1:
                replicated[module] = weakref.ref(wrapper)
    # DDP would broadcast buffers before every forward.
    ignored |= {path for path, x in _by_every_path(model, "_buffers") if id(x) in buffers}

    known = {id(parameter) for _, parameter in parameters} - left_out
    tables = {x: sparse for x, sparse in tables.items() if x.requires_grad and id(x) in known}
    if not tables:
        return
    paths = [path for path, parameter in parameters if parameter in tables]
    ignored |= {*paths, *(f".{path}" for path in paths)}  # The reducer spells top-level ones so.
    for table in tables:
        dist.broadcast(table.detach(), group=wrapper.process_group, group_src=0)
    if all(path in ignored or not parameter.requires_grad for path, parameter in parameters):
        _give_reducer_a_parameter(wrapper, next(iter(tables)).device)
    wrapper._tote_tables = tables
    _note_replicas(wrapper, model)
    wrapper.register_forward_pre_hook(_before_forward)
    wrapper.register_forward_hook(_after_forward, always_call=True)


_before_forward, _after_forward = map(torch._disable_dynamo, (_before_forward, _after_forward))
nn.modules.module.register_module_module_registration_hook(_on_wrap)
