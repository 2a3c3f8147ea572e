"""Writes files as torch.save does, so that the tests need no PyTorch."""

import collections
import io
import pickle
import struct
import sys
import types
import zipfile
from unittest import mock

_torch, _utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
for _module, _name in (
    *((_torch, f"{kind}Storage") for kind in ("Long", "Int", "Float")),
    (_utils, "_rebuild_tensor_v2"),
):
    setattr(_module, _name, type(_name, (), {"__module__": _module.__name__}))


class Tensor:
    """`values` is the whole storage; the other arguments make a view of it."""

    def __init__(self, values, kind="Long", first=0, shape=None, strides=None):
        code = {"Long": "q", "Int": "i", "Float": "f"}[kind]
        self.storage = getattr(_torch, f"{kind}Storage")()
        self.storage.count = len(values)
        self.storage.data = struct.pack(f"<{len(values)}{code}", *values)
        shape = shape or (len(values) - first,)
        self.view = (first, shape, strides or (*shape[1:], 1))

    def __reduce__(self):
        hooks = collections.OrderedDict()
        return _utils._rebuild_tensor_v2, (self.storage, *self.view, False, hooks)


def save(value, protocol=2, compression=zipfile.ZIP_STORED, zip64=False):
    """Returns the file's bytes."""
    members = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if not type(item).__name__.endswith("Storage"):
                return None
            key = str(len(members))
            members[f"data/{key}"] = item.data
            return "storage", type(item), key, "cpu", item.count

    pickled, file = io.BytesIO(), io.BytesIO()
    with mock.patch.dict(sys.modules, {"torch": _torch, "torch._utils": _utils}):
        Pickler(pickled, protocol).dump(value)
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 1 if zip64 else zipfile.ZIP64_LIMIT),
        zipfile.ZipFile(file, "w", compression) as archive,
    ):
        for name, data in {"data.pkl": pickled.getvalue(), **members}.items():
            archive.writestr(f"batch/{name}", data)
    return file.getvalue()
