"""Reads MovieLens, and splits it into TorchRec's batches."""

import csv
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor

FEATURES = ["user", "movie", "genre"]
DENSE_FEATURES = 2

# A batch has dense features, sparse features and stars.
Batch = tuple[Tensor, KeyedJaggedTensor, Tensor]


def _records(path: Path, *columns: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each row's place, for messages, and its fields in these columns."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, strict=True)
            header = [name.strip().lower() for name in next(reader, [])]
            if missing := [name for name in columns if header.count(name.lower()) != 1]:
                sys.exit(f"{path}:1: the header needs one column {missing[0]}, between commas")
            positions = [header.index(name.lower()) for name in columns]
            for row in reader:
                place, fields = f"{path}:{reader.line_num}", [field.strip() for field in row]
                if not any(fields):
                    continue
                if len(fields) != len(header):
                    sys.exit(f"{place}: there are {len(fields)} fields; write one for each column")
                yield place, [fields[position] for position in positions]
    except (OSError, UnicodeError, csv.Error) as error:
        sys.exit(f"{path}: {error}; give the folder of an unpacked MovieLens release")


def _id(place: str, text: str) -> int:
    """Parses an id. A data frame may write 7 as 7.0."""
    if not (digits := re.fullmatch(r"([0-9]{1,18})(\.0)?", text)):
        sys.exit(f"{place}: an id is {text!r}; write it as a whole number, such as 1234")
    return int(digits[1])


def _stars(place: str, text: str) -> float:
    try:
        stars = float(text)
    except ValueError:
        stars = math.nan
    if not 0.5 <= stars <= 5:
        sys.exit(f"{place}: rating is {text!r}; write a rating as a number from 0.5 to 5")
    return stars


@dataclass(frozen=True)
class Ratings:
    users: Tensor  # These three and `dense` have an entry for each rating.
    movies: Tensor
    stars: Tensor
    dense: Tensor  # It says how often the user and the movie occur, on a log scale.
    genres: Tensor  # genres[movie][genre] says whether the movie has the genre.

    @property
    def table_rows(self) -> list[int]:
        return [int(self.users.max()) + 1, *self.genres.shape]

    def batch(self, chosen: Tensor) -> Batch:
        users, movies = self.users[chosen], self.movies[chosen]
        genres = self.genres[movies]
        sparse = KeyedJaggedTensor.from_lengths_sync(
            keys=FEATURES,
            values=torch.cat([users, movies, genres.nonzero()[:, 1]]),
            lengths=torch.cat([torch.ones(2 * len(chosen), dtype=torch.int64), genres.sum(1)]),
        )
        return self.dense[chosen], sparse, self.stars[chosen]


def read(folder: Path) -> Ratings:
    genre_ids: dict[str, int] = {}
    movie_ids: dict[int, int] = {}
    user_ids: dict[int, int] = {}
    pairs = []
    for place, (text, names) in _records(folder / "movies.csv", "movieId", "genres"):
        movie = _id(place, text)
        if movie in movie_ids:
            sys.exit(f"{place}: movie {movie} is listed twice; keep one line")
        row = movie_ids[movie] = len(movie_ids)
        for name in names.lower().split("|"):
            pairs.append((row, genre_ids.setdefault(name.strip(), len(genre_ids))))

    ids, stars = [], []
    path = folder / "ratings.csv"
    for place, (*texts, rating) in _records(path, "userId", "movieId", "rating"):
        user, movie = (_id(place, text) for text in texts)
        if movie not in movie_ids:
            sys.exit(f"{place}: movie {movie} is not in movies.csv; add it there")
        ids.append((user_ids.setdefault(user, len(user_ids)), movie_ids[movie]))
        stars.append(_stars(place, rating))
    if not ids:
        sys.exit(f"{path}: there are no ratings")

    genres = torch.zeros(len(movie_ids), len(genre_ids), dtype=torch.bool)
    genres[torch.tensor(pairs).unbind(1)] = True
    users, movies = torch.tensor(ids).unbind(1)
    counts = torch.stack([column.bincount()[column] for column in (users, movies)], dim=1)
    return Ratings(users, movies, torch.tensor(stars), counts.log() / 4 - 1, genres)
