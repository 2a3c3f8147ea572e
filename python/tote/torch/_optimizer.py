"""Provides the torch.optim.Optimizer for tables that have an optimizer of their own."""

from collections.abc import Callable
from typing import Any

import torch

from tote import ToteError
from tote._settings import FIELDS
from tote.torch._training import EmbeddingTables


class _Group(dict[str, Any]):
    """Hands a change to its tables at once, since a fused update comes before step()."""

    def __init__(self, tables: EmbeddingTables, values: dict[str, Any]) -> None:
        super().__init__()
        self._tables = tables
        self.update(values)

    def update(self, *others: Any, **more: Any) -> None:
        values = dict(*others, **more)
        self._tables.configure(**{name: x for name, x in values.items() if name in FIELDS})
        super().update(values | self._tables._own_optimizer().settings)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Optimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """Lets schedulers and training loops drive the tables that have an optimizer of their own.

    It is a torch.optim.Optimizer with a parameter group for each such EmbeddingTables. A change to
    a group, as by a scheduler, reaches the very next update. The tables' state is in the model's
    state dict, and their settings in this one's. Ordinary tables and all other parameters need an
    optimizer from tote.torch.optim or torch.optim.

    - `model`: an EmbeddingTables that was given an optimizer, or a module that contains some.

    Example:

        >>> tables = EmbeddingTables([Table(99, 8)], optimizer="adagrad", lr=0.1)
        >>> scheduler = torch.optim.lr_scheduler.StepLR(tote.torch.Optimizer(tables), step_size=10)
    """

    _step_supports_amp_scaling = True  # GradScaler then sets grad_scale and found_inf

    def __init__(self, model: torch.nn.Module) -> None:
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        self._tables = [x for x in modules if isinstance(x, EmbeddingTables) and x._are_buffers]
        if not self._tables:
            raise ToteError(
                f"{type(model).__name__} has no EmbeddingTables with an optimizer setting; pass a "
                'module that does, as with optimizer="sgd", or use one of tote.torch.optim'
            )
        settings = [tables._own_optimizer().settings for tables in self._tables]
        groups = [
            {"params": [x.anchor], **own} for x, own in zip(self._tables, settings, strict=True)
        ]
        shared = {
            name: value
            for name, value in settings[0].items()
            if all(name in group for group in groups)
        }
        super().__init__(groups, shared)
        self._bind()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Returns a parameter group for each module, with the settings that the module has now.

        Example:

            >>> optimizer = tote.torch.Optimizer(EmbeddingTables([Table(99, 8)], lr=0.1))
            >>> optimizer.param_groups[0]["lr"] = 0.05
        """
        groups: list[dict[str, Any]] = self.__dict__["param_groups"]
        for group, tables in zip(groups, self._tables, strict=False):
            dict.update(group, tables._own_optimizer().settings)
        return groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self.__dict__["param_groups"] = groups

    def _bind(self) -> None:
        pairs = zip(self._tables, self.__dict__["param_groups"], strict=True)
        self.param_groups = [_Group(*pair) for pair in pairs]
        for tables in self._tables:
            tables._own_optimizer().has_stepper = True

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Raises ToteError, since other parameters need an optimizer of their own.

        - `param_group`: the group that is refused.

        Example:

            >>> optimizer = tote.torch.Optimizer(EmbeddingTables([Table(99, 8)], lr=0.1))
            >>> optimizer.add_param_group({"params": nn.Linear(8, 1).parameters()})
            Traceback (most recent call last):
            tote.ToteError: this optimizer is for tables alone; use another for other parameters
        """
        if len(self.param_groups) == len(self._tables):
            raise ToteError("this optimizer is for tables alone; use another for other parameters")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tables": self._tables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradient that tables with fused=False have collected.

        - `set_to_none`: has no effect, and is accepted because PyTorch's optimizers take it.

        Example:

            >>> tote.torch.Optimizer(EmbeddingTables([Table(99, 8)], fused=False)).zero_grad()
        """
        for tables in self._tables:
            tables._own_optimizer().drop_gradient(tables)

    def _check_scaling(self, tables: EmbeddingTables) -> None:
        if self.grad_scale is None:
            raise ToteError("unscale_() cannot reach the tables' gradient; call only step() on it")
        if tables._own_optimizer().settings["max_gradient"]:
            raise ToteError(
                "with fused=False, max_gradient acts before GradScaler tells its scale; "
                "leave one of the two out"
            )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradient that tables with fused=False have collected, and empties it.

        - `closure`: a function that computes the loss. It is called first, and its result is
          returned.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8)}, fused=False, lr=0.1)
            >>> optimizer = tote.torch.Optimizer(tables)
            >>> tables({"user": tensor([1, 2])})["user"].sum().backward()
            >>> optimizer.step()
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        overflowed = getattr(self, "found_inf", None)
        unfused = [tables for tables in self._tables if not tables.fused]
        for tables in unfused if overflowed is not None else ():
            self._check_scaling(tables)
        for tables in unfused:
            tables._own_optimizer().take_step(tables, getattr(self, "grad_scale", None), overflowed)
        return loss
