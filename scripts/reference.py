#!/usr/bin/env python3
"""Writes docs/api-c.md from the headers, and docs/api-python.md from the docstrings.

It fails if a public name has no comment or docstring. With --check it writes nothing, and also
fails if a page is out of date. It imports nothing of Tote's, so it needs no build and no PyTorch.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from headers import Api, Header

ROOT = Path(__file__).resolve().parents[1]
MODULES = ["tote", "tote.torch", "tote.torch.optim", "tote.numpy", "tote.compat"]
OVERRIDES = {"add_param_group", "extra_repr", "zero_grad"}  # PyTorch documents these.
undocumented: list[str] = []


def entry(level: int, name: str, language: str, code: str, text: str | None) -> str:
    if not text:
        undocumented.append(name)
    return f"{'#' * level} `{name}`\n\n```{language}\n{code}\n```\n\n{text}"


def markdown(comment: str) -> str:
    """Converts a C comment to Markdown, in which indented lines keep their columns."""
    return re.sub(r"(\n  .*)+", lambda lines: f"\n```text{lines[0]}\n```", comment)


def c_header(header: Header) -> Iterator[str]:
    yield f"## {header.name}\n\n{markdown(header.comment)}"
    for each in header.declarations():
        yield entry(3, "`, `".join(each.names), "c", each.code, markdown(each.comment))


def c_page() -> Iterator[str]:
    headers = Api(ROOT / "include").headers
    names = headers["tote/tote.h"].includes
    yield "# C API\n\n`#include <tote/tote.h>` gives all of it."
    yield " · ".join(f"[{Path(name).stem}](#{re.sub('[/.]', '', name)})" for name in names)
    for name in names:
        yield from c_header(headers[name])


def definitions(module: str) -> list[ast.stmt]:
    path = ROOT / "python" / module.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text()).body if path.exists() else []


def find(module: str, name: str) -> Iterator[tuple[str, ast.ClassDef | ast.FunctionDef]]:
    """Yields the module and definition of a function or class, if it is Tote's."""
    for node in definitions(module):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            yield module, node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            yield from find(node.module or "", name)


def members(module: str, node: ast.ClassDef) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for base in node.bases:
        for home, parent in find(module, ast.unparse(base)):
            found |= members(home, parent) if isinstance(parent, ast.ClassDef) else {}
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and ".setter" not in ast.unparse(member):
            found[member.name] = member
        if isinstance(member, ast.AnnAssign) and node.decorator_list:  # It is a field.
            found[ast.unparse(member.target)] = member
    return found


def call(name: str, arguments: list[str], end: str = "") -> str:
    line = f"{name}({', '.join(arguments)}){end}"
    return (
        line
        if len(line) <= 100
        else "\n    ".join([f"{name}(", *map("{},".format, arguments)]) + f"\n){end}"
    )


def signature(name: str, node: ast.FunctionDef) -> str:
    end = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    if "property" in map(ast.unparse, node.decorator_list):
        return name + end.replace(" ->", ":")
    arguments = re.split(
        r", (?=\*|\w+: )", re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    )
    return call(name, arguments, end)


def python_name(module: str, name: str) -> Iterator[str]:
    for home, node in find(module, name):
        if isinstance(node, ast.FunctionDef):
            yield entry(3, name, "python", signature(name, node), ast.get_docstring(node))
            continue
        inside = members(home, node)
        methods = {key: m for key, m in inside.items() if isinstance(m, ast.FunctionDef)}
        fields = [ast.unparse(member) for key, member in inside.items() if key not in methods]
        fields = [field.replace("_: KW_ONLY", "*") for field in fields]
        code = signature(name, methods["__init__"]) if "__init__" in methods else call(name, fields)
        if "*arguments" in code:  # It takes those of its base class in PyTorch.
            code = f"class {name}({ast.unparse(node.bases[-1])})"
        yield entry(3, name, "python", code, ast.get_docstring(node))
        for key, method in methods.items():
            if not key.startswith("_") and (key not in OVERRIDES or ast.get_docstring(method)):
                code = signature(key, method)
                yield entry(4, f"{name}.{key}", "python", code, ast.get_docstring(method))


def python_page() -> Iterator[str]:
    yield "# Python API\n\n[fbgemm.md](fbgemm.md) has the names that `tote.compat` gives."
    for module in MODULES:
        body = definitions(module)
        yield f"## {module}\n\n{ast.get_docstring(ast.Module(body, []))}"
        for node in body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                for name in ast.literal_eval(node.value):
                    entries = list(python_name(module, name))
                    undocumented.extend([] if entries or name == "__version__" else [name])
                    yield from entries


def main() -> None:
    faults = []
    for name, parts in {"api-c.md": c_page(), "api-python.md": python_page()}.items():
        page = "\n\n".join(["<!-- Written by scripts/reference.py. -->", *parts]) + "\n"
        path = ROOT / "docs" / name
        if sys.argv[1:] != ["--check"]:
            path.write_text(page)
        elif path.read_text() != page:
            faults.append(f"docs/{name} is out of date; run scripts/reference.py")
    faults += [f"{name} has no comment or docstring" for name in undocumented]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
