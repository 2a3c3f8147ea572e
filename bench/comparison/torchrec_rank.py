"""Runs one rank of the TorchRec example, in a server process of torchrec_example.py."""

import functools
import sys
from collections.abc import Callable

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


@functools.cache
def _trainer(count: int, seed: int) -> Callable[[], float]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(seed)
    ratings, device = synthetic_ratings(count), torch.device("cpu")
    batches = [ratings.batch(part) for part in torch.arange(rank, count, ranks).split(BATCH)]
    model = train.shard(ratings, device)
    return functools.partial(train.run_epoch, model, train.dense_optimizer(model), batches, device)


def epoch(*settings: object) -> tuple[str, float]:
    """Trains for an epoch, and returns the library that ran it and the loss."""
    return sys.modules["fbgemm_gpu"].__variant__, _trainer(*settings)()
