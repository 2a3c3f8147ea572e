"""Runs one process of the TorchRec example, which trains an epoch for each line that it reads."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import train
from ratings import DENSE_FEATURES, Ratings

USERS, MOVIES, GENRES, BATCH = 610, 9742, 20, 512  # The first three are ml-latest-small's.


def synthetic_ratings(count: int) -> Ratings:
    """Draws ratings with some popular users and movies, and 2.7 genres for each movie."""
    users, movies = ((torch.rand(count) ** 3 * size).long() for size in (USERS, MOVIES))
    users[0] = USERS - 1
    stars = 2 + users % 3 + movies % 2
    genres = torch.rand(MOVIES, GENRES) < 2.7 / GENRES
    return Ratings(users, movies, stars, torch.randn(count, DENSE_FEATURES), genres)


def main(store: Path, rank: int, ranks: int, count: int, seed: int) -> None:
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    torch.manual_seed(seed)
    ratings, device = synthetic_ratings(count), torch.device("cpu")
    batches = [ratings.batch(part) for part in torch.arange(rank, count, ranks).split(BATCH)]
    model = train.shard(ratings, device)
    optimizer = train.dense_optimizer(model)
    for _ in sys.stdin:
        loss = train.run_epoch(model, optimizer, batches, device)
        print("epoch", sys.modules["fbgemm_gpu"].__variant__, loss, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
