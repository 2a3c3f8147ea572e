"""Lists the public names that libabigail does not see, each as a line of text."""

import ctypes
import fnmatch
import json
import os
import re
import subprocess
from pathlib import Path

from headers import Api

BASELINE = Path(__file__).with_name("names.txt")
ROOT = Path(__file__).resolve().parents[2]


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} failed: {result.stderr}"
    return result.stdout


def macros(include, scratch):
    names = set(Api(include).macros())
    numbers = sorted(names - {"TOTE_API", "TOTE_VERSION"})
    prints = "".join(f'printf("{name} %lld\\n", (long long){name});' for name in numbers)
    source = '#include <stdio.h>\n#include "tote/tote.h"\nint main(void) {puts(TOTE_VERSION);'
    program = scratch / "macros"
    output("gcc", f"-I{include}", "-xc", "-", "-o", program, input=source + prints + "}")
    version, *lines = output(program).splitlines()
    major, minor, patch = map(int, version.split("."))
    assert f"TOTE_VERSION_NUMBER {10000 * major + 100 * minor + patch}" in lines, version
    return {f"macro {line}" for line in [*lines, *names.difference(numbers)]}


def words(build):
    library = ctypes.CDLL(str(build / "lib/libtote.so"))
    for name in fnmatch.filter(Api(ROOT / "include").prototypes(), "tote_*_name"):
        function = getattr(library, name)
        function.restype = ctypes.c_char_p
        for value in range(100):
            if function(value) != b"unknown":
                yield f"word {name}({value}) {function(value).decode()}"


def flags(tote, operands):
    """What a flag takes is read from the message with which it refuses a wrong value."""
    for command in re.findall(r"^  (\S+)", output(tote, "--help"), flags=re.MULTILINE):
        usage = output(tote, command, "--help")
        yield f"command tote {re.findall(r'usage: tote (.*)', usage)[0]}"
        for flag, default in re.findall(r"^  (--\S+) ?(\S*)", usage, flags=re.MULTILINE):
            wrong = [tote, command, *operands.get(command, []), f"{flag}=?"]
            message = subprocess.run(wrong, capture_output=True, text=True).stderr
            message = message.replace("matches no", "a name of a")
            (takes,) = re.findall(r"no value|a name|a (?:whole )?number|one of .*", message)
            for value in takes.removeprefix("one of ").split(", "):
                yield f"flag tote {command} {flag} takes {value}"
            if default:
                yield f"flag tote {command} {flag} defaults to {default}"


def fields(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from fields(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from fields(member, f"{path}[]")
    elif value is not None:
        yield f"{path} {({bool: 'boolean', str: 'string'}).get(type(value), 'number')}"


def command_line(build, scratch):
    tote = build / "bin/tote"
    os.environ.update(TOTE_TEST_COMMAND=str(tote), TOTE_TEST_FAKES=str(build / "test/cli"))
    from machine import card, machine

    saved = ROOT / "test/checkpoint/version-1-training.safetensors"
    operands = {"inspect": [saved], "quantize": [saved, scratch / "out.safetensors"]}
    yield from flags(tote, operands)
    working = machine([card(1)], hip=[card(2)])
    failing = machine(nvml=[card(1)], TOTE_ISA="none")
    no_driver = machine(FAKE_NVML_INIT="!9")
    runs = [("info", env) for env in (working, failing, no_driver)]
    for command, env in [*runs, ("inspect", working), ("quantize", working)]:
        report = output(tote, command, *operands.get(command, []), "--json", env=env)
        yield from fields(json.loads(report), f"json tote {command} ")


def settings(build):
    for path in ROOT.glob("csrc/**/*.[ch]*"):
        for name in re.findall(r'getenv\("(TOTE_\w+)"', path.read_text()):
            yield f"variable {name}"
    manual, cache = (ROOT / "docs/install.md").read_text(), (build / "CMakeCache.txt").read_text()
    for name in re.findall(r"^(TOTE_\w+):", cache, flags=re.MULTILINE):
        if f"`{name}`" in manual:
            yield f"option {name}"


def installed(build, scratch):
    prefix = scratch / "installed"
    output("cmake", "--install", build, "--prefix", prefix)
    libraries = next(prefix.rglob("libtote.so")).parent.relative_to(prefix)
    for path in prefix.rglob("*"):
        name = str(path.relative_to(prefix)).replace(f"{libraries}/", "lib/", 1)
        if path.is_file() and not re.search(r"\.so\.\d+\.|Config-\w+\.cmake", name):
            yield f"file {name}"


def describe(build, scratch):
    return {
        *macros(ROOT / "include", scratch),
        *words(build),
        *command_line(build, scratch),
        *settings(build),
        *installed(build, scratch),
    }


def holds(line, current):
    """A limit, or the version, may rise. All else must stay as it is."""
    name, _, value = line.rpartition(" ")
    if not re.match(r"macro TOTE_(MAX_|VERSION_)", name):
        return line in current
    return any(int(now.split()[-1]) >= int(value) for now in current if now.startswith(name + " "))


def breaks(current, kind=""):
    recorded = [line for line in BASELINE.read_text().splitlines() if line.startswith(kind)]
    return [f"gone or changed: {line}" for line in recorded if not holds(line, current)]
