"""Checks a step's scratch memory, as the benchmark reports it. Usage: test_scratch.py PROGRAM

Narrow tables keep it quick, and leave the least room in the allowance.
"""

import functools
import json
import subprocess
import sys
import unittest

PROGRAM = sys.argv.pop(1)
WIDTH = 16

# Each has its tables, their rows and its batch size. All but Criteo's have the same lookups.
SHAPES = {
    "default": (32, 10_000, 512),
    "default-small": (32, 100, 512),
    "one-table": (1, 100_000, 16_384),
    "one-table-small": (1, 1000, 16_384),
    "one-row": (1, 1, 16_384),
    "many-tables": (512, 625, 32),
    "criteo": (26, 10_000, 2048),
}
LARGE = "default", "one-table", "one-row", "criteo"


@functools.cache
def step(name: str, scale: int = 1, threads: int = 4) -> tuple[int, int]:
    """Returns a step's scratch memory, and its allowance: 48 bytes a lookup and one gradient."""
    tables, rows, batch = SHAPES[name]
    shape = f"--num-tables={tables} --embedding-dim={WIDTH}"
    flags = "--shape=criteo --alpha=1.15" if name == "criteo" else shape
    flags += f" --num-embeddings={rows} --batch-size={scale * batch} --threads={threads}"
    command = [PROGRAM, "--backend=cpu", "--iters=1", "--json", *flags.split()]
    report = json.loads(subprocess.check_output(command))
    gradient = 4 * WIDTH * tables * scale * batch
    return report["scratch_bytes"], 48 * report["workload"]["lookups"] + gradient


class Scratch(unittest.TestCase):
    def test_it_is_within_48_bytes_a_lookup_and_a_gradient(self) -> None:
        runs = [(name,) for name in SHAPES] + [(name, 10) for name in LARGE]
        for run in runs + [(name, 1, 64) for name in (*LARGE, "many-tables")]:
            scratch, allowed = step(*run)
            self.assertTrue(0 < scratch <= allowed, run)

    def test_it_grows_no_faster_than_the_batch(self) -> None:
        for name in LARGE:
            self.assertLessEqual(step(name, 10)[0], 10 * step(name)[0], name)

    def test_it_does_not_grow_with_the_rows(self) -> None:
        for name in "default", "one-table":
            self.assertLessEqual(step(name)[0], step(f"{name}-small")[0], name)

    def test_it_does_not_grow_with_the_count_of_tables(self) -> None:
        for name in "default", "many-tables":
            self.assertLessEqual(step(name)[0], step("one-table")[0], name)


if __name__ == "__main__":
    unittest.main()
