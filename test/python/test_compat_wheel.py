"""Compares tote.compat's modules with those of the FBGEMM wheel."""

import os

import pytest
import torch
from libraries import assert_agree, on_fbgemm, on_tote

from tote.compat.dense import DenseTableBatchedEmbeddingBagsCodegen as Dense
from tote.compat.enums import ComputeDevice, EmbeddingLocation, EmbOptimType, SparseType
from tote.compat.inference import IntNBitTableBatchedEmbeddingBagsCodegen as Serving
from tote.compat.training import SplitTableBatchedEmbeddingBagsCodegen as Training

SEED = os.environ.get("TOTE_TEST_SEED", "0")
SHAPES, FEATURES, HOST = [(30, 8), (11, 4), (50, 36)], [0, 0, 1, 2], EmbeddingLocation.HOST


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return on_fbgemm(tmp_path_factory.mktemp("modules"), "modules.py", SEED)


def test_the_same_programs_give_the_same_results(theirs, tmp_path):
    ours, faults = on_tote(tmp_path, "modules.py", SEED), []
    assert list(ours) == list(theirs) and len(ours) > 80
    for name in theirs:
        # A 16-bit weight can round the other way in each step, and a bag adds up several.
        tolerance = 4e-3 if "weights_precision=FP16" in name else 2e-5
        tolerance = 1e-4 if "FP8" in name else tolerance  # Its values reach 480, and cancel.
        try:
            assert_agree(ours[name], theirs[name], name, tolerance)
        except AssertionError as error:
            faults.append(str(error))
    assert not faults, f"seed {SEED}:\n" + "\n".join(faults)


@pytest.mark.parametrize("optimizer", ["EXACT_SGD", "EXACT_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"])
@pytest.mark.parametrize("location", [HOST, EmbeddingLocation.MANAGED_CACHING])
def test_training_goes_on_from_its_state_dict(theirs, optimizer, location):
    saved, batch, tables = theirs[f"resume {optimizer}"]
    specs = [(*shape, location, ComputeDevice.CPU) for shape in SHAPES]
    module = Training(
        specs, FEATURES, optimizer=EmbOptimType[optimizer], learning_rate=0.1, eps=0.01
    )
    module.load_state_dict(saved)
    module(*batch).square().sum().backward()
    assert_agree(module.split_embedding_weights(), tables, "tables")


def test_its_dense_state_dict_loads(theirs):
    *_, tables, saved = theirs["dense SUM False"]
    module = Dense(SHAPES, FEATURES, use_cpu=True)
    module.load_state_dict(saved)
    assert_agree(module.split_embedding_weights(), tables, "tables", 0)


def test_its_remaps_load(theirs):
    output, saved, rows, batch = theirs["pruned True SUM"]
    specs = [("", count, 4 * width, SparseType.INT8, HOST) for count, width in SHAPES]
    module = Serving(specs, device="cpu", output_dtype=SparseType.FP32)
    module.initialize_weights()
    module.weights_host.copy_(rows)
    module.load_state_dict(saved)
    torch.testing.assert_close(module(*batch), output)
