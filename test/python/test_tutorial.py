"""Runs docs/tutorial.md on made-up ratings, or on the MovieLens folder in TOTE_MOVIELENS."""

import os
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_converted_model_reaches_the_same_auc_and_is_served(tmp_path, monkeypatch):
    folder = tmp_path / "path/to/ml-latest-small"
    folder.parent.mkdir(parents=True)
    if real := os.environ.get("TOTE_MOVIELENS"):
        folder.symlink_to(Path(real).resolve())
    else:
        runpy.run_path(ROOT / "examples/movielens/test_movielens.py")["write_made_up"](folder)
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    expected = names["auc"](names["plain"])
    assert expected > 0.75
    assert names["auc"](names["model"]) == pytest.approx(expected, abs=1e-3)
    assert names["auc"](names["server"]) == names["auc"](names["served"])
    assert names["auc"](names["served"]) == pytest.approx(expected, abs=0.01)
