"""FBGEMM's converter, on values that FP8 cannot hold."""

import pytest
import torch

from tote import ToteError
from tote.compat.converter import SplitEmbInferenceConverter
from tote.compat.enums import ComputeDevice, EmbeddingLocation, SparseType
from tote.compat.ops import register
from tote.compat.training import SplitTableBatchedEmbeddingBagsCodegen as Training


def fp8_codes(table):
    module = Training([(*table.shape, EmbeddingLocation.HOST, ComputeDevice.CPU)])
    module.split_embedding_weights()[0].copy_(table)
    model = torch.nn.Sequential(module)
    SplitEmbInferenceConverter(SparseType.FP8, None).convert_model(model)
    return model[0].split_embedding_weights()[0][0]


def test_large_values_are_clamped():
    table = torch.linspace(-1e3, 1e3, 64).view(4, 16)
    register()
    assert fp8_codes(table).equal(torch.ops.fbgemm.FloatToHFP8Quantized(table, 4, 7, 240.0))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_is_refused(value):
    table = torch.zeros(4, 16)
    table[1, 1] = value
    with pytest.raises(ToteError, match=r"row 1 .* an infinity or a NaN"):
        fp8_codes(table)
