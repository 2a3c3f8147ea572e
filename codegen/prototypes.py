"""Writes the Python package's _prototypes.py and _version.py: prototypes.py INCLUDE FOLDER"""

import re
import sys
from pathlib import Path

import cffi


def declarations(include: Path, header: str, seen: set[str]) -> str:
    """A header and those that it includes, in the part of C that cffi reads."""
    if header in seen:
        return ""
    seen.add(header)
    text = (include / header).read_text(encoding="utf-8")
    first = [declarations(include, name, seen) for name in re.findall(r'#include "(.*)"', text)]
    text = re.sub(r"/\*.*?\*/|static inline .*?\n}", "", text, flags=re.DOTALL)
    return "".join(first) + re.sub(r"^#.*|TOTE_API", "", text, flags=re.MULTILINE)


def main(include: str, folder: str) -> None:
    text = declarations(Path(include), "tote/tote.h", set())
    # Frameworks give addresses as integers, and a cast for each would double the cost of a call.
    text = re.sub(r"(const )?void \*(data|stream);", r"uintptr_t \2;", text)
    ffi = cffi.FFI()
    ffi.cdef(text)
    ffi.set_source("tote._prototypes", None)
    ffi.emit_python_code(f"{folder}/_prototypes.py")
    base = Path(include, "tote/base.h").read_text(encoding="utf-8")
    (version,) = re.findall(r"define TOTE_VERSION (.*)", base)
    Path(folder, "_version.py").write_text(f"__version__: str = {version}\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
