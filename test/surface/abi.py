"""Compares the C functions and types with their record, through libabigail.

The headers are compiled with an empty body for each function. That gives the library's types
without its private ones, and without a second build for debugging information.
"""

import subprocess
import xml.etree.ElementTree as xml
from pathlib import Path

from headers import Api

BASELINE = Path(__file__).with_name("libtote.abi")
PORTABLE = [
    *("--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-architecture"),
    *("--no-elf-needed", "--no-parameter-names", "--type-id-style", "hash"),
]


def describe(include, scratch):
    """Writes the ABI of the headers under `include`, and returns its path."""
    api = Api(include)
    functions = api.prototypes().values()
    (scratch / "tote.c").write_text('#include "tote/tote.h"\n' + " {}\n".join([*functions, ""]))
    compile_it = ["gcc", "-w", "-g", "-fPIC", "-shared", "-nostdlib", f"-I{include}", "tote.c"]
    subprocess.run([*compile_it, "-Wl,-soname,libtote.so.0"], cwd=scratch, check=True)
    path = scratch / "current.abi"
    subprocess.run(["abidw", *PORTABLE, "--out-file", path, scratch / "a.out"], check=True)
    named = {node.get("name") for node in xml.parse(path).iter()}
    unseen = api.type_tags() - named
    assert not unseen, f"no function uses {sorted(unseen)}, so nothing would guard them"
    return path


def offset(member):
    return int(member.get("layout-offset-in-bits"))


def bits(tree, node):
    """Returns the size of a field, or of a type."""
    while not node.get("size-in-bits"):
        kind = node.find("*[@type-id]").get("type-id") if len(node) else node.get("type-id")
        node = tree.find(f".//*[@id='{kind}']")
    return int(node.get("size-in-bits"))


def take_back_fields(tree, struct, old):
    """Removes the fields after the old end of a struct. Returns why they may not be there.

    Padding holds garbage. So a field in old padding would take garbage from old programs, and an
    old library would take new padding for a field that it lacks.
    """
    if old.find("data-member/var-decl").get("name") != "struct_size":
        return []
    end = size = bits(tree, old)
    padded = False
    for member in [member for member in struct if offset(member) >= size]:
        padded |= offset(member) != end
        end = offset(member) + bits(tree, member)
        struct.remove(member)
    padded |= end != bits(tree, struct)
    struct.set("size-in-bits", str(size))
    return [f"{old.get('name')} must grow by whole fields, with no padding"] if padded else []


def take_back_growth(tree, baseline):
    """Makes compatible changes invisible. A suppression rule would also hide the other changes
    to a type that grew."""
    faults = []
    for old in baseline.iterfind(".//class-decl[@size-in-bits]"):
        for struct in tree.iterfind(f".//class-decl[@name='{old.get('name')}'][@size-in-bits]"):
            faults += take_back_fields(tree, struct, old)
    for old in baseline.iterfind(".//enum-decl"):
        known = {value.get("name") for value in old.iter("enumerator")}
        for enum in tree.iterfind(f".//enum-decl[@name='{old.get('name')}']"):
            for value in enum.findall("enumerator"):
                if value.get("name") not in known:
                    enum.remove(value)
    return faults


def differences(path):
    """Returns abidiff's report, with changes that break only source, such as a renamed field."""
    options = ["--harmless", "--no-added-syms", "--no-architecture", "--no-default-suppression"]
    result = subprocess.run(["abidiff", *options, BASELINE, path], capture_output=True, text=True)
    return [result.stdout + result.stderr] if result.returncode else []


def breaks(current):
    """Returns the ways in which the ABI that describe() wrote breaks the baseline."""
    tree = xml.parse(current)
    faults = take_back_growth(tree, xml.parse(BASELINE))
    trimmed = current.with_name("trimmed.abi")
    tree.write(trimmed)
    return faults + differences(trimmed)
