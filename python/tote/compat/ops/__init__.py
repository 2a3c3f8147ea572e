"""The torch.ops.fbgemm operators, as compositions of tote.torch's."""

import importlib

_TOPICS = ("segments", "features", "layout", "jagged", "quantize", "tables", "memory")


def register() -> None:
    """Defines them all. A second call does nothing."""
    for topic in _TOPICS:
        importlib.import_module(f"{__name__}._{topic}")
