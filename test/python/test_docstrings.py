"""Checks that each public name has an example in its docstring, and runs those examples."""

import doctest
import inspect

import pytest

import tote
import tote.numpy
import tote.torch


def public_docstrings():
    """Returns the docstring of each public function, class, method and property, by its name.

    Each comes with the package whose imports its examples assume.
    """
    found = {}
    for module in tote, tote.torch, tote.torch.optim, tote.numpy:
        package = tote.numpy if module is tote.numpy else tote.torch
        for name in set(module.__all__) - {"__version__"}:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = package, value.__doc__
            bases = value.__mro__ if inspect.isclass(value) else ()
            for base in (base for base in bases if base.__module__.startswith("tote")):
                for key, member in vars(base).items():
                    is_method = inspect.isroutine(member) or isinstance(member, property)
                    if is_method and not key.startswith("_"):
                        path = f"{package.__name__}.{base.__name__}.{key}"
                        found[path] = package, getattr(base, key).__doc__
    return found


def run_examples(name, docstring, names):
    """Runs a docstring's examples among these global names, and returns the names afterwards."""
    test = doctest.DocTestParser().get_doctest(docstring or "", names, name, None, 0)
    assert test.examples, f"{name} has no example"
    assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
    return test.globs


DOCSTRINGS = public_docstrings()


@pytest.mark.parametrize("name", sorted(DOCSTRINGS))
def test_the_example_runs_and_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package, docstring = DOCSTRINGS[name]
    run_examples(name, docstring, run_examples(package.__name__, package.__doc__, {}))
