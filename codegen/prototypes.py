"""Writes the public headers' declarations as a module for cffi: prototypes.py INCLUDE OUTPUT"""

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


def main(include: str, output: str) -> None:
    text = declarations(Path(include), "tote/tote.h", set())
    # Frameworks give addresses as integers, and a cast for each would double the cost of a call.
    text = re.sub(r"(const )?void \*(data|stream);", r"uintptr_t \2;", text)
    ffi = cffi.FFI()
    ffi.cdef(text)
    ffi.set_source("tote._prototypes", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
