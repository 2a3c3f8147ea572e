"""Runs the example on made-up ratings: test_movielens.py PROGRAM [unittest's arguments].

TOTE_TEST_BACKEND names the back end. The sizes are small enough for an emulated one.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

BACKEND = os.environ.get("TOTE_TEST_BACKEND", "cpu")
GENRES = ["Comedy", "Drama", "Film-Noir", "War"]


def make_up(stars, users=60, movies=200, each=60):
    """Returns movies.csv and ratings.csv, with ratings from stars(rng, user, movie)."""
    rng = random.Random(7)
    movie_rows = [
        f"{movie * 3},Film {movie},{GENRES[movie % 2]}" + ("", "|Film-Noir", "|War")[movie % 3]
        for movie in range(movies)
    ]
    rating_rows = [
        f"{user * 5},{movie * 3},{stars(rng, user, movie)},964982703"
        for user in range(users)
        for movie in rng.sample(range(movies), each)
    ]
    return (
        "\n".join(["movieId,title,genres", *movie_rows, ""]),
        "\n".join(["userId,movieId,rating,timestamp", *rating_rows, ""]),
    )


def by_taste(rng, user, movie):
    """Half the users like comedies and half dramas, so no user or movie is better on average."""
    return rng.choice([4.0, 4.5, 5.0] if user % 2 == movie % 2 else [1.0, 2.5, 3.5])


def write_made_up(folder):
    """Fills a folder that stands in for a MovieLens release in the manual's examples."""
    folder.mkdir(parents=True)
    for name, text in zip(["movies.csv", "ratings.csv"], make_up(by_taste), strict=True):
        (folder / name).write_text(text)


def run(movies, ratings, *flags):
    with tempfile.TemporaryDirectory(prefix="movie lens ") as folder:
        for name, text in [("movies.csv", movies), ("ratings.csv", ratings)]:
            if text is not None:
                Path(folder, name).write_bytes(text.encode() if isinstance(text, str) else text)
        command = [PROGRAM, folder, "--backend", BACKEND, *flags]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")


class Example(unittest.TestCase):
    def output(self, *arguments):
        result = run(*arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def assert_refused(self, message, *arguments):
        result = run(*arguments)
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertIn(message, result.stderr)


class Training(Example):
    def auc(self, *arguments):
        return float(re.search(r"held-out AUC (\S+),", self.output(*arguments))[1])

    def test_learns_how_users_and_genres_interact(self):
        self.assertGreater(self.auc(*make_up(by_taste)), 0.97)

    def test_cannot_predict_noise(self):
        # Held-out ratings that leaked into training would be remembered.
        files = make_up(lambda rng, *_: rng.choice([1.0, 5.0]))
        self.assertAlmostEqual(self.auc(*files, "--epochs", "30"), 0.5, delta=0.08)

    def test_the_seed_decides_the_run(self):
        files = make_up(by_taste, users=10)
        first, again, other = (self.output(*files, "--seed", seed) for seed in "334")
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_serves_from_a_file_of_each_precision(self):
        with tempfile.TemporaryDirectory() as folder:
            files = make_up(lambda rng, *pair: min(5, by_taste(rng, *pair) + rng.choice([0, 1.5])))
            output = self.output(*files, "--output", f"{folder}/new")
            kept = {path.stem: path.stat().st_size for path in Path(folder, "new").iterdir()}
        rows = re.findall(r"(?m)^(\w+) +(\d+)  (\S+)$", output)
        auc = {name: float(area) for name, _, area in rows}
        self.assertEqual(list(auc), ["fp32", "fp16", "fp8", "int8", "int4", "int2"])
        self.assertGreater(kept.pop("trained"), kept["fp32"])
        self.assertEqual({name: int(size) for name, size, _ in rows}, kept)
        order = ["int2", "int4", "fp8", "int8", "fp16", "fp32"]
        self.assertEqual(sorted(kept, key=kept.get), order)
        trained = float(re.search(r"held-out AUC (\S+),", output)[1])
        self.assertGreater(trained, 0.75)
        for name, allowed in zip(order, (0.04, 0.02, 0.01, 0.002, 0.001, 0.0002), strict=True):
            self.assertAlmostEqual(auc[name], trained, delta=allowed)
        self.assertNotEqual(auc["int2"], auc["fp32"])

    def test_keeps_no_files_unless_asked(self):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TMPDIR=folder):
            self.assertIn("int2", self.output(*make_up(by_taste, users=2)))
            self.assertEqual(os.listdir(folder), [])

    def test_refuses_an_output_folder_before_training(self):
        result = run(*make_up(by_taste, users=2), "--output", __file__)
        self.assertIn("Not a directory; give --output", result.stderr)
        self.assertNotIn("epoch", result.stdout)

    def test_refuses_what_has_no_auc(self):
        self.assert_refused("have 0 under 4", *make_up(lambda *_: 4.0, users=2))
        self.assert_refused("has 6 ratings", *make_up(by_taste, users=2, each=3))

    def test_refuses_bad_flags(self):
        for flag, value in [("--seed", "-1"), ("--epochs", "2.5"), ("--backend", "tpu")]:
            self.assert_refused(f'{flag} is "{value}"', None, None, flag, value)


def each_row(change):
    return lambda text: "".join(",".join(change(row.split(","))) + "\n" for row in text.split("\n"))


class Reading(Example):
    movies, ratings = make_up(by_taste, users=10, movies=30, each=20)

    def test_reads_files_as_people_save_them(self):
        expected = self.output(self.movies, self.ratings, "--epochs", "1")
        self.assertIn("200 ratings, 10 users, 30 movies, 4 genres", expected)
        forms = {
            "CRLF": lambda text: text.replace("\n", "\r\n"),
            "CR": lambda text: text.replace("\n", "\r"),
            "byte-order mark": lambda text: "\ufeff" + text,
            "no last line end": str.rstrip,
            "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
            "spaces": lambda text: text.replace(",", " , ").replace("|", " | "),
            "capitals": lambda text: text.replace("Id", "ID"),
            "awkward titles": lambda text: text.replace("Film 1,", '"A, ""B""\n\nand C",'),
            "Latin-1 titles": lambda text: text.replace("Film ", "Amélie ").encode("latin-1"),
            "ids as floats": lambda text: re.sub(r"(?m)^(\d+),", r"\1.0,", text),
            "all quoted": each_row(lambda fields: [f'"{field}"' for field in fields]),
            "columns reversed": each_row(reversed),
            "a column more": each_row(lambda fields: ["", *fields]),
        }
        for name, save in forms.items():
            with self.subTest(name):
                found = self.output(save(self.movies), save(self.ratings), "--epochs", "1")
                self.assertEqual(found, expected)

    def test_warns_once_of_each_genre_that_may_be_misspelled(self):
        result = run(self.movies + "1,A,Drama.|WAR\n2,B,Drama.", self.ratings, "--epochs", "1")
        self.assertIn("5 genres", result.stdout)
        self.assertRegex(result.stderr, r'^[^\n]*movies.csv:32: "Drama\." is none of [^\n]*\n$')

    def test_says_what_is_wrong_with_a_rating(self):
        for row, message in [
            ("99,3,five,0", 'ratings.csv:202: rating is "five"; write a rating as'),
            ("99,3,,0", 'ratings.csv:202: rating is ""'),
            ("99,3,nan,0", 'rating is "nan"'),
            ('99,3,"3,5",0', 'rating is "3,5"'),
            ("99,3,8,0", 'rating is "8"'),
            ("99,3,4 stars,0", 'rating is "4 stars"'),
            ("1.000,3,4,0", 'ratings.csv:202: userId is "1.000"; write an id as'),
            ("9" * 19 + ",3,4,0", "userId is"),
            ("99,4,4,0", 'ratings.csv:202: movieId is "4"; add that movie'),
            ("99,3,4,5,0", "has 5 fields and the header has 4"),
            ("99,3", "has 2 fields and the header has 4"),
            ("99,3,4,0\n99,3,1,0", "user 99 also rates movie 3 on line 20"),
        ]:
            with self.subTest(row):
                self.assert_refused(message, self.movies, self.ratings + row)

    def test_says_what_is_wrong_with_a_movie(self):
        for row, message in [
            ('1,"Two\nlines",War\nx,Film,War', 'movies.csv:34: movieId is "x"'),
            ("1,Good, Bad,War", "movies.csv:32: the row has 4 fields"),
            ('1,"Film,War\n2,Film,War', "movies.csv:32: a quote is misplaced or not closed"),
            ('1,"Film,War\n2,"Film",War', "movies.csv:32: a quote is misplaced or not closed"),
            ('1,12" Single,War', "movies.csv:32: a quote is misplaced"),
            ("3,Again,War", "movie 3 is also on line"),
            ("1,Film," + "War|" * 33, "keep to 32 genres"),
        ]:
            with self.subTest(row):
                self.assert_refused(message, self.movies + row, self.ratings)

    def test_says_what_is_wrong_with_a_file(self):
        for ratings, message in [
            (None, "ratings.csv: No such file"),
            ("", "ratings.csv:1: found no column named userId"),
            (self.ratings.replace(",", ";"), "with commas between them"),
            (f"Ratings of 2018\n{self.ratings}", "ratings.csv:1: found no column named userId"),
            (self.ratings.replace("rating", "stars"), "found no column named rating"),
            (self.ratings.replace("timestamp", "Rating"), "2 columns are named rating"),
            (self.ratings.encode("utf-16"), "save it as CSV UTF-8"),
        ]:
            with self.subTest(message):
                self.assert_refused(message, self.movies, ratings)


if __name__ == "__main__":
    PROGRAM = sys.argv.pop(1)
    unittest.main()
