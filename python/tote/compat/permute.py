"""Provides FBGEMM's classes that reorder the column blocks of pooled embeddings."""

from itertools import accumulate

import torch
from torch import Tensor

from tote import ToteError

__all__ = ["PermutePooledEmbeddings", "PermutePooledEmbeddingsSplit"]


def _lists(widths: list[int], permute: list[int], device: torch.device | None) -> dict[str, Tensor]:
    if sorted(permute) != list(range(len(widths))):
        raise ToteError(f"permute is {permute}; name each of the {len(widths)} blocks once")
    lists = {
        "_offset_dim_list": [0, *accumulate(widths)],
        "_permute": permute,
        "_inv_permute": sorted(range(len(permute)), key=permute.__getitem__),
        "_inv_offset_dim_list": [0, *accumulate(widths[i] for i in permute)],
    }
    return {name: torch.tensor(x, dtype=torch.int64, device=device) for name, x in lists.items()}


class PermutePooledEmbeddings:
    """Makes output block i input block permute[i]. It is not a Module, so it saves no state."""

    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        lists = _lists(embs_dims, permute, device).values()
        self._offset_dim_list, self._permute, self._inv_permute, self._inv_offset_dim_list = lists

    def __call__(self, pooled_embs: Tensor) -> Tensor:
        return torch.ops.fbgemm.permute_pooled_embs_auto_grad(
            pooled_embs,
            self._offset_dim_list.to(device=pooled_embs.device),
            self._permute.to(device=pooled_embs.device),
            self._inv_offset_dim_list.to(device=pooled_embs.device),
            self._inv_permute.to(device=pooled_embs.device),
        )


class PermutePooledEmbeddingsSplit(torch.nn.Module):  # type: ignore[misc]
    """Does what PermutePooledEmbeddings does, as a Module whose lists are buffers."""

    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        super().__init__()
        for name, values in _lists(embs_dims, permute, device).items():
            self.register_buffer(name, values)

    def forward(self, pooled_embs: Tensor) -> Tensor:
        """Returns the matrix with its blocks of columns reordered."""
        return torch.ops.fbgemm.permute_pooled_embs_auto_grad_split(
            pooled_embs,
            self._offset_dim_list.to(device=pooled_embs.device),
            self._permute.to(device=pooled_embs.device),
            self._inv_offset_dim_list.to(device=pooled_embs.device),
            self._inv_permute.to(device=pooled_embs.device),
        )
