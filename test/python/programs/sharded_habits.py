"""Does what programs do to a sharded model besides training it, in two processes on the CPU.

It saves what each case returned in the first process, or the traceback of its failure.

usage: sharded_habits.py RESULT
"""

import datetime
import functools
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from sharded import whole
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder, ShardedEmbeddingCollection
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import EmbeddingModuleShardingPlan, ShardingPlan
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.optim.keyed import CombinedOptimizer, OptimizerWrapper

RANKS, ROWS, WIDTH, RATE = 2, 16, 8, 0.125
FEATURES = {"a": ["f0", "f1"], "b": ["f2"]}
KEYS = ["f0", "f1", "f2"]
TIMEOUT = datetime.timedelta(minutes=2)  # for a process whose partner has failed
CPU, META = torch.device("cpu"), torch.device("meta")
SHARDINGS = {
    "first_rank": sharding_plan.table_wise(0, compute_kernel="fused"),
    "second_rank": sharding_plan.table_wise(1, compute_kernel="fused"),
    "column_wise": sharding_plan.column_wise([0, 0], compute_kernel="fused"),
    "row_wise": sharding_plan.row_wise(compute_kernel="fused"),
    "data_parallel": sharding_plan.data_parallel(),
}


class Model(torch.nn.Module):
    """The dense parameter makes DistributedModelParallel wrap the model in DDP."""

    def __init__(self, tables):
        super().__init__()
        self.tables, self.bias = tables, torch.nn.Parameter(torch.zeros(1))

    def forward(self, batch):
        found = self.tables(batch)
        if isinstance(self.tables, ShardedEmbeddingCollection):
            return torch.cat([found[key].values() for key in KEYS]) + self.bias
        return (found[0] if isinstance(found, tuple) else found).values() + self.bias


def configs(kind=torchrec.EmbeddingBagConfig, **of_b):
    shape = {"num_embeddings": ROWS, "embedding_dim": WIDTH}
    return [
        kind(name=name, feature_names=keys, **shape, **(of_b if name == "b" else {}))
        for name, keys in FEATURES.items()
    ]


def bags(**of_b):
    return torchrec.EmbeddingBagCollection(configs(**of_b), device=META)


def plan_for(tables, sharding, sharder):
    names = ("first_rank", "second_rank") if sharding == "table_wise" else (sharding, sharding)
    placed = {table: SHARDINGS[name] for table, name in zip(FEATURES, names, strict=True)}
    return sharding_plan.construct_module_sharding_plan(
        tables, placed, sharder, RANKS, RANKS, "cpu"
    )


def shard(sharding, tables=None, sharder=None, **settings):
    """Every weight starts at 1."""
    tables = bags() if tables is None else tables
    sharder = sharder or EmbeddingBagCollectionSharder({"learning_rate": RATE, **settings})
    plan = ShardingPlan({"tables": plan_for(tables, sharding, sharder)})
    model = DistributedModelParallel(Model(tables), device=CPU, plan=plan, sharders=[sharder])
    for table in parameters(model).values():
        table.detach().fill_(1)
    return model


def by_table(named):
    return {key.split(".")[-2]: value for key, value in named if key.endswith(".weight")}


def parameters(model):
    return by_table(model.named_parameters())


def weights(model):
    return {name: whole(value) for name, value in by_table(model.state_dict().items()).items()}


def batch_of(*ids):
    """Each feature has one bag of these ids."""
    lengths = torch.tensor([len(ids)] * len(KEYS))
    return torchrec.KeyedJaggedTensor(KEYS, torch.tensor(ids * len(KEYS)), lengths=lengths)


def train(model, steps=1, batch=None, scale=lambda loss: loss):
    """Under SGD, a step lowers rows 1 and 9 of b by RATE, and those of a by twice that."""
    dense = [x for x in parameters(model).values() if not hasattr(x, "_in_backward_optimizers")]
    optimizer = torch.optim.SGD([model.module.bias, *dense], lr=RATE)
    for _ in range(steps):
        scale(model(batch_of(1, 9) if batch is None else batch).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(model)


def state_of(model):
    optimizer = CombinedOptimizer([OptimizerWrapper(model.fused_optimizer)])
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, optimizer


def restore(model, folder):
    state, optimizer = state_of(model)
    dcp.load(state, checkpoint_id=folder)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return model


def resume(folder, optimizer, sharding):
    """Table b has 16 bits, so the count of updates also decides its stochastic rounding."""
    tables = functools.partial(bags, data_type=torchrec.DataType.FP16)
    settings = {"optimizer": EmbOptimType[optimizer], "learning_rate": 0.01}
    first, second = (shard(x, tables(), **settings) for x in ("row_wise", sharding))
    train(first, 3)
    dcp.save(state_of(first)[0], checkpoint_id=folder)
    return {"unbroken": train(first, 3), "resumed": train(restore(second, folder), 3)}


def resume_in_memory(_):
    first, second = (shard("row_wise", optimizer=EmbOptimType.ADAM) for _ in range(2))
    train(first, 3)
    second.load_state_dict(first.state_dict())
    second.fused_optimizer.load_state_dict(first.fused_optimizer.state_dict())
    return {"unbroken": train(first), "resumed": train(second)}


def resume_without_counts(folder):
    """FBGEMM and Tote 0.1 save only the optimizer's "state"."""
    first, second = (shard("row_wise", optimizer=EmbOptimType.ADAM) for _ in range(2))
    train(first, 3)
    saved = {"state": state_of(first)[0]["optimizer"]["state"]}
    dcp.save({"model": first.state_dict(), "optimizer": saved}, checkpoint_id=folder)
    restore(second, folder).fused_optimizer.load_state_dict(saved)
    first.fused_optimizer.set_optimizer_step(0)
    return {"unbroken": train(first), "resumed": train(second)}


def reshard(_):
    """No shard moves, since TorchRec hangs on that over gloo, but every module is made anew."""
    model = shard("table_wise")
    parameters(model)["a"].requires_grad_(False)
    model.reshard({"tables": (0, EmbeddingModuleShardingPlan())}, "tables")
    return train(model)


def freeze(_, sharding):
    model = shard(sharding).requires_grad_(False)
    model.module.bias.requires_grad_()
    seen = {"neither": train(model)}
    parameters(model)["b"].requires_grad = True
    seen["b"] = train(model)
    seen["both"] = train(model.requires_grad_())
    tables = bags()
    tables.embedding_bags["a"].requires_grad_(False)
    return seen | {"b from the start": train(shard(sharding, tables))}


def thaw_adam(_):
    model = shard("row_wise", optimizer=EmbOptimType.ADAM)
    flags = {x: x.requires_grad for x in parameters(model).values()}
    model.module.tables.requires_grad_(False)
    train(model, 3)
    for table, flag in flags.items():
        table.requires_grad_(flag)
    return train(model)


def convert(_, sharding):
    model = shard(sharding)
    for table in parameters(model).values():
        table.detach().fill_(1 + 2**-12)
    model.module.tables.bfloat16()

    def trained():
        """Returns the tables, and row 1 of each feature as a lookup finds it."""
        return train(model), model.module.tables(batch_of(1)).values().detach()

    seen = {"converted": trained()}
    for table in parameters(model).values():
        table.data = torch.full(table.shape, 2.0)
    seen["assigned"] = trained()
    model.module.tables.load_state_dict(shard(sharding).module.tables.state_dict(), assign=True)
    return seen | {"loaded": trained()}


def scale_loss(_):
    return train(shard("row_wise"), scale=torch.amp.GradScaler("cpu").scale)


def odd_ids(_, sharding, dedup, ids):
    tables = torchrec.EmbeddingCollection(configs(torchrec.EmbeddingConfig), device=META)
    sharder = EmbeddingCollectionSharder({"learning_rate": RATE}, use_index_dedup=dedup)
    model = shard(sharding, tables, sharder)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        output = model(batch_of(*ids)).detach()
    said = [str(each.message) for each in caught if each.category is RuntimeWarning]
    return {"output": output, "warnings": said, "weights": train(model, batch=batch_of(*ids))}


def evict(_):
    """Rows 1 and 9 of the second table change hands. The first table has two features."""
    policy = mc_modules.LFU_EvictionPolicy()
    maps = {name: mc_modules.MCHManagedCollisionModule(ROWS, CPU, policy, 2) for name in FEATURES}
    plain = bags()
    collisions = mc_modules.ManagedCollisionCollection(maps, plain.embedding_bag_configs())
    tables = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(plain, collisions)
    sharder = EmbeddingBagCollectionSharder({"optimizer": EmbOptimType.ADAM})
    model = shard("row_wise", tables, ManagedCollisionEmbeddingBagCollectionSharder(sharder))
    for step in range(5):
        model(batch_of(1000 + step, 2**62 + step)).sum().backward()
    states = by_table(model.fused_optimizer.state_dict()["state"].items())
    moments = {name: states[name][f"{name}.momentum1"] for name in FEATURES}
    for each in moments.values():
        each.local_shards()[0].tensor.fill_(1)
    model.module.tables._evict({"b": torch.tensor([1])})
    return {name: whole(each) for name, each in moments.items()}


def vary_batch_sizes(_):
    """A sum table and a mean table lie in two modules, which fill one output."""
    sizes = [[1], [2], [1 + dist.get_rank()]]
    samples = torch.tensor([[0, 0], [0, 1], [0, dist.get_rank()]])
    lengths = torch.tensor([1, 2, 1] + [2] * sizes[2][0])
    ids = torch.arange(int(lengths.sum()))
    varied = torchrec.KeyedJaggedTensor(
        KEYS, ids, lengths=lengths, stride_per_key_per_rank=sizes, inverse_indices=(KEYS, samples)
    )
    own = ids.split(lengths.tolist())
    picked = [own[i] for i in (samples + torch.tensor([[0], [1], [3]])).flatten()]
    plain = torchrec.KeyedJaggedTensor(
        KEYS, torch.cat(picked), lengths=torch.tensor([*map(len, picked)])
    )
    seen = {}
    for name, batch in {"varied": varied, "plain": plain}.items():
        model = shard("first_rank", bags(pooling=torchrec.PoolingType.MEAN))
        for table in parameters(model).values():
            table.detach().copy_(torch.arange(table.numel()).cos().view(table.shape))
        output = model(batch)
        output.square().sum().backward()
        seen[name] = output.detach(), weights(model)
    return seen


COUNTING = ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB", "EXACT_SGD"]
CASES = [
    *((resume, optimizer, "row_wise") for optimizer in COUNTING),
    (resume, "ADAM", "table_wise"),
    (resume_in_memory,),
    (resume_without_counts,),
    (reshard,),
    *((freeze, x) for x in ("first_rank", "column_wise", "row_wise", "data_parallel")),
    (thaw_adam,),
    *((convert, x) for x in ("row_wise", "data_parallel")),
    (scale_loss,),
    *((odd_ids, "row_wise", dedup, (1, -1, 9, -1)) for dedup in (False, True)),
    (odd_ids, "first_rank", True, (1, 17, 1)),
    (evict,),
    (vary_batch_sizes,),
]


def work(rank, folder, result):
    torch.set_num_threads(1)
    os.environ.update(LOCAL_WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", store, rank=rank, world_size=RANKS, timeout=TIMEOUT)
    seen = {"library": sys.modules["fbgemm_gpu"].__variant__}
    for number, (case, *arguments) in enumerate(CASES):
        key = case.__name__, *arguments
        try:
            seen[key] = case(Path(folder, str(number)), *arguments)
        except (Exception, dcp.CheckpointException):
            seen[key] = traceback.format_exc()
    if rank == 0:
        torch.save(seen, result)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(work, (scratch, sys.argv[1]), nprocs=RANKS)
