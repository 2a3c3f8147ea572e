"""Trains a small DLRM on MovieLens with TorchRec, to tell which ratings are 4 or more.

    python -m tote.compat -m torch.distributed.run --standalone --nproc-per-node 2 \\
        examples/torchrec/train.py path/to/ml-latest-small

Nothing here names Tote: under plain torchrun, the same program runs on FBGEMM.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from ratings import DENSE_FEATURES, FEATURES, Batch, Ratings, read
from torch import Tensor
from torch.distributed.optim import _apply_optimizer_in_backward
from torchmetrics.functional.classification import binary_auroc
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, PoolingType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM
from torchrec.optim.optimizers import in_backward_optimizer_filter
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

WIDTH = 64


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help="holds ratings.csv and movies.csv")
    add("--epochs", type=positive, default=3, help="passes over the training ratings (3)")
    add("--batch", type=positive, default=512, help="ratings in a step, in each process (512)")
    add("--seed", type=positive, default=1, help="of the held-out tenth, weights and order (1)")
    add("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun, as the top of this file shows")
    return options


def shard(ratings: Ratings, device: torch.device) -> DistributedModelParallel:
    tables = [
        EmbeddingBagConfig(
            name=name,
            feature_names=[name],
            num_embeddings=rows,
            embedding_dim=WIDTH,
            pooling=PoolingType.MEAN,
        )
        for name, rows in zip(FEATURES, ratings.table_rows, strict=True)
    ]
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, bags.parameters(), {"lr": 0.03})
    model = DLRM(bags, DENSE_FEATURES, [16, WIDTH], [32, 1], dense_device=device)
    # Tables this small would all be replicated. Real ones are sharded, so these are too.
    planner = EmbeddingShardingPlanner(
        Topology(dist.get_world_size(), device.type, local_world_size=get_local_size()),
        constraints={name: ParameterConstraints(["table_wise"]) for name in FEATURES},
    )
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(model, sharders, dist.group.WORLD)
    return DistributedModelParallel(model, device=device, plan=plan, sharders=sharders)


def predict(model: DistributedModelParallel, batch: Batch, device: torch.device) -> Tensor:
    return model(batch[0].to(device), batch[1].to(device)).squeeze(1)


def dense_optimizer(model: DistributedModelParallel) -> torch.optim.Optimizer:
    dense = [value for _, value in in_backward_optimizer_filter(model.named_parameters())]
    return torch.optim.Adam(dense, lr=0.005)


def run_epoch(
    model: DistributedModelParallel,
    optimizer: torch.optim.Optimizer,
    batches: list[Batch],
    device: torch.device,
) -> float:
    """Returns the mean loss of all processes."""
    total = torch.zeros((), device=device)
    for batch in batches:
        liked = (batch[2] >= 4).to(device, torch.float32)
        logits = predict(model, batch, device)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, liked)
        optimizer.zero_grad()
        loss.backward()  # This also updates the tables.
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    return float(total) / (len(batches) * int(dist.get_world_size()))


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def train(options: argparse.Namespace, device: torch.device) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    ratings = read(options.folder)
    order = torch.Generator().manual_seed(options.seed)  # Every process gets the same order.
    everything = torch.randperm(len(ratings.stars), generator=order)
    held_out, training = everything.tensor_split([len(everything) // 10])
    steps = len(training) // (ranks * options.batch)
    if steps == 0:
        sys.exit(f"{len(training)} training ratings do not fill one step; lower --batch")
    report(f"{len(everything)} ratings, {ranks} processes on {device.type}")

    torch.manual_seed(options.seed + rank)
    model = shard(ratings, device)
    optimizer = dense_optimizer(model)
    samples = steps * ranks * options.batch
    for epoch in range(1, options.epochs + 1):
        shuffled = training[torch.randperm(len(training), generator=order)][:samples]
        batches = [ratings.batch(chosen) for chosen in shuffled.view(ranks, steps, -1)[rank]]
        dist.barrier()
        start = time.perf_counter()
        loss = run_epoch(model, optimizer, batches, device)
        rate = samples / (time.perf_counter() - start)
        report(f"epoch {epoch}: loss {loss:.4f}, {rate:.0f} samples a second")

    model.eval()
    with torch.no_grad():  # A lookup needs every process, so each one scores all of these.
        scores = [predict(model, ratings.batch(part), device) for part in held_out.split(4096)]
    auc = binary_auroc(torch.cat(scores).sigmoid().cpu(), (ratings.stars[held_out] >= 4).long())
    report(f"held-out AUC {auc:.4f}, for a rating of 4 or more, on {len(held_out)} ratings")


def main() -> None:
    options = parse()
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(options, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
