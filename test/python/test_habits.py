"""Does what PyTorch's users do with a model to Tote's tables and to PyTorch's, and compares."""

import copy

import pytest
import torch
from model_support import FORMS, ITEMS, WIDTH, assert_twins, batch, fit, loss_of, twins, values
from table_support import assert_near, assert_same
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.optim.swa_utils import AveragedModel, get_swa_avg_fn
from torch.utils.checkpoint import checkpoint

import tote.torch
from tote import ToteError
from tote.torch import EmbeddingTables, Optimizer, QuantizedTables, Table, join_bags, optim
from tote.torch._sparse_grad import is_sparse_grad

ordinary = pytest.mark.parametrize("form", FORMS)
every_form = pytest.mark.parametrize("form", [*FORMS, "fused"])


def trainers(form, device, name="Adagrad", **settings):
    """Returns (model, optimizer) for plain PyTorch and for Tote."""
    settings = {"lr": 0.1} | ({"eps": 0.01} if name != "SGD" else {}) | settings
    fused = {"optimizer": name.lower(), **settings} if form == "fused" else {}
    plain, ours = twins(form, device, **fused)
    makers = getattr(torch.optim, name), getattr(torch.optim if fused else optim, name)
    return [
        (x, make(x.parameters(), **settings)) for x, make in zip((plain, ours), makers, strict=True)
    ]


def same_training(pairs, run):
    before = values(pairs[0][0])
    for model, optimizer in pairs:
        run(model, optimizer)
    assert_twins(pairs[0][0], pairs[1][0])
    assert not torch.equal(values(pairs[1][0])[0], before[0])


@every_form
def test_a_plain_loop(device, form):
    same_training(trainers(form, device), fit)


@every_form
@pytest.mark.parametrize("overflows", [False, True])
def test_autocast_and_grad_scaler_with_one_optimizer(device, form, overflows):
    scales = []

    def run(model, optimizer):
        scaler = torch.amp.GradScaler(device.type, init_scale=1024)
        for seed in range(4):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.float16):
                loss = loss_of(model, seed)
            scaler.scale(loss * (1e6 if overflows and seed == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        scales.append(scaler.get_scale())

    pairs = trainers(form, device, "SGD")
    for pair in pairs:
        run(*pair)
    torch.testing.assert_close(values(pairs[1][0]), values(pairs[0][0]), rtol=2e-3, atol=2e-4)
    assert scales == [512 if overflows else 1024] * 2


def test_fused_tables_refuse_a_loss_scale_that_they_cannot_learn(device):
    model = twins("fused", device, lr=1)[1]
    before, scaler = values(model), torch.amp.GradScaler(device.type)
    embedded = model.embed(*batch(device))
    leaf = embedded.detach().requires_grad_()
    scaler.scale(leaf.sum()).backward()
    with pytest.raises(ToteError, match="cannot tell whether their gradient is scaled"):
        embedded.backward(leaf.grad)
    assert_same(values(model), before)


@every_form
def test_weight_averaging(device, form):
    averages = []
    for model, optimizer in trainers(form, device):
        # On a GPU, PyTorch's default function fails on any integer buffer.
        averaged = AveragedModel(model, avg_fn=get_swa_avg_fn(), use_buffers=form == "fused")
        for seed in range(3):
            fit(model, optimizer, 1, seed)
            averaged.update_parameters(model)
        averages.append(averaged)
    assert_twins(*(each.module for each in averages))
    assert_near(*(each(*batch(device)) for each in averages))


def test_an_average_of_the_parameters_alone_has_the_latest_fused_tables(device):
    model, optimizer = trainers("fused", device)[1]
    averaged = AveragedModel(model)
    fit(model, optimizer)
    averaged.update_parameters(model)
    assert_same(averaged.module.tables(), model.tables())


@ordinary
@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_tied_weights_and_a_penalty(device, form, name):
    def run(model, optimizer):
        for seed in range(3):
            optimizer.zero_grad()
            users, items, history = batch(device, seed)
            scores = model.embed(users, items, history)[:, :WIDTH] @ model.tables()[1].T
            penalty = sum(each.square().sum() for each in model.parameters())
            (nn.functional.cross_entropy(scores, items) + 0.01 * penalty).backward()
            optimizer.step()

    same_training(trainers(form, device, name), run)


@every_form
@pytest.mark.parametrize("change", ["update", "write"])
def test_a_saved_view_of_a_table_notices_a_change(device, form, change):
    model, optimizer = trainers(form, device)[1]
    x = torch.ones(WIDTH, device=device, requires_grad=True)
    score = (model.tables()[0] @ x).sum()
    if change == "update" or form == "converted":
        fit(model, optimizer, 1)
    else:
        model.embeddings.write(0, torch.ones(1, WIDTH, device=device))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        score.backward()


@pytest.mark.parametrize("fused", [False, True])
def test_two_lookups_make_one_step_of_adam(device, fused):
    settings = {"optimizer": "adam", "lr": 0.1} if fused else {}
    tables = EmbeddingTables({"a": Table(3, 1)}, device=device, **settings)
    before, ids = tables.read(0), {"a": torch.tensor([1], device=device)}
    optimizer = optim.Adam(tables.parameters(), lr=0.1)
    (tables(ids)["a"] - 0.01 * tables(ids)["a"]).sum().backward()
    optimizer.step()
    assert_near((tables.read(0) - before).flatten().tolist(), [0, -0.1, 0])


@ordinary
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
        ("Adagrad", {"lr": 0.1, "foreach": True}),
        ("Adam", {"fused": True}),
        ("AdamW", {"amsgrad": True, "foreach": True}),
        ("RMSprop", {}),
        ("Adadelta", {}),
        ("NAdam", {}),
        ("Adafactor", {}),
    ],
)
def test_any_of_pytorchs_optimizers_gives_its_numbers(device, form, name, settings):
    make = getattr(torch.optim, name)
    same_training([(x, make(x.parameters(), **settings)) for x in twins(form, device)], fit)


def test_lbfgs_and_sparse_adam(device):
    def with_closure(model, optimizer):
        optimizer.step(lambda: (optimizer.zero_grad(), (x := loss_of(model)).backward(), x)[2])

    models = twins("converted", device)
    same_training(
        [(x, torch.optim.LBFGS(x.parameters(), max_iter=2)) for x in models], with_closure
    )
    models = twins("converted", device, sparse=True)
    same_training([(x, torch.optim.SparseAdam(x.tables(), lr=0.1)) for x in models], fit)


def test_a_collected_gradient_that_nobody_steps_is_refused(device):
    model = twins("fused", device, fused=False)[1]
    before, optimizer = values(model)[:2], torch.optim.Adam(model.parameters())
    with pytest.raises(ToteError, match="nothing applies their gradient"):
        fit(model, optimizer)
    assert_same(values(model)[:2], before)
    own = Optimizer(model)
    for _ in range(2):
        fit(model, optimizer, 1)
        own.step()
    assert model.embeddings.updates == 2


def test_from_bags_trains_with_the_users_own_optimizer(device):
    bags = nn.ModuleList(nn.EmbeddingBag(9, 4, padding_idx=2, mode=m) for m in ("sum", "mean"))
    tables = EmbeddingTables.from_bags(bags.to(device))
    ids = [torch.randint(9, (20, 3), device=device) for _ in bags]
    outputs = (
        torch.cat([bag(x) for bag, x in zip(bags, ids, strict=True)], 1),
        tables(*join_bags(ids)),
    )
    for module, output in zip((bags, tables), outputs, strict=True):
        output.square().sum().backward()
        torch.optim.Adagrad(module.parameters(), lr=0.3).step()
    assert_near(tables.state_dict(), bags.state_dict())


@ordinary
@pytest.mark.parametrize("norm", [2, 1, torch.inf])
@pytest.mark.parametrize("micro_batches", [1, 3])
def test_unscaling_and_clipping_make_no_dense_gradient(device, form, norm, micro_batches):
    norms = []

    def run(model, optimizer):
        scaler = torch.amp.GradScaler(device.type)
        for step in range(3):
            optimizer.zero_grad(set_to_none=step != 1)
            for seed in range(micro_batches):
                scaler.scale(loss_of(model, 5 * step + seed)).backward()
            scaler.unscale_(optimizer)
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1, norm))
            scaler.step(optimizer)
            scaler.update()

    pairs = trainers(form, device)
    same_training(pairs, run)
    assert_near(norms[3:], norms[:3])
    assert min(norms) > 0.1
    assert all(is_sparse_grad(table.grad) for table in pairs[1][0].tables())


@ordinary
def test_clipping_by_value(device, form):
    def run(model, optimizer):
        loss_of(model).backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.01)
        optimizer.step()

    same_training(trainers(form, device, "SGD"), run)


@pytest.mark.parametrize("form", [*FORMS, "fused", "collected"])
def test_a_nan_batch_is_skipped_with_zero_grad(device, form):
    pairs = trainers("fused" if form == "collected" else form, device)
    if form == "collected":
        model = twins("fused", device, optimizer="adagrad", lr=0.1, eps=0.01, fused=False)[1]
        pairs[1] = model, torch.optim.Adagrad(model.parameters(), lr=0.1, eps=0.01)
        own = Optimizer(model)
        pairs[1][1].register_step_post_hook(lambda *_: own.step())

    def run(model, optimizer):
        (loss_of(model) * torch.nan).backward()
        model.zero_grad()
        fit(model, optimizer)

    same_training(pairs, run)
    if form not in FORMS:
        assert pairs[1][0].embeddings.skipped_steps == 1


def test_a_weight_that_is_not_finite_changes_no_fused_row(device):
    tables = EmbeddingTables([Table(3, 2)], lr=1, device=device)
    before, ids = tables.read(0), torch.tensor([1, 2], device=device)
    weights = torch.tensor([1, torch.inf], device=device)
    tables(ids, torch.tensor([0, 1, 2], device=device), weights).sum().backward()
    assert_same((tables.read(0), tables.skipped_steps), (before, 1))


@pytest.mark.parametrize("padding", [0, -1])
@pytest.mark.parametrize("options", [{}, {"lr": 0.1}])
def test_a_mean_of_one_id_and_three_paddings_is_the_row(device, padding, options):
    ids = torch.tensor([[padding, 2, padding, padding]], device=device)
    bag = nn.EmbeddingBag(3, 4, mode="mean", padding_idx=None if padding else 0, device=device)
    tables = EmbeddingTables.from_bags([bag], **options)
    assert_same(tables(*join_bags([ids]))[0], bag.weight[2])
    assert_same(tables({"0": ids})["0"][0], bag.weight[2])
    assert_same(tables.quantize(torch.float32)(*join_bags([ids]))[0], bag.weight[2])


@pytest.mark.parametrize("form", [*FORMS, "fused", "quantized"])
def test_an_exported_module_has_a_dynamic_batch_and_loads_a_state_dict(device, form):
    def make(seed):
        model = twins(form, device, seed, **({"lr": 1} if form == "fused" else {}))[1]
        return tote.torch.quantize_model(model, "int8") if form == "quantized" else model

    model, other, size = make(0), make(1), torch.export.Dim("size")
    program = torch.export.export(model, batch(device), dynamic_shapes=[{0: size}] * 3)
    exported, larger = program.module(), batch(device, 1, 17)
    assert_near(exported(*larger), model(*larger))
    result = exported.load_state_dict(other.state_dict(), strict=form != "fused")
    assert result.missing_keys == (["embeddings.anchor"] if form == "fused" else [])
    assert_near(exported(*larger), other(*larger))
    if form == "fused":
        with pytest.raises(ToteError, match="an exported program cannot update"):
            exported(*larger).sum().backward()
    elif form != "quantized":
        gradients = [
            torch.autograd.grad(x(*larger).sum(), [*x.parameters()]) for x in (exported, other)
        ]
        assert_near(*(sorted(float(g.abs().sum()) for g in each) for each in gradients))


def test_an_exported_module_never_keeps_a_stale_remap(device):
    served = QuantizedTables([Table(2, 2, "int8", remap="array", id_count=9)], device=device)
    ids = torch.tensor([1], device=device), torch.tensor([0, 1], device=device)
    exported = torch.export.export(served, ids).module()
    with pytest.raises(RuntimeError, match="remap"):
        exported.load_state_dict(served.state_dict())


def test_export_through_join_bags_has_a_dynamic_batch(device):
    class Joined(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = EmbeddingTables([Table(ITEMS, 3), Table(ITEMS, 5)], device=device)

        def forward(self, first, second):
            return self.tables(*join_bags([first, second]))

    model, shapes = Joined(), [{0: torch.export.Dim("size")}] * 2
    small, large = ([batch(device, seed, size)[2] for seed in (0, 1)] for size in (6, 17))
    exported = torch.export.export(model, tuple(small), dynamic_shapes=shapes).module()
    assert_near(exported(*large), model(*large))


@every_form
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_of_two_blocks_on_one_table(device, form, reentrant):
    def run(model, optimizer):
        def block(x, seed):
            return (x * model.embed(*batch(device, seed))).tanh()

        for _ in range(2):
            optimizer.zero_grad()
            x = model.head.weight.expand(6, -1)
            for seed in range(2):
                x = checkpoint(block, x, seed, use_reentrant=reentrant)
            x.sum().backward()
            optimizer.step()

    pairs = trainers(form, device, lr=0.5)
    same_training(pairs, run)
    if form == "fused":
        assert pairs[1][0].embeddings.updates == 2


@every_form
def test_attribution_changes_nothing(device, form):
    model = trainers(form, device)[1][0]
    before = values(model)
    torch.autograd.grad(loss_of(model), [x for x in model.parameters() if x.requires_grad])
    loss_of(model).backward(inputs=[model.head.weight])
    assert form == "fused" or all(table.grad is None for table in model.tables())
    model.eval()
    if form == "fused":
        with pytest.raises(ToteError, match=r"eval\(\) mode"):
            loss_of(model).backward()
    else:
        loss_of(model).backward()
    assert_same(values(model), before)


def test_a_backward_pass_that_raises_updates_nothing(device):
    model = trainers("fused", device)[1][0]
    before, early = values(model), torch.ones((), device=device, requires_grad=True)
    doubled = 2 * early
    doubled.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (doubled * loss_of(model)).backward()
    assert_same(values(model), before)
    loss_of(model).backward()
    assert model.embeddings.updates == 1


@ordinary
def test_parameters_include_the_tables(device, form):
    plain, ours = twins(form, device)
    assert sum(x.numel() for x in ours.parameters()) == sum(x.numel() for x in plain.parameters())
    for model in plain, ours:
        for parameter in model.parameters():
            nn.init.constant_(parameter, 0.1)
    assert_near(loss_of(ours), loss_of(plain))
    for name, parameter in ours.named_parameters():
        assert ours.state_dict()[name].data_ptr() == parameter.data_ptr()


@every_form
def test_state_dict_helpers_and_functional_call(device, form):
    options = {"optimizer": "adam"} if form == "fused" else {}
    model, other = (twins(form, device, seed, **options)[1] for seed in range(2))
    ids, expected = batch(device), other(*batch(device))
    tensors = dict(other.named_parameters()), dict(other.named_buffers())
    assert_same(torch.func.functional_call(model, tensors, ids), expected)
    assert not torch.equal(model(*ids), expected)
    set_model_state_dict(model, get_model_state_dict(other))
    assert_same(model(*ids), expected)


@ordinary
def test_the_gradient_of_a_functional_call_reaches_its_tensors(device, form):
    gradients = []
    for model in twins(form, device):
        given = {name: 2 * x for name, x in model.named_parameters()}
        torch.func.functional_call(model, given, batch(device)).sum().backward()
        gradients.append([table.grad.clone() for table in model.tables()])
    assert_near(*gradients)


def test_fp64_works_in_a_converted_model_and_is_refused_elsewhere(device):
    model = twins("converted", device)[1].double()
    call = lambda x: torch.func.functional_call(model, {"users.weight": x}, batch(device))  # noqa: E731
    assert torch.autograd.gradcheck(call, model.users.weight)
    for options in {}, {"lr": 1}:
        model = twins("by name", device, **options)[1]
        with pytest.raises(ToteError, match=r"dtype is torch\.float64; use one of"):
            model.double()
        assert model.tables()[0].dtype == torch.float32


def test_gradcheck_in_fp32(device):
    model = twins("by name", device)[1]
    name, table = "embeddings.users.weight", model.tables()[0]
    call = lambda x: torch.func.functional_call(model, {name: x}, batch(device))  # noqa: E731
    with pytest.warns(UserWarning, match="not a double"):
        assert torch.autograd.gradcheck(call, table, eps=1e-2, atol=1e-3)


def test_function_transforms_run_on_a_converted_model(device):
    def per_sample(model):
        def loss(parameters, *ids):
            return torch.func.functional_call(model, parameters, tuple(x[None] for x in ids)).sum()

        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0, 0))
        return each(dict(model.named_parameters()), *batch(device))

    assert_near(*map(per_sample, twins("converted", device)))


@every_form
def test_the_profiler_shows_an_eager_lookup(device, form):
    pairs = trainers(form, device)
    with torch.profiler.profile() as profile:
        same_training(pairs, fit)
        tote.torch.cumsum(torch.arange(3, device=device))
    assert {"tote::lookup", "tote::cumsum"} <= {event.name for event in profile.events()}


@ordinary
def test_inputs_may_be_reused_between_backward_and_step(device, form):
    def run(model, optimizer):
        ids, gradient = batch(device), torch.empty(6, 3 * WIDTH, device=device)
        for seed in range(2):
            torch._foreach_copy_(ids, batch(device, seed))
            model.embed(*ids).backward(gradient.fill_(seed - 0.3))
        gradient.zero_()
        torch._foreach_zero_(ids)
        optimizer.step()

    same_training(trainers(form, device), run)


@ordinary
def test_a_gradient_acts_as_the_dense_one_and_reading_it_changes_no_step(device, form):
    plain, ours = twins(form, device)
    quiet = copy.deepcopy(ours)
    for model in plain, ours:
        loss_of(model).backward()
    theirs, grad = plain.tables()[1].grad, ours.tables()[1].grad
    assert_near([(-grad / 3).norm(), (grad + grad).sum()], [(theirs / 3).norm(), 2 * theirs.sum()])
    assert_near([copy.deepcopy(grad), torch.tensor(grad.tolist())], [theirs, theirs.cpu()])
    assert_near(torch.from_numpy(grad.cpu().numpy()), theirs.cpu())
    assert repr(grad).startswith("tensor([[")
    for model in ours, quiet:
        optimizer = optim.AdamW(model.parameters(), weight_decay=0.5)
        if model is ours:
            optimizer.register_step_pre_hook(
                lambda *_: [x.grad.abs().mean() for x in ours.tables()] and None
            )
        fit(model, optimizer)
    assert_twins(quiet, ours)


def test_a_gradient_that_is_never_cleared_stays_bounded(device):
    plain, ours = twins("converted", device)
    for model in plain, ours:
        for seed in range(40):
            loss_of(model, seed).backward()
    assert len(ours.users.weight.grad._value.terms) <= 16
    assert_near(ours.users.weight.grad, plain.users.weight.grad)
