"""Tests bench/compare, gpu_rows and operators. Usage: test_comparison.py LIBRARY

It runs in a peer's Python, with bench/, scripts/ and a staged package on the module path.
"""

import ctypes
import dataclasses
import itertools
import json
import mmap
import os
import subprocess
import sys
import tempfile
import unittest
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import torch

from comparison.batches import Batch, Batches
from comparison.gpu.cases import CASES as GPU_CASES
from comparison.limits import loops
from comparison.method import Config, DisagreementError, Sampling, measure, summarize
from comparison.rows import ROWS
from comparison.setup import PEERS
from comparison.shapes import Shape, Table
from comparison.worker import BENCHMARKS

LIBRARY = Path(sys.argv.pop(1))
LAYERS = ("c", "torch", "compat")


def shrunk(task):
    if hasattr(task, "size"):
        return dataclasses.replace(task, size=dataclasses.replace(task.size, features=3, batch=8))
    if hasattr(task, "rows"):
        return dataclasses.replace(task, rows=300)
    shape = task.shape
    if hasattr(task, "new_share"):  # Its tables must hold the ids of several batches.
        return dataclasses.replace(task, shape=Shape([Table(2000, 8, 20)] * 2, 4))
    tables = [dataclasses.replace(table, rows=min(table.rows, 300)) for table in shape.tables[:6]]
    shape = dataclasses.replace(shape, tables=tuple(tables), batch_size=16)
    return dataclasses.replace(
        task, shape=shape, **{"samples": 32} if hasattr(task, "ranks") else {}
    )


@contextmanager
def benchmark_of(name, peer="fbgemm", layers=("c",)):
    with ExitStack() as cleanup:
        task = shrunk(ROWS[name].task)
        yield BENCHMARKS[type(task)](task, Config(layers, peer, threads=1, seed=1), cleanup)


def command(module, *arguments):
    full = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(full, capture_output=True, text=True)


def first_tuning(benchmark):
    return {name: values[0] for name, values in (benchmark.limit_choices or {}).items()}


class Agreement(unittest.TestCase):
    def test_every_row_agrees_with_every_peer(self):
        workloads = {}
        for row in ROWS.values():  # Their variables act only when a process starts.
            workloads.setdefault(repr(row.task), []).append(row)
        for rows in workloads.values():
            row, layers = rows[0], list(dict.fromkeys(row.layer for row in rows))
            for peer in dict.fromkeys(PEERS[name].family for row in rows for name in row.peers):
                if row.task.unsupported_by(peer):
                    continue
                with (
                    self.subTest(row.name, peer=peer),
                    benchmark_of(row.name, peer, layers) as benchmark,
                ):
                    timing = measure(benchmark, layers, 1, limit=first_tuning(benchmark))
                    for layer in layers:
                        run = timing.result(layer, Sampling())
                        ours = run["tote_ms"]["median"]
                        self.assertEqual(run["ratio"]["median"], run["peer_ms"]["median"] / ours)
                        if benchmark.limit_choices:
                            share = run["limit_ms"]["median"] / ours
                            self.assertEqual(run["limit_share"]["median"], share)

    def test_a_different_table_is_noticed_in_each_layer(self):
        for layer in LAYERS:
            with benchmark_of("default-forward", layers=LAYERS) as benchmark:
                benchmark.sides[layer].tables[-1][:, -1] *= 1.01
                self.assertRaisesRegex(
                    DisagreementError, f"{layer}: .*output differs", benchmark.check
                )

    def test_a_different_quantized_table_is_noticed(self):
        with benchmark_of("int4-uniform") as benchmark:
            benchmark.sides["c"].tables[-1][:, -1] ^= 1
            self.assertRaisesRegex(DisagreementError, "the output differs", benchmark.check)

    def test_keyed_tables_evict_only_for_new_ids_and_a_different_one_is_noticed(self):
        for name in "keyed-known", "keyed-strided":
            with benchmark_of(name, "tote", ["torch"]) as benchmark:
                benchmark.draw("int64 ids")("torch")()
                details = benchmark.details("torch")
                self.assertEqual(details["evicted"] > 0, name == "keyed-strided")
                self.assertGreater(details["extra_bytes_a_row"], 8)  # That much is the id.
                benchmark.tote.tables[-1][:, -1] += 0.01
                self.assertRaisesRegex(DisagreementError, "output before a step", benchmark.check)

    def test_a_dlrm_with_other_weights_is_noticed(self):
        with benchmark_of("dlrm-128-two", layers=["torch"]) as benchmark:
            benchmark.draw("SGD")("torch")()  # Only this side trains.
            self.assertRaisesRegex(DisagreementError, "torch: the loss differs", benchmark.check)

    def test_a_different_dense_module_is_noticed(self):
        with benchmark_of("compat-dense-step", layers=["compat"]) as benchmark:
            benchmark.modules["compat"].weights.register_hook(lambda gradient: gradient * 1.01)
            self.assertRaisesRegex(DisagreementError, "the gradient differs", benchmark.check)

    def test_a_different_byte_is_noticed(self):
        with benchmark_of("quantize-4") as benchmark:
            encode = benchmark.operator
            benchmark.operator = lambda values: encode(values) ^ 1
            self.assertRaisesRegex(DisagreementError, "the output differs", benchmark.check)

    def test_a_different_result_of_an_operator_is_noticed(self):
        for name in "invert_permute", "segment_sum_csr":
            with benchmark_of(f"op-{name}-tiny") as benchmark:
                (_, ours, _), _ = benchmark.results["int64"]
                ours[0][-1] += 1
                self.assertRaisesRegex(DisagreementError, "result 0 differs", benchmark.check)

    def test_percentiles(self):
        times = range(200, 0, -1)
        self.assertEqual((Sampling(200, 50).of(times), Sampling(200, 99).of(times)), (100, 198))

    def test_a_different_update_is_noticed(self):
        with (
            mock.patch("comparison.sides.c_side.LEARNING_RATE", 0.0101),
            benchmark_of("default-step") as benchmark,
        ):
            self.assertRaisesRegex(DisagreementError, "update differs", benchmark.check)

    def test_a_slow_peer_is_checked_and_dropped(self):
        with benchmark_of("default-step") as benchmark:
            timing = measure(benchmark, ["c"], 20, too_slow=lambda pairs: True)
        self.assertEqual((timing.pairs, timing.fields["checked"]), ({}, "outputs and updates"))


class Limits(unittest.TestCase):
    def tunings(self, choices):
        first = {name: values[0] for name, values in choices.items()}
        return [first | {name: value} for name, values in choices.items() for value in values]

    def test_a_step_leaves_tables_and_states_as_they_were(self):
        for name in "default-step", "adam-step", "mixed-step", "unpooled-step", "criteo-step":
            with self.subTest(name), benchmark_of(name, "pytorch") as benchmark:
                benchmark.check()
                tote = benchmark.sides["c"]
                arrays = [
                    *tote.tables,
                    *itertools.chain(*map(tote.states, range(len(tote.tables)))),
                ]
                before = [array.clone() for array in arrays]
                for setting, tuning in itertools.product(
                    benchmark.settings, self.tunings(loops.STEP)
                ):
                    benchmark.limit(setting, tuning)()
                self.assertTrue(all(map(torch.equal, before, arrays)))

    def test_the_pages_of_the_named_rows_are_touched_and_no_others(self):
        """A row is a page and a half, of memory that is mapped only when it is touched."""
        rows, size, page = 64, mmap.PAGESIZE * 3 // 2, mmap.PAGESIZE
        batch = Batch(torch.tensor([5, 40, 5, 63, 0, 22]), torch.tensor([0, 3, 3, 4, 6]), None)
        named = [5, 40, rows + 63, rows, rows + 22]
        expected = {(row * size + at) // page for row in named for at in (0, size - 1)}
        for loop, tuning in itertools.product(("gather", "update"), self.tunings(loops.STEP)):
            memory = mmap.mmap(-1, 2 * rows * size, mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            array = torch.frombuffer(memory, dtype=torch.uint8)
            tables = loops.Tables([[table] for table in array.view(2, rows, size)])
            loops.in_sequence(tuning, 2, getattr(tables, loop)(batch))()
            present = torch.zeros(len(array) // page, dtype=torch.uint8)
            arguments = array.data_ptr(), len(array), present.data_ptr()
            ctypes.CDLL(None).mincore(*map(ctypes.c_void_p, arguments))
            self.assertEqual(set((present & 1).nonzero().flatten().tolist()), expected)

    def test_outputs_are_filled_to_their_ends_and_no_further(self):
        batch = Batches(Shape([Table(50, 1, 3)] * 2, 700, ragged=True), 1).draw()
        for tuning in self.tunings(loops.GATHER):
            output = torch.zeros(700, 48)
            tables = loops.Tables([[torch.zeros(50, 9)]] * 2, [output[:, :32], output[:, 32:37]])
            loops.in_sequence(tuning, 2, tables.gather(batch))()
            self.assertTrue(output[:, :37].all() and not output[:, 37:].any())
        for tuning in self.tunings(loops.MOVE):
            output = torch.zeros(100_000)
            move = loops.move(torch.ones(30_001), output[:99_984])
            loops.in_sequence(tuning, 2, move)()
            self.assertTrue(output[:99_984].all() and not output[99_984:].any())


def saved_row(name, ratio, share=0.5, ms=1):
    figures = {"tote_ms": ms, "peer_ms": ms * ratio, "ratio": ratio, "limit_share": share}
    run = {key: summarize([value]) for key, value in figures.items()}
    run["machine"] = {"tote": "1", "device": "<a&b>", "isa": "avx2", "threads": 2, "cache_bytes": 0}
    return {"name": name, "peers": {"pytorch": run}}


class Reports(unittest.TestCase):
    def load(self, *files, flags=()):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{index}.json") for index in range(len(files))]
            for path, rows in zip(paths, files, strict=True):
                path.write_text(json.dumps({"rows": rows}))
            return command("comparison", *(f"--load={path}" for path in paths), *flags)

    def test_later_rows_replace_earlier_ones(self):
        first = [saved_row("default-step", 1), saved_row("torch-default-step", 2, share=0.9)]
        second = [saved_row("default-step", 2.5), saved_row("compat-default-step", 1.2, share=1)]
        line = r"default, step .* 50% +\| 2.50 .*\| 2.00 +\| 1.20 "
        self.assertRegex(self.load(first, second).stdout, line)

    def test_a_keyed_step_is_given_over_the_static_one(self):
        row = saved_row("keyed-known", 0.8)
        row["peers"] = {"static": row["peers"]["pytorch"] | {"extra_bytes_a_row": 30}}
        self.assertRegex(self.load([row]).stdout, r"\| ids known .*\| 1.25 \(.*\| 30.0 ")

    def test_a_dlrm_is_given_in_samples_a_second(self):
        rows = [saved_row("dlrm-128", 2, ms=4), saved_row("compat-dlrm-128", 1.6, ms=5)]
        for row in rows:
            row["peers"]["pytorch"] |= {"trained_samples": 80, "limit_ms": summarize([2])}
        dropped = {"dropped": True, "trained_samples": 80, "peer_ms": summarize([16])}
        rows[0]["peers"]["fbgemm-1.9"] = dropped
        line = r"one process +\| 10,000 +\| 5,000 +\| 16,000 +\| 20,000 +\| 40,000 +\| 2.00 "
        self.assertRegex(self.load(rows).stdout, line)

    def test_tiny_and_training_sized_operators_have_a_mean_each(self):
        ratios = {"offsets_range-tiny": 0.125, "lengths_range-tiny": 2, "offsets_range-training": 3}
        text = self.load([saved_row(f"op-{name}", x) for name, x in ratios.items()]).stdout
        self.assertIn("training sizes: the geometric mean of 1 ratios is 3.00", text)
        self.assertIn("Tiny operator calls: the geometric mean of 2 ratios is 0.50", text)

    def test_the_chart_is_xml_with_its_text_escaped(self):
        rows = [saved_row("default-step", 3), saved_row("op-invert_permute-tiny", 0.5)]
        with tempfile.NamedTemporaryFile() as file:
            self.load(rows, flags=["--chart", file.name])
            texts = [element.text or "" for element in ElementTree.parse(file.name).iter()]
        self.assertLessEqual({"Training: default, step", "3.00", "0.500"}, set(texts))
        self.assertIn("<a&b>", "".join(texts))

    def test_a_wrong_file_is_refused(self):
        self.assertIn("is not what --save writes", self.load([{"name": "sgd-step"}]).stderr)
        self.assertIn("add or drop --sweep", self.load([saved_row("bag-1-step", 2)]).stderr)

    def test_cliffs_and_losses_are_marked(self):
        times = {1: 1, 2: 2, 3: 6, 5: 7, 20: 20, 50: 14}
        rows = [saved_row(f"bag-{bag}-step", bag / 2, ms=ms) for bag, ms in times.items()]
        lines = self.load(rows, flags=["--sweep"]).stdout.splitlines()
        for mark, bags in ("CLIFF", ["3", "20"]), ("SLOWER", ["1"]):
            self.assertEqual([line.split()[1] for line in lines if mark in line], bags)


class Commands(unittest.TestCase):
    def test_a_whole_row(self):
        flags = ("--peer=fbgemm-1.9", "--iters=1", "--save=/dev/stdout")
        result = command("comparison", "compat-batch32-s*", "--library", LIBRARY, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, r"\| batch 32, 8 tables.* \| fbgemm-1.9 ")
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

    def test_a_point_of_the_sweep(self):
        flags = ("--peer=fbgemm-1.8", "--peer=pytorch", "--iters=1", "--json")
        result = command("comparison", "--sweep", "width-17-*", "--library", LIBRARY, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        rows = json.loads(result.stdout)["rows"]
        self.assertEqual([row["fastest"] for row in rows[:2]], ["pytorch"] * 2)
        self.assertTrue(all(row["ns_per_lookup"] > 0 for row in rows))

    def test_a_failed_row_is_reported(self):
        result = command("comparison", "adam-step", "--peer=pytorch", "--library", __file__)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"\| Adam, step \| FAILED")

    def test_an_unknown_row_lists_the_rows(self):
        result = command("comparison", "defualt-step")
        self.assertEqual(result.returncode, 1)
        self.assertIn("the rows are default-forward, default-step", result.stderr)

    def test_the_gpu_rows_on_the_cpu(self):
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "rows.json")
            flags = "--backend=cpu", "--shrink=2000", "--iters=2", "--library", LIBRARY
            result = command("comparison.gpu", *flags, "--save", saved)
            self.assertEqual(result.returncode, 0, result.stderr)
            rows = json.loads(saved.read_text())["rows"]
        self.assertEqual(len(rows), sum(len(getattr(x, "calls", "1")) for x in GPU_CASES.values()))
        self.assertTrue(all("ms" in row["sides"][x] for row in rows for x in ("c", "torch")))
        # 32 tables have 5 bags of 20 ids each, and all the ids of a table name one row.
        one = next(row for row in rows if row["name"] == "same-id")
        self.assertEqual(one["bytes"], 8 * (3200 + 161) + 512 * (32 + 160))
        self.assertRegex(result.stdout, r"\| int4 forward +\| \d+% +(\| [\d.]+ +){4}\|")

    def test_the_gpu_rows_fail_without_a_card(self):
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="-1"):
            result = command("comparison.gpu")
        self.assertEqual(result.returncode, 1)
        self.assertIn("no usable GPU", result.stderr)


class Operators(unittest.TestCase):
    def operators(self, flags):
        return command("comparison.calls", "--backend=cpu", "--library", LIBRARY, *flags.split())

    def test_bytes_and_shares_with_more_ranks_than_features(self):
        sizes = "--num-features 4 --batch-size 5 --bag-size 2 --embedding-dim 6 --num-ranks 7"
        result = self.operators(f"{sizes} --iters 2 --json")
        self.assertEqual(result.returncode, 0, result.stderr)
        rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
        self.assertEqual(rows["asynchronous_complete_cumsum"]["bytes"], 8 * (20 + 21))
        self.assertEqual(rows["recat_uniform"]["bytes"], 2 * 4 * 7 * 5 * 6 + 8 * 8)
        for row in rows.values():
            self.assertAlmostEqual(
                row["copy_share"], row["copy_ms"]["median"] / row["ms"]["median"]
            )

    def test_a_run_that_cannot_fit_is_refused(self):
        result = self.operators("--batch-size 1000000000 --bag-size 1000000000")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("lower --batch-size", result.stderr)


if __name__ == "__main__":
    unittest.main()
