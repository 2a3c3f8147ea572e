"""Runs one rank's checks of tables under DDP, FSDP2 and torch.distributed.checkpoint.

Usage: replicated.py RANK RANKS FOLDER DEVICE. Each check compares Tote with plain PyTorch.
"""

import contextlib
import copy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

sys.path.insert(0, str(Path(__file__).parents[1]))

from model_support import FORMS, assert_twins, fit, loss_of, twins, values
from table_support import assert_near, assert_same

import tote.torch
from tote import ToteError
from tote.torch import EmbeddingTables, Table, optim
from tote.torch._sparse_grad import is_sparse_grad

RANK, RANKS, FOLDER = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
DEVICE = torch.device(sys.argv[4])
SETTINGS = {"lr": 0.1, "eps": 0.01}


def assert_equal_on_all_ranks(tensors):
    for tensor in tensors:
        first = tensor.detach().clone()
        dist.broadcast(first, 0)
        assert_same(tensor, first)


def train(model, make_optimizer, micro_batches=1):
    optimizer = make_optimizer(model.parameters(), **SETTINGS)
    for step in range(3):
        optimizer.zero_grad()
        for part in range(micro_batches):
            with model.no_sync() if part + 1 < micro_batches else contextlib.nullcontext():
                loss_of(model, 100 * RANK + 10 * step + part, 5 + RANK).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return optimizer


def ddp_trains_as_pytorch_does():
    for form in FORMS:
        for micro_batches, make_optimizer in (1, optim.Adagrad), (3, torch.optim.Adagrad):
            plain, ours = twins(form, DEVICE, seed=RANK)  # DDP starts all ranks from the first's.
            train(DistributedDataParallel(plain), torch.optim.Adagrad, micro_batches)
            train(DistributedDataParallel(ours), make_optimizer, micro_batches)
            assert_twins(plain, ours)
            assert_equal_on_all_ranks(values(ours))
            assert is_sparse_grad(ours.tables()[0].grad) == (make_optimizer is optim.Adagrad)


def ddp_compiles():
    plain, ours = twins("by name", DEVICE)
    train(DistributedDataParallel(plain), torch.optim.Adagrad)
    train(torch.compile(DistributedDataParallel(ours), backend="aot_eager"), optim.Adagrad)
    assert_twins(plain, ours)
    assert is_sparse_grad(ours.tables()[0].grad)


def ddp_sends_only_the_rows_that_were_named():
    table = tote.torch.Embedding(1_000_000, 8, device=DEVICE)
    model = DistributedDataParallel(table)  # It has no other parameter.
    optimizer, before = optim.SGD(model.parameters(), lr=1), table.weight.detach().clone()
    with torch.profiler.profile(record_shapes=True) as profile:
        model(torch.tensor([RANK, 7], device=DEVICE)).sum().backward()
    sent = [
        x for e in profile.events() if e.name.startswith(("gloo:", "nccl:")) for x in e.input_shapes
    ]
    assert sent and max(torch.Size(shape).numel() for shape in sent) <= 16
    optimizer.step()
    before[:RANKS] -= 1 / RANKS
    before[7] -= 1
    assert_near(table.weight, before)


def ddp_exchanges_batches_of_any_size_and_mostly_in_one_collective():
    shapes = (90, 3), (70, 4), (80, 3)
    tables = EmbeddingTables([Table(*shape) for shape in shapes], device=DEVICE)
    model, collectives = DistributedDataParallel(tables), []
    for size in 5, 5, 0, 1, 30, 20:
        ids = [torch.arange(size * (rank + 1), device=DEVICE) for rank in range(RANKS)]
        model.zero_grad()
        with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as all_gather:
            outputs = model({"0": ids[RANK], "1": ids[RANK][:1], "2": ids[RANK] + 9})
            sum((n + 1) * x.sum() for n, x in enumerate(outputs.values())).backward()
        collectives.append(all_gather.call_count)
        named = torch.cat(ids), torch.cat([x[:1] for x in ids]), torch.cat(ids) + 9
        for n, (rows, (count, width)) in enumerate(zip(named, shapes, strict=True)):
            expected = (n + 1) * rows.bincount(minlength=count) / RANKS
            assert_near(tables.weight(n).grad, expected[:, None].expand(-1, width))
    assert collectives == [2, 1, 1, 2, 2, 1]


def ddp_with_a_table_that_one_rank_skips_and_one_that_it_ties():
    class Uneven(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, users, items, _):
            rows = self.model.items(items)
            if RANK == 0:
                rows = rows + self.model.users(users)
                rows = rows + (rows @ self.model.items.weight.T).mean()
            return self.model.head(rows.repeat(1, 3)).squeeze(1)

    plain, ours = twins("converted", DEVICE)
    for model, make_optimizer in (plain, torch.optim.Adagrad), (ours, optim.Adagrad):
        train(DistributedDataParallel(Uneven(model), find_unused_parameters=True), make_optimizer)
    assert_twins(plain, ours)


def a_copy_of_a_ddp_still_exchanges():
    model = copy.deepcopy(DistributedDataParallel(twins("converted", DEVICE)[1]))
    train(model, optim.Adagrad)
    assert_equal_on_all_ranks(values(model.module))


def an_overflow_on_one_rank_skips_the_step_on_all():
    model = DistributedDataParallel(tote.torch.Embedding(9, 2, device=DEVICE))
    optimizer, scaler = optim.SGD(model.parameters(), lr=1), torch.amp.GradScaler(DEVICE.type)
    before = model.module.weight.detach().clone()
    scaler.scale(
        model(torch.tensor([RANK], device=DEVICE)).sum() * (1 if RANK else 1e38)
    ).backward()
    scaler.step(optimizer)
    assert_same(model.module.weight, before)


def fsdp_trains_as_pytorch_does():
    for form in FORMS:
        models = twins(form, DEVICE)
        for model, make_optimizer in zip(models, (torch.optim.Adagrad, optim.Adagrad), strict=True):
            train(fully_shard(model), make_optimizer)
        whole = [[x.full_tensor() for x in model.parameters()] for model in models]
        assert_near(*whole)


def tables_with_their_own_optimizer_are_refused_unless_frozen():
    wrappers = [(fully_shard, "FSDP")] + [(DistributedDataParallel, "each rank")] * (RANKS > 1)
    for wrap, message in wrappers:
        for fused in True, False:
            model = twins("fused", DEVICE, fused=fused)[1]
            before, wrapped = values(model)[:2], wrap(model)
            with pytest.raises(ToteError, match=message):
                loss_of(wrapped).backward()
            assert_same([x.detach() for x in model.tables()], before)
    model = twins("fused", DEVICE, lr=1)[1]
    model.embeddings.requires_grad_(False)
    train(DistributedDataParallel(model), optim.Adagrad)
    assert_equal_on_all_ranks(values(model))


def a_distributed_checkpoint_resumes():
    for number, (form, make_optimizer) in enumerate(
        [("converted", optim.AdamW), ("by name", optim.RowwiseAdagrad)]
    ):
        first, second = (DistributedDataParallel(twins(form, DEVICE, seed)[1]) for seed in range(2))
        optimizers = train(first, make_optimizer), make_optimizer(second.parameters(), **SETTINGS)
        folder, keys = FOLDER / f"saved{number}", ("model", "optimizer")
        dcp.save(
            dict(zip(keys, get_state_dict(first, optimizers[0]), strict=True)), checkpoint_id=folder
        )
        state = dict(zip(keys, get_state_dict(second, optimizers[1]), strict=True))
        dcp.load(state, checkpoint_id=folder)
        set_state_dict(
            second,
            optimizers[1],
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        for model, optimizer in zip((first, second), optimizers, strict=True):
            fit(model, optimizer, 2, RANK)
        assert_same(values(second.module), values(first.module))


def keyed_tables_stay_equal():
    """Compares DDP with one process that has all ranks' batches, through eviction and resuming."""

    def make():
        torch.manual_seed(0)
        shapes = {
            "user": Table(24, 4, keyed=True, evict="lfu", admit_after=2),
            "plain": Table(9, 4),
        }
        return EmbeddingTables(shapes, device=DEVICE)

    def ids_of(step, rank):
        generator = torch.Generator().manual_seed(10 * step + rank)
        return (torch.randint(12, (3 + rank,), generator=generator) + 2 * step).to(DEVICE) << 40

    def run(model, optimizer, steps, ranks):
        for step in steps:
            ids = torch.cat([ids_of(step, rank) for rank in ranks])
            output = model({"user": ids, "plain": ids % 9})
            ((output["user"] + output["plain"] - 1).square().sum() / len(ranks)).backward()
            optimizer.step()
            optimizer.zero_grad()

    alone, first, second = make(), make(), make()
    if RANK:  # Wrapping gives every rank the ids of rank 0.
        first({"user": torch.tensor([1, 1], device=DEVICE)})
    models = alone, DistributedDataParallel(first), DistributedDataParallel(second)
    optimizers = [optim.Adagrad(model.parameters(), **SETTINGS) for model in models]
    run(alone, optimizers[0], range(30), range(RANKS))
    run(models[1], optimizers[1], range(20), [RANK])
    saved, state = (dict(enumerate(get_state_dict(models[x], optimizers[x]))) for x in (1, 2))
    dcp.save(saved, checkpoint_id=FOLDER / "keyed")
    dcp.load(state, checkpoint_id=FOLDER / "keyed")
    set_state_dict(models[2], optimizers[2], model_state_dict=state[0], optim_state_dict=state[1])
    run(models[2], optimizers[2], range(20, 30), [RANK])
    assert second.key_info("user") == alone.key_info("user") and alone.key_info("user")["evicted"]
    assert_same(second.stored_ids("user"), alone.stored_ids("user"))
    assert_near(second.weight("user"), alone.weight("user"))
    torch.manual_seed(RANK)
    second.grow_to({"user": 30, "plain": 20})
    run(models[2], optimizers[2], range(30, 33), [RANK])
    assert_equal_on_all_ranks(second.state_dict().values())

    with pytest.raises(ToteError, match="under FSDP"):
        run(fully_shard(sharded := make()), optim.SGD(sharded.parameters()), [0], [RANK])


def a_late_gradient_on_one_rank_reaches_no_other_id_on_any():
    tables = EmbeddingTables({"a": Table(2, 2, keyed=True, evict="lru", hold=1)}, device=DEVICE)
    model, optimizer = DistributedDataParallel(tables), optim.SGD(tables.parameters(), lr=1)

    def loss(number):
        return model({"a": torch.tensor([number], device=DEVICE)})["a"].sum()

    late = loss(5)
    loss(6).backward()
    optimizer.step()
    optimizer.zero_grad()
    (loss(6) + (0 if RANK else late)).backward()
    first = loss(7).detach()  # It takes the row of 5.
    optimizer.step()
    assert_same(loss(7), first)


if __name__ == "__main__":
    backend = "gloo" if DEVICE.type == "cpu" else "nccl"
    dist.init_process_group(backend, (FOLDER / "store").as_uri(), rank=RANK, world_size=RANKS)
    for check in (
        ddp_trains_as_pytorch_does,
        ddp_compiles,
        ddp_sends_only_the_rows_that_were_named,
        ddp_exchanges_batches_of_any_size_and_mostly_in_one_collective,
        ddp_with_a_table_that_one_rank_skips_and_one_that_it_ties,
        a_copy_of_a_ddp_still_exchanges,
        an_overflow_on_one_rank_skips_the_step_on_all,
        fsdp_trains_as_pytorch_does,
        tables_with_their_own_optimizer_are_refused_unless_frozen,
        a_distributed_checkpoint_resumes,
        keyed_tables_stay_equal,
        a_late_gradient_on_one_rank_reaches_no_other_id_on_any,
    ):
        check()
        print("passed:", check.__name__, flush=True)
    dist.destroy_process_group()
