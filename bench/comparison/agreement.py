"""Checks that two sides computed the same."""

import torch

from comparison.method import DisagreementError


def require_close(
    what: str, ours: torch.Tensor, theirs: torch.Tensor, allowed: torch.Tensor
) -> None:
    if ours.dtype == theirs.dtype and torch.equal(ours, theirs):
        return
    wrong = ~((ours - theirs).abs() <= allowed)  # The negation makes a NaN count as wrong.
    if wrong.any():
        place = tuple(wrong.nonzero()[0].tolist())
        raise DisagreementError(
            f"{what} differs in {int(wrong.sum())} of {wrong.numel()} elements, first at "
            f"{place}: Tote has {float(ours[place]):.7g} and the peer {float(theirs[place]):.7g}"
        )
