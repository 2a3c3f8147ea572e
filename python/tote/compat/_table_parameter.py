"""Makes the parameter that TorchRec shows for a sharded table act on the table itself.

TorchRec's parameter is only a view of a table module's memory, and no lookup reads it. So nothing
would see its requires_grad, and new data would part it from the table.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from tote import ToteError


class _TableParameter:
    """Precedes TorchRec's class as a base. One parameter stands for all a table's local shards."""

    __slots__ = ()
    _module: Any
    _shards: frozenset[int]

    @property
    def requires_grad(self) -> bool:
        return not self._shards <= self._module._frozen_tables

    @requires_grad.setter
    def requires_grad(self, trains: bool) -> None:
        self._module._freeze(self._shards, not trains)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        """Returns None for a frozen table, so that optimizers leave it alone."""
        return super().grad if self.requires_grad else None  # type: ignore[misc]

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        super(_TableParameter, type(self)).grad.fset(self, gradient)  # type: ignore[misc]

    @property
    def data(self) -> Tensor:
        return super().data  # type: ignore[misc]

    @data.setter
    def data(self, values: Tensor) -> None:
        """Copies new values in. Module.to() assigns a converted copy, which changes nothing."""
        table = self.data
        if values is self:
            return
        if values.shape != table.shape:
            raise ToteError(
                f"the new data of a sharded table is {list(values.shape)}; "
                f"give it the {list(table.shape)} that this rank holds"
            )
        if values.dtype == table.dtype or not torch.equal(values, table.to(values)):
            table.copy_(values.detach())


@functools.cache
def _class_for(base: type) -> type:
    return type(base.__name__, (_TableParameter, base), {"__slots__": ()})


def attach(parameter: Any, module: Any, shards: frozenset[int]) -> None:
    """Ties a TableBatchedEmbeddingSlice to these tables of a split or dense module."""
    parameter._module, parameter._shards = module, shards
    parameter.__class__ = _class_for(parameter.__class__)
