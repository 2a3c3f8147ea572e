"""Trains sharded TorchRec models without naming Tote, and saves what each process saw.

There are two on the CPU, or one on the GPU that TOTE_TEST_DEVICE names.

usage: sharded.py RESULT
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardedTensor, ShardingPlan
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

DEVICE = torch.empty(0, device=os.environ.get("TOTE_TEST_DEVICE", "cpu")).device
RANKS, BACKEND = (2, "gloo") if DEVICE.type == "cpu" else (1, "nccl")
STEPS, BATCH, WIDTH, RATE = 3, 6, 16, 0.1
TABLES = {"a": (40, ["f0", "f1"]), "b": (23, ["f2"]), "c": (9, ["f3"])}
SHARDINGS = {
    "table_wise": lambda i: sharding_plan.table_wise(rank=i % RANKS),
    "column_wise": lambda i: sharding_plan.column_wise(ranks=[0, 0, RANKS - 1, RANKS - 1]),
    "table_column_wise": lambda i: sharding_plan.column_wise(ranks=[RANKS - 1, 0]),
    "row_wise": lambda i: sharding_plan.row_wise(),
    "data_parallel": lambda i: sharding_plan.data_parallel(),
}
SHARDINGS["mixed"] = lambda i: SHARDINGS[("column_wise", "table_wise", "data_parallel")[i]](i)
# Its dense module on the CPU has no kernel for sequences.
WRONG_IN_FBGEMM = [("sequence", "data_parallel"), ("sequence", "mixed")]


class Model(torch.nn.Module):
    """`kind` is sum, mean, weighted or sequence."""

    def __init__(self, kind, device):
        super().__init__()
        self.kind = kind
        tables = [
            {"name": name, "num_embeddings": rows, "embedding_dim": WIDTH, "feature_names": keys}
            for name, (rows, keys) in TABLES.items()
        ]
        if kind == "sequence":
            configs = [torchrec.EmbeddingConfig(**table) for table in tables]
            self.tables = torchrec.EmbeddingCollection(configs, device=torch.device(device))
        else:
            pooling = torchrec.PoolingType.MEAN if kind == "mean" else torchrec.PoolingType.SUM
            configs = [torchrec.EmbeddingBagConfig(**table, pooling=pooling) for table in tables]
            self.tables = torchrec.EmbeddingBagCollection(
                configs, is_weighted=kind == "weighted", device=torch.device(device)
            )

    def forward(self, batch):
        found = self.tables(batch)
        parts = [found[key] for key in batch.keys()]  # noqa: SIM118 - it is no dict
        if self.kind == "sequence":
            parts = [part.values() for part in parts]
        values = torch.cat([part.flatten() for part in parts])
        factors = torch.arange(len(values), device=values.device).cos()
        return (values * factors).sum() + values.square().mean()


def draw(kind, step, rank):
    random = torch.Generator().manual_seed(100 * step + rank)
    rows = {key: count for count, keys in TABLES.values() for key in keys}
    lengths = torch.randint(4, (len(rows), BATCH), generator=random)
    totals = zip(rows.values(), lengths.sum(1).tolist(), strict=True)
    ids = torch.cat([torch.randint(count, (total,), generator=random) for count, total in totals])
    weights = torch.rand(len(ids), generator=random) if kind == "weighted" else None
    return torchrec.KeyedJaggedTensor(list(rows), ids, weights=weights, lengths=lengths.flatten())


def whole(value):
    """Returns a full copy, on the CPU, of a tensor that may be sharded."""
    if not isinstance(value, ShardedTensor):
        return value.detach().to("cpu", copy=True)
    full = torch.zeros(value.size(), device=DEVICE)
    for shard in value.local_shards():
        window(full, shard).copy_(shard.tensor.detach())
    dist.all_reduce(full)
    return full.cpu()


def window(full, shard):
    places = zip(shard.metadata.shard_offsets, shard.metadata.shard_sizes, strict=True)
    return full[tuple(slice(start, start + size) for start, size in places)]


def weights_of(model):
    return {name: whole(value) for name, value in sorted(model.state_dict().items())}


def unsharded(kind):
    torch.manual_seed(1)
    return Model(kind, "cpu")


def shard(kind, sharding, optimizer):
    model = Model(kind, "meta")
    placed = {name: SHARDINGS[sharding](i) for i, name in enumerate(TABLES)}
    sharder = (
        EmbeddingCollectionSharder() if kind == "sequence" else EmbeddingBagCollectionSharder()
    )
    plan = sharding_plan.construct_module_sharding_plan(
        model.tables, placed, sharder, RANKS, RANKS, DEVICE.type
    )
    if sharding == "table_column_wise":  # It has the same shards, and no helper of its own.
        for table in plan.values():
            table.sharding_type = sharding
    for name, value in model.tables.named_parameters():
        table = plan[name.split(".")[1]]
        if table.sharding_type != "data_parallel":
            table.compute_kernel = "fused"
            _apply_optimizer_in_backward(optimizer, [value], {"lr": RATE})
    return DistributedModelParallel(
        model, device=DEVICE, plan=ShardingPlan({"tables": plan}), sharders=[sharder]
    )


@torch.no_grad()
def start_from(source, model):
    for name, value in model.state_dict().items():
        if isinstance(value, ShardedTensor):
            for piece in value.local_shards():
                piece.tensor.copy_(window(source.state_dict()[name], piece))
        else:
            value.copy_(source.state_dict()[name])
    return model


def train(model, kind, steps, ranks):
    """Tables with no optimizer of their own get SGD."""
    plain = [p for p in model.parameters() if not hasattr(p, "_in_backward_optimizers")]
    device = getattr(model, "device", torch.device("cpu"))  # Unsharded models stay on the CPU.
    for step in steps:
        (sum(model(draw(kind, step, rank).to(device)) for rank in ranks) / len(ranks)).backward()
        if plain:
            optimizer = torch.optim.SGD(plain, lr=RATE)
            optimizer.step()
            optimizer.zero_grad()
    return weights_of(model)


def resume(folder, rank):
    def state(model):
        return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}

    first = start_from(unsharded("sum"), shard("sum", "mixed", RowWiseAdagrad))
    saved = train(first, "sum", range(2), [rank])
    dcp.save(state(first), checkpoint_id=folder)
    second = shard("sum", "mixed", RowWiseAdagrad)
    loaded = state(second)
    dcp.load(loaded, checkpoint_id=folder)
    second.load_state_dict(loaded["model"])
    second.fused_optimizer.load_state_dict(loaded["optimizer"])
    other = shard("sum", "row_wise", RowWiseAdagrad)
    dcp.load({"model": other.state_dict()}, checkpoint_id=folder)
    return {
        "saved": saved,
        "resharded": weights_of(other),
        "unbroken": train(first, "sum", range(2, 4), [rank]),
        "resumed": train(second, "sum", range(2, 4), [rank]),
    }


def work(rank, folder, result):
    torch.set_num_threads(1)
    os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group(BACKEND, Path(folder, "store").as_uri(), rank=rank, world_size=RANKS)
    seen = {"library": sys.modules["fbgemm_gpu"].__variant__}
    kinds = ("sum", "mean", "weighted", "sequence")
    for kind in kinds:
        seen[kind, "start"] = weights_of(unsharded(kind))
        seen[kind, "unsharded"] = train(unsharded(kind), kind, range(STEPS), range(RANKS))
    for kind, sharding in itertools.product(kinds, SHARDINGS):
        if (kind, sharding) == ("sequence", "table_column_wise"):  # TorchRec has no such thing.
            continue
        if seen["library"] != "tote" and (kind, sharding) in WRONG_IN_FBGEMM:
            continue
        model = start_from(unsharded(kind), shard(kind, sharding, torch.optim.SGD))
        seen[kind, sharding] = train(model, kind, range(STEPS), [rank])
    seen["checkpoint"] = resume(Path(folder, "checkpoint"), rank)
    if rank == 0:
        torch.save(seen, result)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(work, (scratch, sys.argv[1]), nprocs=RANKS)
