"""Tests that the emulator catches each planted fault: test_planted.py PROGRAM [sanitizers]."""

import subprocess
import sys
import unittest

PROGRAM, SANITIZERS = sys.argv[1], " ".join(sys.argv[2:])


class Planted(unittest.TestCase):
    def assert_caught(self, name, report, sanitizer=""):
        if sanitizer not in SANITIZERS:
            self.skipTest(f"built without -fsanitize={sanitizer}")
        fixed = subprocess.run([PROGRAM, name, "fixed"], capture_output=True, text=True)
        self.assertEqual(fixed.returncode, 0, fixed.stderr)
        faulty = subprocess.run([PROGRAM, name], capture_output=True, text=True)
        self.assertNotEqual(faulty.returncode, 0)
        self.assertRegex(faulty.stderr, report)

    def test_an_overrun(self):
        self.assert_caught("overrun", "AddressSanitizer: use-after-poison", "address")
        self.assert_caught("shared_overrun", "out of bounds|global-buffer-overflow", "address")

    def test_a_misaligned_vector_load(self):
        self.assert_caught("misaligned", "misaligned address .* 16 byte alignment", "undefined")

    def test_a_missing_barrier(self):
        self.assert_caught("barrier", "a wrong result")

    def test_a_divergent_shuffle(self):
        self.assert_caught("divergent", r"waits at \S*planted.cu:\d+, and others wait at")
        self.assert_caught("exited", r"4 wait at \S*planted.cu:\d+ for others that have exited")

    def test_memory_of_the_other_side(self):
        self.assert_caught("host_pointer", "a kernel followed a host pointer")
        self.assert_caught("host_read", "host code touched device memory")

    def test_a_launch_past_the_limits(self):
        self.assert_caught("empty_grid", "ErrorInvalidConfiguration")
        self.assert_caught("large_block", "ErrorInvalidConfiguration")

    def test_an_invalidated_capture(self):
        self.assert_caught("captured_wait", "ErrorStreamCaptureInvalidated")
        self.assert_caught("captured_allocation", "ErrorStreamCaptureInvalidated")


unittest.main(argv=sys.argv[:1], verbosity=2)
