"""Compares tote.torch.optim with torch.optim and with fused tables."""

import copy
import io

import pytest
import torch
from model_support import FORMS, assert_twins, fit, loss_of, twins, values
from table_support import assert_near, assert_same
from torch import nn

import tote.torch
from tote import ToteError
from tote.torch import EmbeddingTables, Table, optim

PYTORCHS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adagrad", {"weight_decay": 0.1, "initial_accumulator_value": 0.3, "lr_decay": 0.2}),
    ("Adam", {"weight_decay": 0.1, "betas": (0.7, 0.8)}),
    ("Adam", {"betas": (0.0, 0.0)}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.5)}),
    ("Adam", {"fused": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
]
TOTES = {
    "RowwiseAdagrad": "rowwise_adagrad",
    "PartialRowwiseAdam": "partial_rowwise_adam",
    "LAMB": "lamb",
    "PartialRowwiseLAMB": "partial_rowwise_lamb",
    "LARS": "lars",
}


def name_every_row(model, optimizer, seed):
    """Takes a step whose batch names all rows, so that a lazy update is a dense one."""
    torch.manual_seed(seed)
    table = next(model.parameters())
    ids = torch.cat([torch.randperm(7), torch.randint(7, (5,))]).to(table.device)
    optimizer.zero_grad()
    (model(ids) - torch.randn(12, 1).to(table.device)).square().mean().backward()
    optimizer.step()


def small_model(device, dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 1)).to(device, dtype)


@pytest.mark.parametrize(("name", "settings"), PYTORCHS)
def test_pytorchs_rules_with_a_scheduler_and_with_state_dicts_swapped(device, name, settings):
    models = small_model(device), tote.torch.convert(small_model(device))
    makers = getattr(torch.optim, name), getattr(optim, name)
    optimizers = [
        make(x.parameters(), lr=0.1, **settings) for make, x in zip(makers, models, strict=True)
    ]
    assert optimizers[0].defaults == optimizers[1].defaults
    for first in 0, 3:
        for model, optimizer in zip(models, optimizers, strict=True):
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
            for seed in range(first, first + 3):
                name_every_row(model, optimizer, seed)
                scheduler.step()
        assert_near(models[1].state_dict(), models[0].state_dict())
        saved = [copy.deepcopy(optimizer.state_dict()) for optimizer in optimizers]
        assert_near(saved[1]["state"], saved[0]["state"])
        for optimizer, other in zip(optimizers, reversed(saved), strict=True):
            optimizer.load_state_dict(other)


@pytest.mark.parametrize(
    ("name", "settings"), [x for x in PYTORCHS if not {"maximize", "fused"} & x[1].keys()]
)
def test_fused_tables_have_pytorchs_rules_too(device, name, settings):
    settings = dict(settings, lr=0.1)
    plain = small_model(device)[0]
    theirs = getattr(torch.optim, name)(plain.parameters(), **settings)
    word = "amsgrad" if settings.pop("amsgrad", False) else name.lower()
    settings |= {"l2_decay": True} if name == "Adam" else {}
    settings.pop("dampening", None)  # PyTorch leaves it out of the first step.
    theirs.param_groups[0]["dampening"] = 0
    fused = EmbeddingTables({"a": Table(7, 4)}, optimizer=word, device=device, **settings)
    fused.write(0, plain.weight.detach())
    ids = torch.arange(7, device=device)
    for seed in range(4):
        gradient = torch.randn(7, 4, device=device) / (1 + seed)
        fused({"a": ids})["a"].backward(gradient)
        plain.weight.grad = gradient
        theirs.step()
    assert_near(fused.weight(0), plain.weight)


@pytest.mark.parametrize("name", TOTES)
def test_totes_own_rules_are_the_fused_ones_and_train_other_parameters(device, name):
    settings = {"lr": 0.05, "weight_decay": 0.1}
    ours = twins("by name", device)[1]
    fused = twins("by name", device, optimizer=TOTES[name], **settings)[1]
    rows = EmbeddingTables({"a": Table(1, 24)}, optimizer=TOTES[name], device=device, **settings)
    rows.write(0, ours.head.weight.detach())
    optimizer, for_head = (
        getattr(optim, name)(x.parameters(), **settings) for x in (ours, fused.head)
    )
    for seed in range(3):
        fit(ours, optimizer, 1, seed)
        fit(fused, for_head, 1, seed)
        rows({"a": torch.tensor([0], device=device)})["a"].backward(ours.head.weight.grad)
    assert_twins(fused, ours)
    assert_near(ours.head.weight, rows.weight(0))


def test_parameters_of_any_shape_and_layout(device):
    shapes = [(), (3,), (0, 2), (2, 3, 4, 5)]
    plain = [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    strided = [nn.Parameter(x.detach().clone()) for x in plain]
    strided[3].data = strided[3].data.to(memory_format=torch.channels_last)
    before = plain[3].detach().clone()
    for parameters in plain, strided:
        sum(x.sum() for x in parameters).backward()
        optim.RowwiseAdagrad(parameters, lr=0.5).step()
    assert_same(plain, strided)
    assert_near(plain[3], before - 0.5)


def test_a_row_that_is_not_named_keeps_its_weights_and_state(device):
    table = tote.torch.Embedding(3, 2, device=device)
    optimizer = optim.AdamW(table.parameters(), lr=0.1, weight_decay=0.5)
    for row in 0, 1:
        before = table.weight.detach().clone(), copy.deepcopy(optimizer.state[table.weight])
        optimizer.zero_grad()
        table(torch.tensor([row], device=device)).sum().backward()
        optimizer.step()
    assert_same(table.weight[::2], before[0][::2])
    assert_same(optimizer.state[table.weight]["exp_avg"][0], before[1]["exp_avg"][0])


def test_groups_have_their_own_settings_and_a_table_that_is_not_read_takes_no_step(device):
    shapes = {name: Table(4, 2) for name in "abcd"}
    tables = EmbeddingTables(shapes, device=device)
    a, b, c, d = tables.parameters()
    optimizer = optim.Adam([{"params": [a, d]}, {"params": [b], "lr": 0.5}], lr=0.1)
    before, ids = copy.deepcopy(tables.state_dict()), torch.tensor([1], device=device)
    sum(x.sum() for x in tables(dict.fromkeys("abc", ids)).values()).backward()
    optimizer.step()
    moves = [(before[key] - x)[1, 0] for key, x in tables.state_dict().items()]
    assert_near(torch.stack(moves).tolist(), [0.1, 0.5, 0, 0])
    assert d.grad is None and d not in optimizer.state
    optimizer.add_param_group({"params": [c]})
    optimizer.zero_grad()
    sum(x.sum() for x in tables(dict.fromkeys("abcd", ids)).values()).backward()
    optimizer.step()
    assert [int(optimizer.state[x]["step"]) for x in (a, b, c, d)] == [2, 2, 1, 1]
    assert_near(float(before["d.weight"][1, 0] - d[1, 0].detach()), 0.1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_table_keeps_small_updates_and_fp32_state(device, dtype):
    table = tote.torch.Embedding.from_pretrained(torch.ones(1, 512, dtype=dtype), freeze=False)
    optimizer = optim.SGD(table.to(device).parameters(), lr=1e-4)
    table(torch.tensor([0], device=device)).sum().backward()
    for _ in range(1000):
        optimizer.step()
    assert float(table.weight.detach().float().mean()) == pytest.approx(0.9, abs=0.005)

    first, second, file = (
        optim.Adam(table.parameters()),
        optim.Adam(table.parameters()),
        io.BytesIO(),
    )
    table.weight.grad.mul_(1e-5)
    first.step()
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_same(second.state[table.weight], first.state[table.weight])
    assert first.state[table.weight]["exp_avg_sq"].min() > 0


@pytest.mark.parametrize("form", [*FORMS, "sparse", "unconverted"])
def test_a_copy_of_the_model_and_its_optimizer_trains_on(device, form):
    plain, ours = twins(form if form in FORMS else "converted", device, sparse=form not in FORMS)
    ours = copy.deepcopy(plain) if form == "unconverted" else ours
    theirs, optimizer = torch.optim.Adagrad(plain.parameters()), optim.Adagrad(ours.parameters())
    fit(plain, theirs, 4)
    fit(ours, optimizer, 2)
    ours, optimizer = copy.deepcopy((ours, optimizer))
    fit(ours, optimizer, 2, 2)
    assert_twins(plain, ours)


def test_an_optimizer_that_scales_for_itself_skips_an_overflow(device):
    def run(model, make):
        optimizer, scaler = make(model.parameters(), fused=True), torch.amp.GradScaler(device.type)
        for factor in torch.inf, 1:
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert optimizer.state[model.tables()[0]]["step"] == 1
        return values(model)

    assert_near(*map(run, twins("converted", device), (torch.optim.Adam, optim.Adam)))


def test_hooks_run_once_and_a_closure_gives_the_loss(device):
    plain, ours = twins("converted", device)
    torch.optim.SGD(plain.parameters())  # PyTorch adds the hooks to a class with its first object.
    optimizer, calls = optim.SGD(ours.parameters(), lr=0.1), []
    optimizer.register_step_post_hook(
        lambda *_: calls.append(len(optimizer.param_groups[0]["params"]))
    )
    loss = optimizer.step(lambda: ((x := loss_of(ours)).backward(), x)[1])
    assert_near(loss, loss_of(plain))
    assert calls == [4]


def test_refusals(device):
    with pytest.raises(ToteError, match=r"beta1 is 1\.5"):
        optim.LAMB(small_model(device).parameters(), betas=(1.5, 0.9))
    model = small_model(device)
    model[1].double()
    before = model[0].weight.detach().clone()
    sum(x.sum() for x in model.parameters()).backward()
    with pytest.raises(ToteError, match="float64"):
        optim.LARS(model.parameters()).step()
    assert_same(model[0].weight, before)


@pytest.mark.parametrize(("width", "size"), [(200, 600), (20, 2400)])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_a_large_gradient_gives_the_very_bits_of_a_fused_step(device, pooling, width, size):
    """From a mebibyte on, the gradient of wide features is kept feature by feature."""
    shapes = [Table(50, 72), Table(900, width), Table(7, 12)]
    options = {"pooling": pooling, "feature_tables": [1, 0, 2, 1], "device": device}
    fused = EmbeddingTables(shapes, optimizer="rowwise_adagrad", lr=0.1, **options)
    tables = EmbeddingTables(shapes, **options)
    for index in range(3):
        tables.write(index, fused.read(index))
    optimizer = optim.RowwiseAdagrad(tables.parameters(), lr=0.1)
    ids = torch.randint(-1, 7, (4 * size * 5,), device=device)
    offsets = torch.arange(4 * size + 1, device=device) * 5
    gradient = torch.randn(size, 84 + 2 * width, device=device)
    before = fused.read(1)
    for module in fused, tables:
        module(ids, offsets).backward(gradient)
    optimizer.step()
    assert not torch.equal(fused.read(1), before)
    for index in range(3):
        assert torch.equal(tables.read(index), fused.read(index))
