"""Reads compiled kernels, prints the hot ones' registers, and fails if one is slow by construction.

Usage: inspect_kernels.py cuda|hip OBJECT...
"""

import re
import subprocess
import sys
from pathlib import Path

# These patterns match mangled names, so they must follow a kernel that is renamed.
# Forward on FP32 tables, and backward, keep several 128-bit loads in flight.
WIDE = re.compile(r"4pool(ILi0E|ILin1E|P)|6reduce|11sum_carries|11copy_strips")
LOADS_IN_FLIGHT = 4
# The hot kernels, and the least blocks of 256 threads that a multiprocessor must hold.
HOT = (
    ("forward, one type", r"4poolILi\dE", 3),
    ("forward, mixed types", r"4poolILin1E", 2),
    (
        "backward, SGD and row-wise Adagrad",
        r"6reduceIL9row_class0E19tote_optimizer_sinkILi[02]E",
        3,
    ),
    ("backward, row-wise Adagrad on wide rows", r"6reduceIL9row_class3E", 1),
    ("backward, all others", r"6reduceIL9row_class[^3]E", 2),
    ("sort", r"13sort_by_digit", 3),
    ("quantizing to integers and back", r"13quantize_rows", 4),
    ("layout", r"11copy_strips", 4),
)


def cuobjdump(flag, path):
    # An object with no kernel makes it fail, so a caller counts what it finds instead.
    return subprocess.run(["cuobjdump", flag, path], capture_output=True, text=True).stdout


def cuda_resources(path):
    """Gives each kernel's name, registers and bytes of stack."""
    found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", cuobjdump("-res-usage", path))
    return [(name, int(registers), int(stack)) for name, registers, stack in found]


def hip_resources(path):
    """Reads the code objects' metadata: MessagePack maps with their keys in order."""
    number = rb"([\0-\x7f]|\xcc.|\xcd..|\xce....)"
    pattern = rb"\xa5\.name..?(_Z\w+)\xbb\.private_segment_fixed_size%b.*?\xab\.vgpr_count%b"
    found = re.findall(pattern % (number, number), Path(path).read_bytes(), re.DOTALL)
    return [(name.decode(), unpack(registers), unpack(stack)) for name, stack, registers in found]


def unpack(number):
    return int.from_bytes(number[1:] or number, "big")


def blocks_held(platform, registers):
    """Returns how many blocks of 256 threads fit on a multiprocessor.

    Registers are allocated by eights. NVIDIA's has 65,536, and gfx90a's twice that.
    """
    each_block = 256 * -(-registers // 8) * 8
    return min(8, {"cuda": 65536, "hip": 131072}[platform] // each_block)


def occupancy_faults(platform, kernels):
    for title, pattern, least in HOT:
        used = [registers for name, registers, _ in kernels if re.search(pattern, name)]
        if not used:
            yield f"{title}: no such kernel was found"
            continue
        blocks = blocks_held(platform, max(used))
        print(f"{title}: {max(used)} registers, {blocks} blocks on a multiprocessor")
        if blocks < least:
            yield f"{title}: a multiprocessor holds fewer than {least} blocks"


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
    read = {"cuda": cuda_resources, "hip": hip_resources}[platform]
    kernels = [kernel for path in paths for kernel in read(path)]
    faults = [f"{name} spills {stack} bytes" for name, _, stack in kernels if stack]
    faults += occupancy_faults(platform, kernels)
    if platform == "cuda":
        faults += cuda_instruction_faults(paths)
    print(*faults, f"{len(kernels)} kernels, {len(faults)} faults", sep="\n")
    return bool(faults)


sys.exit(main(*sys.argv[1:]))
