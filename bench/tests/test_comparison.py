"""Tests of bench/compare and bench/gpu_rows. Usage: test_comparison.py BUILD_FOLDER

It runs in a peer's Python environment, with bench/ on the module path.
"""

import dataclasses
import json
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

from comparison.library import Library
from comparison.method import DisagreementError, Sampling, measure
from comparison.rows import ROWS

BUILD = Path(sys.argv.pop(1))
LIBRARY = BUILD / "lib/libtote.so"
library = Library(LIBRARY, threads=1)


def shrunk(task):
    if hasattr(task, "size"):
        return dataclasses.replace(task, size=dataclasses.replace(task.size, features=3, batch=8))
    if hasattr(task, "rows"):
        return dataclasses.replace(task, rows=300)
    shape = task.shape
    tables = [dataclasses.replace(table, rows=min(table.rows, 300)) for table in shape.tables[:6]]
    return dataclasses.replace(task, shape=dataclasses.replace(shape, tables=tables, batch_size=16))


def command(module, *arguments):
    full = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(full, capture_output=True, text=True)


class Agreement(unittest.TestCase):
    def test_every_row_agrees_with_every_peer(self):
        for row in ROWS.values():
            for peer in {"fbgemm", "pytorch"}.intersection(row.families):
                if row.job.refusal(peer):
                    continue
                with (
                    self.subTest(row.name, peer=peer),
                    shrunk(row.job).match(library, peer, 1) as m,
                ):
                    result = measure(m, 1, Sampling())
                    ratio = result["peer_ms"]["median"] / result["tote_ms"]["median"]
                    self.assertEqual(result["ratio"]["median"], ratio)

    def test_the_file_row_runs_cold(self):
        with shrunk(ROWS["file-cold"].job).match(library, "tote", 1) as match:
            try:
                self.assertEqual(measure(match, 1, Sampling())["checked"], "outputs")
            except DisagreementError as error:
                self.assertIn("stay in memory", str(error))
                self.skipTest(str(error))

    def test_a_different_table_is_noticed(self):
        with shrunk(ROWS["default-forward"].job).match(library, "fbgemm", 1) as match:
            match.peer.tables[-1][:, -1] *= 1.01
            self.assertRaisesRegex(DisagreementError, "the output differs", match.check)

    def test_a_different_quantized_table_is_noticed(self):
        with shrunk(ROWS["int4-uniform"].job).match(library, "fbgemm", 1) as match:
            match.tote.rows[-1][:, -1] ^= 1
            self.assertRaisesRegex(DisagreementError, "the output differs", match.check)

    def test_a_different_byte_is_noticed(self):
        with shrunk(ROWS["quantize-4"].job).match(library, "fbgemm", 1) as match:
            encode = match.operator
            match.operator = lambda values: encode(values) ^ 1
            self.assertRaisesRegex(DisagreementError, "the output differs", match.check)

    def test_a_different_or_unwritten_result_is_noticed(self):
        for name in "invert_permute", "segment_sum_csr":
            with ROWS[f"op-{name}-tiny"].job.match(library, "fbgemm", 1) as match:
                first, second = match.cases["int64"][:2]
                for ours in second.ours, lambda: None:
                    match.cases["int64"][0] = dataclasses.replace(first, ours=ours)
                    self.assertRaisesRegex(DisagreementError, "result 0 differs", match.check)

    def test_percentiles(self):
        times = range(200, 0, -1)
        self.assertEqual((Sampling(200, 50).of(times), Sampling(200, 99).of(times)), (100, 198))

    def test_a_different_update_is_noticed(self):
        with (
            mock.patch("comparison.training.tote_side.LEARNING_RATE", 0.0101),
            shrunk(ROWS["default-step"].job).match(library, "fbgemm", 1) as match,
        ):
            self.assertRaisesRegex(DisagreementError, "update differs", match.check)


class Commands(unittest.TestCase):
    def test_a_whole_row(self):
        flags = ("--peer=fbgemm-1.9", "--iters=1", "--save=/dev/stdout")
        result = command("comparison", "fp16-s*", "--library", LIBRARY, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, r"\| FP16 tables.* \| fbgemm-1.9 ")
        saved = result.stdout[result.stdout.index("{") :]
        (row,) = json.JSONDecoder().raw_decode(saved)[0]["rows"]
        self.assertEqual(row["peers"]["fbgemm-1.9"]["checked"], "outputs and updates")

    def test_rows_that_share_a_worker(self):
        flags = ("--peer=fbgemm-1.9", "--peer=pytorch", "--iters=1", "--save=/dev/stdout")
        result = command("comparison", "op-*_range-tiny", "--library", LIBRARY, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        saved = json.JSONDecoder().raw_decode(result.stdout[result.stdout.index("{") :])[0]
        first, second = (row["ratio"] for row in saved["rows"])
        self.assertAlmostEqual(saved["means"][0]["ratio"] ** 2, first * second)
        self.assertEqual(result.stdout.count("not run against pytorch"), 1)

    def test_a_failed_row_is_reported(self):
        result = command("comparison", "adam-step", "--peer=pytorch", "--library", __file__)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"\| Adam, step \| FAILED")

    def test_an_unknown_row_lists_the_rows(self):
        result = command("comparison", "defualt-step")
        self.assertEqual(result.returncode, 1)
        self.assertIn("the rows are default-forward, default-step", result.stderr)

    def test_the_gpu_rows_on_the_cpu(self):
        program = BUILD / "bin/split_table_batched_embeddings"
        sizes = ("--num-tables=2", "--num-embeddings=500", "--batch-size=8", "--iters=2")
        result = command("comparison.gpu", "--backend=cpu", "--program", program, *sizes)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(len([line for line in result.stdout.split("\n") if "| FP" in line]), 9)
        self.assertRegex(result.stdout, r"INT8, uniform, forward .*\n.*INT4, .* 70% of the copy")
        self.assertRegex(
            result.stdout, r"one id, backward .* no slower than uniform \| (met|MISSED)"
        )


if __name__ == "__main__":
    unittest.main()
