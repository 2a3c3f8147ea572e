"""Checks what a release promises: names, signatures, operator schemas and stored files.

An addition passes. To record it, run this file as a program, which leaves the stored files alone.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import itertools
import re
from pathlib import Path

import pytest
import torch
from table_support import assert_near, needs_torchscript

import tote.compat
from tote.compat._finder import MODULES
from tote.torch import EmbeddingTables, Optimizer, QuantizedTables, Table

tote.compat.install()

RELEASED = Path(__file__).parent / "released"
PRIVATE_OPERATORS = ("tote::note_gradient",)  # No stored file can name these.


def signature(function):
    """Returns a function's signature without annotations, and with defaults as strings."""
    found = inspect.signature(function)
    plain = [
        each.replace(annotation=each.empty, default=describe_default(each))
        for each in found.parameters.values()
    ]
    return str(found.replace(parameters=plain, return_annotation=found.empty))


def describe_default(parameter):
    value = parameter.default
    if value is parameter.empty or type(value) in (bool, int, float, str, type(None)):
        return value
    return getattr(value, "name", str(value))


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from ((f"{name}.{key}", f" = {x.value!r}") for key, x in kind.__members__.items())
        return
    for base in reversed(kind.__mro__):
        for key in vars(base) if base.__module__.startswith("tote") else ():
            value = getattr(kind, key)
            if inspect.isroutine(value) and (key[0] != "_" or key in ("__init__", "__call__")):
                yield f"{name}.{key}", signature(value)
            elif isinstance(value, property) and key[0] != "_":
                yield f"{name}.{key}", ""
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield f"{name}.{field.name}", ""


def surface():
    """Returns each public name, with its signature, its value or nothing."""
    found, first = {}, {}
    for path in "tote", "tote.numpy", "tote.torch", "tote.torch.optim", "tote.compat":
        module = importlib.import_module(path)
        found |= {f"{path}.{name}": getattr(module, name) for name in module.__all__}
    for path in filter(None, MODULES):
        module = importlib.import_module(f"fbgemm_gpu.{path}")
        first |= {f"fbgemm_gpu.*.{name}": getattr(module, name) for name in module.__all__}
    entries = {}
    for name, value in (found | first).items():
        entries[name] = signature(value) if inspect.isroutine(value) else ""
        if inspect.isclass(value):
            entries.update(members(name, value))
    for path in filter(None, MODULES):
        names = importlib.import_module(f"fbgemm_gpu.{path}").__all__
        entries[f"fbgemm_gpu.{path}"] = f" has {' '.join(sorted(names))}".rstrip()
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith(("tote::", "fbgemm::")) and schema.name not in PRIVATE_OPERATORS:
            entries[schema.name] = str(schema).removeprefix(schema.name)
    return entries


def parameters(text):
    """Returns a signature's positional names, each name's default, and its catch-alls."""
    a = ast.parse(f"def f{text}: ...").body[0].args
    defaults = [*[None] * (len(a.args) - len(a.defaults)), *a.defaults, *a.kw_defaults]
    named = zip([*a.args, *a.kwonlyargs], defaults, strict=True)
    catch_alls = {kind for kind in ("vararg", "kwarg") if getattr(a, kind)}
    return [x.arg for x in a.args], {x.arg: d and ast.dump(d) for x, d in named}, catch_alls


def accepts(name, old, new):
    """Tells whether every use of the old entry still works, and means the same."""
    if new is None or not old or old == new:
        return new is not None
    if "::" in name:
        before, after = (torch._C.parse_schema(name + each) for each in (old, new))
        pairs = zip(before.arguments, after.arguments, strict=False)
        kept = all(a.default_value == b.default_value for a, b in pairs if a.has_default_value())
        return kept and after.is_backward_compatible_with(before)
    if old.startswith(" has"):
        return set(old.split()) <= set(new.split())
    if not (old.startswith("(") and new.startswith("(")):
        return False
    if "*args" in old:  # It only refused, so it may gain real parameters.
        return True
    (order, defaults, rest), (new_order, new_defaults, new_rest) = map(parameters, (old, new))
    return (
        order == new_order[: len(order)]
        and rest <= new_rest
        and all(
            key in new_defaults and x in (None, new_defaults[key]) for key, x in defaults.items()
        )
        and all(x is not None for key, x in new_defaults.items() if key not in defaults)
    )


def test_nothing_released_is_broken():
    now, lines = surface(), (RELEASED / "surface.txt").read_text().splitlines()
    released = dict(re.fullmatch(r"([\w.*:]+)(.*)", line).groups() for line in lines)
    assert len(released) > 300
    assert {k: (x, now.get(k)) for k, x in released.items() if not accepts(k, x, now.get(k))} == {}


FUNCTION, SCHEMA = "(a, b=1, *, c=2)", "(Tensor a, int b=1) -> Tensor"


@pytest.mark.parametrize(
    ("name", "old", "new", "verdict"),
    [
        ("f", FUNCTION, "(a, b=1, d=0, *, e=0, c=2)", True),
        ("f", FUNCTION, "(a=0, b=1, c=2)", True),
        ("f", FUNCTION, None, False),
        ("f", FUNCTION, "(a, d=0, b=1, *, c=2)", False),
        ("f", FUNCTION, "(a, b=2, *, c=2)", False),
        ("f", FUNCTION, "(a, *, b=1, c=2)", False),
        ("f", FUNCTION, "(a, b=1, *, c=2, d)", False),
        ("f", FUNCTION, "(a, b=1)", False),
        ("E.A", " = 1", " = 2", False),
        ("m", " has a b", " has a b c", True),
        ("m", " has a b", " has a c", False),
        ("x::f", SCHEMA, "(Tensor a, int b=1, Tensor? c=None) -> Tensor", True),
        ("x::f", SCHEMA, "(Tensor a, int b=2) -> Tensor", False),
        ("x::f", SCHEMA, "(Tensor a, int b=1) -> (Tensor, Tensor)", False),
    ],
)
def test_the_check_tells_a_break_from_an_addition(name, old, new, verdict):
    assert accepts(name, old, new) == verdict


def test_native_names_have_docstrings():
    for name, text in surface().items():
        if name.startswith("tote.") and "__" not in name and (text or name.count(".") < 3):
            value = tote
            for part in name.split(".")[1:]:
                value = getattr(value, part, Table)  # Table stands in for a field.
            assert value.__doc__, name


BATCH = torch.tensor([1, 2, 2, 0, 40]), torch.tensor([0, 3, 5])


def training():
    shapes = [Table(3, 4, name="users"), Table(50, 2, torch.float16)]
    module = EmbeddingTables(shapes, optimizer="partial_rowwise_adam", stochastic_rounding=False)
    return module, Optimizer(module)


def serving():
    return QuantizedTables([Table(3, 4, "int4"), Table(2, 2, "int8", remap="hash", id_count=50)])


def next_output(module):
    module(*BATCH).square().sum().backward()
    return module(*BATCH).detach()


def test_stored_state_dicts_load():
    stored, (module, optimizer), served = (
        torch.load(RELEASED / "state_0.1.pt"),
        training(),
        serving(),
    )
    module.load_state_dict(stored["tables"])
    optimizer.load_state_dict(stored["optimizer"])
    served.load_state_dict(stored["served"])
    assert_near([next_output(module), served(*BATCH)], stored["outputs"])
    assert module.frozen.shape == module.lr_factors.shape == (len(module.tables),)
    assert (module.fused, module.output_dtype, module.anchor.shape) == (True, torch.float32, (1,))


@needs_torchscript
def test_a_stored_script_runs():
    expected = torch.load(RELEASED / "state_0.1.pt")["outputs"][1]
    script = torch.jit.load(RELEASED / "script_0.1.pt")
    for _ in range(2):  # A call must leave the script's list of tables as it was.
        assert_near(script(*BATCH), expected)


if __name__ == "__main__":
    entries = sorted(surface().items(), key=lambda entry: ("::" in entry[0], entry[0]))
    (RELEASED / "surface.txt").write_text("\n".join(itertools.starmap(str.__add__, entries)) + "\n")
