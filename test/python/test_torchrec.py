"""Tests the released TorchRec on Tote with no FBGEMM installed, and the example."""

import importlib.metadata
import itertools
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
import torch
from libraries import ON_TOTE, assert_agree, on_fbgemm, on_tote, run

EXAMPLE = Path(__file__).parents[2] / "examples/torchrec"
KINDS = ["sum", "mean", "weighted", "sequence"]
SHARDINGS = ["table_wise", "column_wise", "row_wise", "data_parallel", "mixed"]
CASES = [*itertools.product(KINDS, SHARDINGS), *((kind, "table_column_wise") for kind in KINDS[:3])]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return on_tote(tmp_path_factory.mktemp("sharded"), "sharded.py")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return on_tote(tmp_path_factory.mktemp("served"), "served.py")


def test_fbgemm_is_not_installed():
    names = [each.name.lower() for each in importlib.metadata.distributions()]
    assert "torchrec" in names and not [name for name in names if "fbgemm" in name]


@pytest.mark.parametrize(("kind", "sharding"), CASES)
def test_sharded_tables_train_as_unsharded_ones(trained, kind, sharding):
    assert_agree(trained[kind, sharding], trained[kind, "unsharded"], "weights")
    for name, start in trained[kind, "start"].items():
        assert (trained[kind, sharding][name] - start).abs().max() > 0.01


def test_a_distributed_checkpoint_resumes_and_reshards(trained):
    seen = trained["checkpoint"]
    torch.testing.assert_close(seen["resumed"], seen["unbroken"], rtol=0, atol=0)
    torch.testing.assert_close(seen["resharded"], seen["saved"], rtol=0, atol=0)
    assert not any(
        torch.equal(seen["saved"][name], seen["resumed"][name]) for name in seen["saved"]
    )


@pytest.mark.parametrize(("kind", "error"), [("sum", 0.01), ("mean", 0.03), ("sequence", 0.003)])
def test_a_model_is_quantized_traced_and_scripted(served, kind, error):
    quantized = served[kind, "quantized"]
    torch.testing.assert_close(quantized, served[kind, "float"], rtol=0, atol=error)
    assert torch.equal(served[kind, "scripted"], quantized)
    torch.testing.assert_close(served[kind, "sharded"], quantized)
    assert torch.equal(served[kind, "sharded and scripted"], served[kind, "sharded"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixture", "program"), [("trained", "sharded.py"), ("served", "served.py")]
)
def test_fbgemm_gives_the_same(request, tmp_path, fixture, program):
    theirs, ours = on_fbgemm(tmp_path, program), request.getfixturevalue(fixture)
    assert len(theirs) >= len(ours) - 2  # sharded.py names the two that FBGEMM cannot run
    assert_agree({key: ours[key] for key in theirs}, theirs, program)


def make_up_ratings(folder):
    """Each user and each movie has a bias, which a model can learn."""
    draw = random.Random(1)
    users, movies = ([draw.gauss(0, 0.8) for _ in range(count)] for count in (60, 100))
    genres = ["Comedy", "Drama", "Horror", "Sci-Fi"]
    lines = [
        f'{m},"Film, The ({m})",{"|".join(draw.sample(genres, 1 + m % 3))}' for m in range(100)
    ]
    (folder / "movies.csv").write_text("\r\n".join(["\ufeffmovieId,title,genres", *lines]), "utf-8")
    lines = [
        f"{u},{m},{min(max(round(2 * (3.5 + user + movie + draw.gauss(0, 0.3))) / 2, 0.5), 5)},0"
        for u, user in enumerate(users)
        for m, movie in enumerate(movies)
    ]
    (folder / "ratings.csv").write_text("\r\n".join(["userId,movieId,rating,timestamp", *lines]))


@pytest.mark.slow
def test_the_example_learns_under_torchrun(tmp_path):
    make_up_ratings(tmp_path)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    example = [EXAMPLE / "train.py", tmp_path, "--batch", "64", "--epochs", "2", "--device", "cpu"]
    output = run(*ON_TOTE, *torchrun, "--nproc-per-node", "2", *example)
    assert "6000 ratings, 2 processes on cpu" in output
    assert float(re.search(r"held-out AUC ([\d.]+)", output)[1]) > 0.9


def read_ratings(folder, ratings):
    (folder / "movies.csv").write_text("MovieID, Genres\n1,Drama|War\n  \n2.0,war | DRAMA\n,\n")
    (folder / "ratings.csv").write_text(f"userId,movieId,rating\n{ratings}")
    code = "import ratings, pathlib; print(ratings.read(pathlib.Path()).table_rows)"
    path = os.pathsep.join(filter(None, [str(EXAMPLE), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    command = [*ON_TOTE, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_example_reads_what_a_spreadsheet_saves(tmp_path):
    assert read_ratings(tmp_path, "7,1,4\n,,\n7.0,2,3\n").stdout.splitlines()[-1] == "[1, 2, 2]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [("1,2,n/a", "rating is 'n/a'"), (",2,4", "an id is ''"), ("1,2,3,5", "there are 4 fields")],
)
def test_the_example_names_a_bad_line(tmp_path, line, message):
    done = read_ratings(tmp_path, f"1,1,4\n{line}\n")
    assert done.returncode == 1 and f"ratings.csv:3: {message}" in done.stderr


def test_the_slurm_script_starts_torchrun_on_the_first_node(tmp_path):
    for name, body in {"scontrol": "echo n1; echo n2", "srun": 'printf "%s\\n" "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_NODELIST": "n[1-2]", "JOB_NUM_NODES": "2", "JOB_ID": "7", "CPUS_PER_TASK": "4"}
    job = {f"SLURM_{name}": value for name, value in job.items()}
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    words = run("bash", EXAMPLE / "train.slurm", "my data", PATH=path, **job).splitlines()
    from torch.distributed.run import parse_args

    options = parse_args(words[words.index("torch.distributed.run") + 1 :])
    assert (options.nnodes, options.rdzv_endpoint, options.rdzv_id) == ("2", "n1:29500", "7")
    assert (EXAMPLE.parents[1] / options.training_script).is_file()
    assert options.training_script_args == ["my data"]
