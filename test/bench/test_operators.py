"""Tests the operators' benchmark. Usage: test_operators.py PROGRAM

It runs on the back end that TOTE_TEST_BACKEND names, or else on the CPU.
"""

import json
import os
import subprocess
import sys
import unittest

PROGRAM = sys.argv.pop(1)
BACKEND = os.environ.get("TOTE_TEST_BACKEND", "cpu")
SMALL = "--num-features 4 --batch-size 5 --bag-size 2 --embedding-dim 6 --num-ranks 2 --iters 2"


def run(flags):
    command = [PROGRAM, "--backend", BACKEND, *flags.split()]
    return subprocess.run(command, capture_output=True, text=True)


class Operators(unittest.TestCase):
    def operators(self, flags):
        result = run(f"{flags} --json")
        self.assertEqual(result.returncode, 0, result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual(report["machine"]["backend"], BACKEND)
        return {each["name"]: each for each in report["rows"]}

    def test_bytes_and_shares(self):
        operators = self.operators(SMALL)
        self.assertEqual(operators["cumsum"]["bytes"], 8 * (20 + 21))
        self.assertEqual(operators["recat_uniform"]["bytes"], 2 * 4 * 4 * 5 * 6 + 8 * 2)
        for each in operators.values():
            share = each["copy_ms"]["median"] / each["ms"]["median"]
            self.assertAlmostEqual(each["copy_share"], share)

    def test_the_smallest_sizes_and_more_ranks_than_features(self):
        for ranks in 1, 7:
            ones = "--num-features 1 --batch-size 1 --bag-size 1 --embedding-dim 1 --iters 1"
            self.assertIn("multiply_jagged_gradient", self.operators(f"{ones} --num-ranks {ranks}"))

    def test_text_has_only_what_was_asked_for(self):
        table = run(f"{SMALL} --only recat*").stdout.partition("of copy\n")[2]
        self.assertRegex(table, r"\Arecat_uniform .*%\nrecat_mixed .*%\n\Z")

    def test_refusals(self):
        for flags, status, message in (
            ("--only recta", 2, "recat_uniform"),
            ("--num-ranks 0", 2, "--num-ranks"),
            ("--batch-size 1000000000 --bag-size 1000000000", 1, "lower --batch-size"),
        ):
            result = run(flags)
            self.assertEqual((result.returncode, result.stdout), (status, ""))
            self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
