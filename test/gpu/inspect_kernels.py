"""Reads compiled kernels, and fails if one is slow by construction.

Usage: inspect_kernels.py cuda|hip OBJECT...
"""

import re
import subprocess
import sys
from pathlib import Path

# The libraries' kernels are not ours to tune, and `decide` runs its calls of pow in one thread.
COLD = re.compile(r"3cub|7rocprim|6decide")
# Forward, and the backward kernels for rows of whole vectors, keep several such loads in flight.
WIDE = re.compile(r"4pool|(6reduce|11sum_carries)I10tote_shapeILi\dELb1")
LOADS_IN_FLIGHT = 4


def cuobjdump(flag, path):
    # An object with no kernel makes it fail, so a caller counts what it finds instead.
    return subprocess.run(["cuobjdump", flag, path], capture_output=True, text=True).stdout


def cuda_stacks(path):
    found = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", cuobjdump("-res-usage", path))
    return [(name, int(size)) for name, size in found]


def hip_stacks(path):
    """Reads the code objects' metadata: MessagePack maps with their keys in order."""
    pattern = (
        rb"\xa5\.name..?(_Z\w+)\xbb\.private_segment_fixed_size([\0-\x7f]|\xcc.|\xcd..|\xce....)"
    )
    found = re.findall(pattern, Path(path).read_bytes(), re.DOTALL)
    return [(name.decode(), int.from_bytes(size[1:] or size, "big")) for name, size in found]


def cuda_instruction_faults(paths):
    listing = "".join(cuobjdump("-sass", path) for path in paths)
    kernels = re.findall(r"Function : (\S+)(.*?)(?=Function : |\Z)", listing, re.DOTALL)
    if not any(WIDE.search(name) for name, _ in kernels):
        yield "no forward or backward kernel was found"
    for name, code in kernels:
        if WIDE.search(name) and len(re.findall(r"\bLDG\.\S*128", code)) < LOADS_IN_FLIGHT:
            yield f"{name} lacks 128-bit loads"
        if re.search(r"\b(ATOM|RED)\w*\.\S*F(16|32|64)", code):
            yield f"{name} has a floating-point atomic"


def main(platform, *paths):
    read = {"cuda": cuda_stacks, "hip": hip_stacks}[platform]
    stacks = [(name, size) for path in paths for name, size in read(path) if not COLD.search(name)]
    faults = [f"{name} spills {size} bytes" for name, size in stacks if size]
    if not stacks:
        faults.append("no kernel was found")
    if platform == "cuda":
        faults += cuda_instruction_faults(paths)
    print(*faults, f"{len(stacks)} kernels, {len(faults)} faults", sep="\n")
    return bool(faults)


sys.exit(main(*sys.argv[1:]))
