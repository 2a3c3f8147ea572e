"""Tests resuming training in a new process: test_resume.py TOTE_TRAIN [unittest's arguments]."""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam", "lamb", "lars"]
OPTIMIZERS += ["partial_rowwise_adam", "partial_rowwise_lamb"]
# Never make this file again: it stands for those that users have.
VERSION_1 = Path(__file__).with_name("version-1-training.safetensors")


def read(path):
    """The file's "tote" metadata, and the bytes of each tensor."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    contents = json.loads(header.pop("__metadata__")["tote"])
    return contents, {name: data[start:][slice(*t["data_offsets"])] for name, t in header.items()}


class Resume(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def train(self, start, updates, name):
        subprocess.run([PROGRAM, start, str(updates), self.folder / name], check=True, timeout=300)
        return self.folder / name

    def test_a_resumed_run_writes_the_file_of_an_unbroken_one(self):
        for optimizer in OPTIMIZERS:
            with self.subTest(optimizer):
                unbroken = self.train(optimizer, 6, "unbroken")
                broken = self.train(optimizer, 3, "broken")
                self.assertNotEqual(read(broken)[1]["user"], read(unbroken)[1]["user"])
                self.train(broken, 6, "broken")
                self.assertEqual(broken.read_bytes(), unbroken.read_bytes())
                self.assertEqual(read(broken)[0]["updates"], 6)

    def test_version_1_is_loaded_and_saved_as_it_was(self):
        self.assertEqual(self.train(VERSION_1, 3, "again").read_bytes(), VERSION_1.read_bytes())

    def test_version_1_trains_on(self):
        # Back ends and releases may round differently, so the FP32 table is compared, loosely.
        paths = self.train(VERSION_1, 6, "old"), self.train("partial_rowwise_adam", 6, "new")
        old, new = (struct.unpack("<45f", read(path)[1]["item"]) for path in paths)
        self.assertLess(max(abs(a - b) for a, b in zip(old, new, strict=True)), 1e-5)


if __name__ == "__main__":
    PROGRAM = sys.argv.pop(1)
    unittest.main()
