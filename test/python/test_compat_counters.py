"""Tests COUNTER, COWCLIP and INT8 tables in tote.compat, where the FBGEMM wheel cannot run them."""

import copy
import pickle

import pytest
import torch
from table_support import assert_same, needs_torchscript, snapshot
from test_compat_modules import CACHED, IDS, MANAGED, OFFSETS, RATE, step, training

from tote.compat.converter import SplitEmbInferenceConverter
from tote.compat.enums import EmbOptimType, PoolingMode, SparseType, WeightDecayMode
from tote.compat.ops import register
from tote.compat.settings import (
    CounterBasedRegularizationDefinition,
    CounterWeightDecayMode,
    CowClipDefinition,
    LearningRateMode,
)
from tote.torch import EmbeddingTables, Table, load

ROWWISE = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "weight_decay": 0.1}
DECOUPLE = CounterWeightDecayMode.DECOUPLE


def counter(device="cpu", locations=None, halflife=4, **settings):
    settings = {"learning_rate_mode": LearningRateMode.TAIL_ID_LR_INCREASE} | settings
    definition = CounterBasedRegularizationDefinition(
        DECOUPLE, halflife, max_counter_update_freq=3, **settings
    )
    mode = {"weight_decay_mode": WeightDecayMode.COUNTER}
    return training(device, locations, **ROWWISE, **mode, counter_based_regularization=definition)


def cowclip(device="cpu"):
    definition = CowClipDefinition(DECOUPLE, 4, 0.5, 0.1)
    mode = {"weight_decay_mode": WeightDecayMode.COWCLIP}
    return training(device, **ROWWISE, **mode, cowclip_regularization=definition)


def trained(module, steps, device="cpu"):
    for _ in range(steps):
        step(module, device)
    return snapshot(module)


def test_the_maximum_is_refreshed_in_every_third_step(device):
    module, expected = counter(device), 1.0
    for number in range(1, 8):
        if number % 3 == 0:
            expected = 1 + max(float(s["row_counter"].max()) for s in module.get_optimizer_state())
        for _ in range(number % 4):  # Lookups that lead to no update are no steps.
            module(IDS.to(device), OFFSETS.to(device))
        step(module, device)
        assert float(module.max_counter) == pytest.approx(expected)
    assert expected > 4


def loaded(module, device, **options):
    other = counter(device)
    other.load_state_dict(snapshot(module), **options)
    return other


def moved(module, device):
    saved = snapshot(module)
    module.to_empty(device=device).load_state_dict(saved)
    return module


def reassigned(module, device):
    name = "row_counter_host" if device.type == "cpu" else "row_counter_dev"
    getattr(module, name).data = getattr(module, name).clone()
    return module


@pytest.mark.parametrize(
    "carry",
    [
        loaded,
        lambda module, device: loaded(module, device, assign=True),
        lambda module, _: copy.deepcopy(module),
        lambda module, _: pickle.loads(pickle.dumps(module)),
        moved,
        reassigned,
    ],
)
def test_training_goes_on_with_the_same_bits(device, carry):
    first = counter(device)
    trained(first, 4, device)
    assert_same(trained(carry(first, device), 3, device), trained(counter(device), 7, device))


@pytest.mark.managed
def test_a_state_dict_loads_into_another_placement(device):
    first, second = counter(device), counter(device, [CACHED, MANAGED])
    second.load_state_dict(trained(first, 4, device))
    assert_same(step(second, device), step(first, device))
    assert_same(second.get_optimizer_state(), first.get_optimizer_state())


def test_a_reset_row_loses_its_history():
    module, one = cowclip(), torch.tensor([0])
    step(module)
    module.reset_embedding_weight_momentum(torch.tensor([2]), torch.tensor([0, 1]), one, one)
    state = module.get_optimizer_state()[0]
    assert state["row_counter"][1:3].tolist() == state["prev_iter"][1:3].tolist() == [1, 0]


def test_compiled_modules_train_as_eager_ones_do():
    for make, whole in (cowclip, True), (counter, False):
        module = make()
        module.compile(backend="eager", fullgraph=whole)
        assert_same(trained(module, 4), trained(make(), 4))


@needs_torchscript
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_takes_all_but_the_modes_that_need_the_maximum():
    module = cowclip()
    step(torch.jit.script(module))
    assert_same(snapshot(module), trained(cowclip(), 1))
    with pytest.raises(NotImplementedError, match="learning_rate_mode"):
        torch.jit.script(counter())
    with pytest.raises(NotImplementedError, match="learning_rate_mode"):
        torch.jit.trace(counter(), (IDS, OFFSETS))


def test_settings_that_would_mislead_are_refused():
    with pytest.raises(ValueError, match="COWCLIP and cowclip_regularization together"):
        training(**ROWWISE, weight_decay_mode=WeightDecayMode.COWCLIP)
    with pytest.raises(ValueError, match="COWCLIP and cowclip_regularization together"):
        training(**ROWWISE, cowclip_regularization=CowClipDefinition())
    with pytest.raises(ValueError, match="weights grow"):
        counter(halflife=-1)


def test_totes_own_module_keeps_the_settings_in_a_checkpoint(tmp_path):
    settings = {"counter_halflife": 4, "counter_rate": 1, "counter_start": 1, "max_counter": 9}
    first = EmbeddingTables(
        [Table(9, 4), Table(5, 4)], optimizer="counter_adagrad", weight_decay=0.1, **settings
    )
    first(IDS, OFFSETS).square().sum().backward()
    first.save(tmp_path / "tables")
    second = load(tmp_path / "tables")
    for module in first, second:
        module(IDS, OFFSETS).square().sum().backward()
    assert_same(snapshot(second), snapshot(first))


def int8(device="cpu", locations=None, **options):
    torch.manual_seed(0)  # A new module takes this as its seed for rounding.
    module = training(device, locations, weights_precision=SparseType.INT8, **options)
    module.init_embedding_weights_uniform(-1, 1)
    return module


def values_of(module):
    register()
    rows = torch.cat([table.cpu() for table in module.split_embedding_weights()])
    return torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(rows)


@pytest.mark.parametrize("pooling", list(PoolingMode))
@pytest.mark.parametrize("optimizer", [EmbOptimType.EXACT_ROWWISE_ADAGRAD, EmbOptimType.ADAM])
def test_an_int8_step_is_the_fp32_one_quantized(device, optimizer, pooling):
    options = {"optimizer": optimizer, "pooling_mode": pooling, "stochastic_rounding": False}
    ours, floats = int8(device, **options), training(device, **options)
    before = values_of(ours)
    assert before.abs().max() <= 1 and before.std() > 0.4
    for table, values in zip(floats.split_embedding_weights(), before.split([9, 5]), strict=True):
        table.copy_(values)
    seen = []
    for module in ours, floats:
        weights = torch.linspace(1, 2, len(IDS), device=device, requires_grad=True)
        output = module(IDS.to(device), OFFSETS.to(device), weights)
        output.square().sum().backward()
        seen.append((output, weights.grad, module.split_optimizer_states()))
    torch.testing.assert_close(*seen)
    expected = torch.cat(floats.split_embedding_weights()).cpu()
    half_a_code = (expected.amax(1, keepdim=True) - expected.amin(1, keepdim=True)) / 510
    assert ((values_of(ours) - expected).abs() <= half_a_code + 1e-6).all()
    assert (values_of(ours) - before).abs().max() > RATE / 2


@pytest.mark.managed
def test_int8_rows_load_into_a_cached_module(device):
    first, second = int8(device), int8(device, [CACHED, MANAGED])
    second.split_embedding_weights()[0].zero_()
    second.load_state_dict(snapshot(first))
    assert_same(step(second, device), step(first, device))


def test_int8_tables_are_converted_by_their_values():
    model = torch.nn.Sequential(int8(shapes=((9, 8), (5, 8))))
    expected = model[0](IDS, OFFSETS)
    served = SplitEmbInferenceConverter(SparseType.FP16, None).convert_model(model)[0]
    torch.testing.assert_close(served(IDS, OFFSETS).float(), expected, rtol=0, atol=4e-3)
