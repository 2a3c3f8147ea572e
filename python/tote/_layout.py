"""Asks the library where an embedding's tables lie in memory, and what shape its output has."""

from collections.abc import Iterable, Sequence
from typing import Any

from tote._native import check, lib, struct


class Layout:
    """Holds a tote_embedding, and what the library reports about it.

    `readers` has the position of each feature's table.
    """

    def __init__(self, embedding: Any, readers: Iterable[int]) -> None:
        self.embedding, self.info = embedding, struct("embedding_info")
        check(lib.tote_embedding_describe(embedding, self.info))
        self.tables = [struct("table_info") for _ in range(self.info.table_count)]
        for index, table in enumerate(self.tables):
            check(lib.tote_embedding_describe_table(embedding, index, table))
        self.readers = list(readers)
        self.widths: list[int] = [self.tables[table].width for table in self.readers]
        self.total_width: int = self.info.total_width
        self.pooled: bool = self.info.pooling != lib.TOTE_POOL_NONE

    def shape_for(
        self, ids: int, offsets: int, batch_sizes: Sequence[int] | None, extra: int = 0
    ) -> tuple[int, ...]:
        """Returns the shape of the output for this many ids and offsets, which may be symbolic.

        Each feature has `extra` more columns than its table.
        """
        features = len(self.widths)
        if not self.pooled:
            return ids, self.info.max_width + extra
        if not features:
            return 0, 0
        if batch_sizes is None:
            return (offsets - 1) // features if offsets else 0, self.total_width + extra * features
        ranks = len(batch_sizes) // features
        widths = (width + extra for width in self.widths for _ in range(ranks))
        count = sum(size * width for size, width in zip(batch_sizes, widths, strict=False))
        return (max(count, 0) if type(count) is int else count,)  # The library names a bad size.

    def state_layout(self, index: int) -> list[Any]:
        """Returns a tote_state_info for each of a table's states."""
        layout = [struct("state_info") for _ in range(self.info.states)]
        for state, info in enumerate(layout):
            check(lib.tote_embedding_describe_state(self.embedding, index, state, info))
        return layout
