"""Implements the `.grad` of a table, as a tensor that only records the batches that it comes from.

The gradient is a sum of terms, one for each batch. Adding two gradients joins their terms, scaling
one records a factor, and its norm and its check for overflow need no table-sized memory. Tote's
optimizers hand the terms to the fused kernel. Any other operator gets the dense gradient, which is
made when it is first needed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tote.torch._batch_gradient import BatchGradient
from tote.torch._results import on_reused_memory

aten = torch.ops.aten
_DETACH = aten.detach.default
Factor: TypeAlias = float | Tensor
_MAX_TERMS = 16  # More are summed, so that a gradient that is never cleared stays bounded.


class Term(NamedTuple):
    """Stands for one table's share of a batch's gradient, times a factor."""

    source: BatchGradient
    table: int
    factor: Factor = 1.0

    def rows(self) -> tuple[Tensor, Tensor]:
        """Returns the distinct rows and their scaled gradients. It waits for the device."""
        rows, values = self.source.rows[self.table]
        return rows, values if _is_one(self.factor) else values * self.factor


def _is_one(factor: Factor) -> bool:
    return not isinstance(factor, Tensor) and factor == 1


def _scaled(terms: Sequence[Term], factor: Factor) -> list[Term]:
    if isinstance(factor, Tensor) and (factor.dim() or factor.dtype != torch.float32):
        factor = factor.reshape(()).float()
    return [Term(term.source, term.table, term.factor * factor) for term in terms]


class _Value:
    """Holds what a gradient and its detached aliases share."""

    __slots__ = ("dense", "terms")

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms
        self.dense: Tensor | None = None  # Once it is made, the terms only say which rows count.


class SparseGrad(Tensor):  # type: ignore[misc]
    """Holds the gradient of one table, and acts as the dense tensor that it stands for."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _value: _Value

    @staticmethod
    def of(like: Tensor, terms: list[Term]) -> "SparseGrad":
        """Makes the gradient of a table from its terms."""
        return _wrap(like, _Value(terms))

    def _joined(self, terms: Sequence[Term]) -> BatchGradient:
        none = torch.empty(0, self.shape[1], dtype=torch.float32, device=self.device)
        parts = [term.rows() for term in terms] or [(none[:, 0].long(), none)]
        rows, values = (x[0] if len(x) == 1 else torch.cat(x) for x in zip(*parts, strict=True))
        return BatchGradient.of_rows(self.shape[0], rows, values)

    def _add_terms(self, terms: Sequence[Term]) -> None:
        value = self._value
        value.terms = [*value.terms, *terms]
        if len(value.terms) > _MAX_TERMS:
            rows, values = self._joined(value.terms).rows[0]
            value.terms = [Term(BatchGradient.of_rows(self.shape[0], rows, values), 0)]

    def is_empty(self) -> bool:
        """Tells whether nothing has been added since it was zeroed."""
        return not self._value.terms and self._value.dense is None

    def term(self) -> Term:
        """Returns the whole gradient as one term, which names the rows that an update changes.

        Those are the rows that were looked up, and any others that are not zero. So merely reading
        the gradient changes no update.
        """
        value = self._value
        if value.dense is not None:
            counted = value.dense.ne(0).any(1)
            for term in value.terms:
                counted[term.source.rows[term.table][0]] = True
            rows = torch.arange(len(counted), device=self.device).where(counted, -1)
            return Term(BatchGradient.of_rows(len(rows), rows, value.dense), 0)
        if len(value.terms) != 1:
            value.terms = [Term(self._joined(value.terms), 0)]
        return value.terms[0]

    def dense(self) -> Tensor:
        """Returns the dense gradient, which from then on holds this one's value."""
        value = self._value
        if value.dense is None:
            with torch.inference_mode(False), torch.no_grad():
                dense = on_reused_memory(
                    torch.empty(self.shape, dtype=torch.float32, device=self.device)
                )
                if not value.terms or not _is_one(value.terms[0].factor):
                    dense.zero_()
                for number, term in enumerate(value.terms):
                    if _is_one(term.factor):
                        term.source.put_in(dense, term.table, adds=number > 0)
                    else:
                        dense.index_add_(0, *term.rows())
                value.dense = dense.to(self.dtype)
        return value.dense

    def coo(self) -> Tensor:
        """Returns the gradient as one of PyTorch's sparse tensors."""
        rows, values = self.term().rows()
        values = values.to(self.dtype, copy=True)
        return torch.sparse_coo_tensor(
            rows[None].clone(), values, self.shape, check_invariants=False, is_coalesced=True
        )

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _DETACH:  # Autograd asks this of every gradient.
            return _wrap(args[0], args[0]._value)
        if handler := _HANDLERS.get(func):
            result = handler(*args, **kwargs)
            if result is not NotImplemented:
                return result
        dense_args, dense_kwargs = tree_map_only(SparseGrad, SparseGrad.dense, (args, kwargs))
        result = func(*dense_args, **dense_kwargs)
        changed_in_place = args and isinstance(args[0], SparseGrad) and result is dense_args[0]
        return args[0] if changed_in_place else result

    # These reach a tensor's memory without an operator.

    def __repr__(self, **_: Any) -> str:
        return repr(self.dense())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.dense().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __dlpack__(self, **options: Any) -> Any:
        return self.dense().__dlpack__(**options)

    def numpy(self, **options: Any) -> Any:
        return self.dense().numpy(**options)

    def tolist(self) -> Any:
        return self.dense().tolist()

    def data_ptr(self) -> Any:
        return self.dense().data_ptr()


def _wrap(like: Tensor, value: _Value) -> SparseGrad:
    made: SparseGrad = Tensor._make_wrapper_subclass(
        SparseGrad, like.shape, dtype=like.dtype, device=like.device
    )
    made._value = value
    return made


# These handle the operators that need no dense gradient. A handler returns NotImplemented to run
# the operator on the dense gradient after all.
_HANDLERS: dict[Any, Callable[..., Any]] = {}


def _handles(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(operators, handler))
        return handler

    return register


def is_sparse_grad(tensor: Any) -> bool:
    """Tells whether something is a SparseGrad that has not been made dense."""
    return type(tensor) is SparseGrad and tensor._value.dense is None


def _is_scalar(x: Any) -> bool:
    if type(x) is Tensor:
        return bool(x.numel() == 1 and x.dim() <= 2 and not x.is_complex())
    return isinstance(x, int | float)


def _are_alike(a: Any, b: Any) -> bool:
    both = is_sparse_grad(a) and is_sparse_grad(b)
    return both and (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)


@_handles(aten.alias.default)
def _alias(grad: SparseGrad) -> Any:
    return _wrap(grad, grad._value)


@_handles(aten.clone.default)
def _clone(grad: SparseGrad, memory_format: Any = None) -> Any:
    copy = _Value(grad._value.terms)
    if grad._value.dense is not None:
        copy.dense = grad._value.dense.clone()
    return _wrap(grad, copy)


@_handles(aten.new_empty_strided.default)
def _new_empty(grad: SparseGrad, size: Any, stride: Any, **options: Any) -> Any:
    """Makes an empty gradient, which autograd fills with copy_ when it must copy one."""
    same = (*size, *stride) == (*grad.shape, *grad.stride())
    same &= options.get("dtype") in (None, grad.dtype) and options.get("device") in (
        None,
        grad.device,
    )
    return _wrap(grad, _Value([])) if same else NotImplemented


@_handles(aten.copy_.default)
def _copy(grad: Any, source: Any, non_blocking: bool = False) -> Any:
    if not _are_alike(grad, source):
        return NotImplemented
    grad._value.terms = source._value.terms
    return grad


@_handles(aten.zero_.default)
def _zero(grad: SparseGrad) -> Any:
    grad._value.terms, grad._value.dense = [], None
    return grad


@_handles(aten.add_.Tensor)
def _add_in_place(grad: Any, other: Any, alpha: float = 1) -> Any:
    if _are_alike(grad, other):
        grad._add_terms(_scaled(other._value.terms, alpha))
    elif type(grad) is SparseGrad and type(other) is SparseGrad and grad.shape == other.shape:
        grad.dense().add_(other.dense(), alpha=alpha)
        grad._add_terms(other._value.terms)
    else:
        return NotImplemented
    return grad


@_handles(aten.add.Tensor)
def _add(grad: Any, other: Any, alpha: float = 1) -> Any:
    return _add_in_place(_clone(grad), other, alpha) if _are_alike(grad, other) else NotImplemented


@_handles(aten.mul_.Tensor, aten.mul_.Scalar)
def _multiply_in_place(grad: Any, factor: Any) -> Any:
    if not (is_sparse_grad(grad) and _is_scalar(factor)):
        return NotImplemented
    grad._value.terms = _scaled(grad._value.terms, factor)
    return grad


@_handles(aten.div_.Tensor, aten.div_.Scalar)
def _divide_in_place(grad: Any, divisor: Any) -> Any:
    if not _is_scalar(divisor):
        return NotImplemented
    return _multiply_in_place(grad, 1 / torch.as_tensor(divisor))


def _out_of_place(in_place: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def handler(grad: Any, scalar: Any) -> Any:
        keeps_type = _is_scalar(scalar) and not (isinstance(scalar, Tensor) and scalar.dim())
        return (
            in_place(_clone(grad), scalar)
            if is_sparse_grad(grad) and keeps_type
            else NotImplemented
        )

    return handler


_handles(aten.mul.Tensor, aten.mul.Scalar)(_out_of_place(_multiply_in_place))
_handles(aten.div.Tensor, aten.div.Scalar)(_out_of_place(_divide_in_place))


@_handles(aten.linalg_vector_norm.default)
def _norm(
    grad: Any, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if not is_sparse_grad(grad) or dim is not None or keepdim or order < 0:
        return NotImplemented
    term = grad.term()
    if order == 2:
        norm = term.source.norms[term.table] * abs(term.factor)
    else:  # One zero stands for the rows that were not named.
        values = torch.nn.functional.pad(term.rows()[1].flatten(), (0, 1))
        norm = torch.linalg.vector_norm(values, order)
    return norm.to(dtype or grad.dtype)


@_handles(aten._foreach_norm.Scalar)
def _each_norm(grads: Sequence[Tensor], order: float = 2, dtype: Any = None) -> Any:
    return [torch.linalg.vector_norm(grad, order, dtype=dtype) for grad in grads]


def _for_each(method: str) -> Callable[..., None]:
    def handler(grads: Sequence[Tensor], *arguments: Any) -> None:
        for grad in grads:
            getattr(grad, method)(*arguments)

    return handler


_handles(aten._foreach_zero_.default)(_for_each("zero_"))
_handles(aten._foreach_mul_.Tensor, aten._foreach_mul_.Scalar)(_for_each("mul_"))
_handles(aten._foreach_div_.Tensor, aten._foreach_div_.Scalar)(_for_each("div_"))


@_handles(aten._amp_foreach_non_finite_check_and_unscale_.default)
def _unscale(grads: Sequence[Any], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """Runs GradScaler's check for overflow on each batch's probe, and records the factor."""
    sparse = [grad for grad in grads if is_sparse_grad(grad)]
    others = [x.dense() if type(x) is SparseGrad else x for x in grads if not is_sparse_grad(x)]
    terms = [term for grad in sparse for term in grad._value.terms]
    probes = [source.overflow_probe for source in {term.source for term in terms}]
    probes += [
        term.factor.to(found_inf.device) for term in terms if isinstance(term.factor, Tensor)
    ]
    for tensors in others, [torch.stack(probes)] if probes else []:
        if tensors:
            aten._amp_foreach_non_finite_check_and_unscale_(tensors, found_inf, inverse_scale)
    factor = inverse_scale.reshape(())
    for grad in sparse:
        grad._value.terms = _scaled(grad._value.terms, factor)


def drop_rows(grad: Tensor, rows: Tensor) -> Tensor:
    """Returns any gradient of a matrix without some rows. It may change the one it is given."""
    if not is_sparse_grad(grad):
        return (grad.to_dense() if grad.is_sparse else grad).index_fill_(0, rows, 0)
    named, values = grad.term().rows()
    kept = ~torch.isin(named, rows)
    rest = BatchGradient.of_rows(len(grad), named[kept], values[kept])
    return SparseGrad.of(grad, [Term(rest, 0)])


def term_of(grad: Tensor) -> Term:
    """Returns any gradient of a matrix as one term. A dense one names every row."""
    if isinstance(grad, SparseGrad):
        return grad.term()
    if grad.is_sparse and grad.sparse_dim() == 1:
        return Term(BatchGradient.of_rows(len(grad), grad._indices()[0], grad._values()), 0)
    every_row = torch.arange(len(grad), device=grad.device)
    return Term(BatchGradient.of_rows(len(grad), every_row, grad.to_dense()), 0)
