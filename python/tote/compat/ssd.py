"""Defines stand-ins for the SSD and key-value tables that Tote lacks and TorchRec imports."""

from enum import IntEnum

import torch

from tote.compat.inference import IntNBitTableBatchedEmbeddingBagsCodegen
from tote.compat.settings import DEFAULT_ASSOC, IgnoredSettings, unsupported

__all__ = [
    "ASSOC",
    "BackendType",
    "EvictionPolicy",
    "KVEmbeddingInference",
    "KVZCHParams",
    "KVZCHTBEConfig",
    "PartiallyMaterializedTensor",
    "SSDIntNBitTableBatchedEmbeddingBags",
    "SSDTableBatchedEmbeddingBags",
]

ASSOC = DEFAULT_ASSOC


class BackendType(IntEnum):
    SSD = 0
    DRAM = 1
    PS = 2
    DRAM_SSD = 3


class EvictionPolicy(IgnoredSettings): ...


class KVZCHParams(IgnoredSettings): ...


class KVZCHTBEConfig(IgnoredSettings): ...


class _Refused:
    def __init__(self, *args: object, **kwargs: object) -> None:
        what = f"SSD and key-value tables, and so {type(self).__name__}"
        unsupported(what, "keep the tables in memory, or in a file through tote.torch")


class PartiallyMaterializedTensor(_Refused): ...


class SSDTableBatchedEmbeddingBags(_Refused, torch.nn.Module): ...  # type: ignore[misc]


class SSDIntNBitTableBatchedEmbeddingBags(_Refused, torch.nn.Module): ...  # type: ignore[misc]


class KVEmbeddingInference(_Refused, IntNBitTableBatchedEmbeddingBagsCodegen): ...
