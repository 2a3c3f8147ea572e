"""Sets up what the comparisons with the FBGEMM wheel share. Every test_*.py file here is run."""

import os
import unittest
from contextlib import ExitStack

import fbgemm_gpu  # noqa: F401 - it registers the operators
import torch

import c_api

fbgemm = torch.ops.fbgemm
context = c_api.open_context(ExitStack(), threads=2)

FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


class PeerTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(int(os.environ.get("TOTE_TEST_SEED", "0")))

    def each(self, name, values):
        """Yields each value, and names the latest in the messages of the checks below."""
        for value in values:
            self.trying = {**self.trying, name: value}
            yield value

    trying = {}  # noqa: RUF012 - replaced, never changed

    def assert_close(self, ours, theirs, rtol, atol):
        torch.testing.assert_close(
            ours, theirs, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{self.trying}: {m}"
        )

    def assert_same(self, ours, theirs):
        self.assert_close(ours, theirs, 0, 0)
