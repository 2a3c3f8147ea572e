"""Tests that `tote self-test` checks the right device and catches its defects."""

import re
import unittest

from machine import Case, card, machine


class SelfTest(Case):
    def failures(self, defect):
        """The report of each check that failed, by its name."""
        text = self.tote("self-test", machine([card(1, defect=defect)]), status=1).stdout
        failed = dict(re.findall(r"^(.*?) +FAILED: (.*)$", text, re.MULTILINE))
        self.assertIn(f" passed, {len(failed)} failed", text)
        return failed

    def test_without_a_gpu_it_says_so_and_checks_the_cpu(self):
        text = self.tote("self-test").stdout
        self.assertRegex(text, r"No GPU is usable.*there is no driver.*\nChecking cpu")
        self.assertRegex(text, r"\n[1-9]\d+ passed, 0 failed")

    def test_portable_against_itself_is_admitted(self):
        text = self.tote("self-test --backend cpu", machine(TOTE_ISA="portable")).stdout
        self.assertIn("the same code", text)

    def test_the_selected_device_is_the_one_checked(self):
        env = machine([card(1, defect="launch fails"), card(2)], hip=[card(3)])
        self.assertRegex(self.tote("self-test --device 1", env).stdout, "Checking cuda:1.*Card 2")
        self.assertRegex(self.tote("self-test --backend hip", env).stdout, "Checking hip:0.*Card 3")
        self.assertIn("launch failed", self.tote("self-test", env, status=1).stderr)
        self.assertIn("device is 2", self.tote("self-test --device 2", env, status=1).stderr)

    def test_asking_for_a_gpu_never_falls_back(self):
        for flag in "--backend gpu", "--backend cuda", "--device 0":
            self.assertIn("there is no driver", self.tote(f"self-test {flag}", status=1).stderr)

    def test_one_wrong_output(self):
        for defect in "one output off", "one output nan":
            failed = self.failures(defect)
            self.assertRegex(failed["forward, sum, fp32"], r"output\[\d+\] is \S+, not \S+")
            self.assertEqual([name for name in failed if not name.startswith("forward")], [])

    def test_steps_one_percent_too_long(self):
        failed = self.failures("rate off")
        optimizers = re.findall(r"^optimizer \S+", self.tote("self-test").stdout, re.MULTILINE)
        self.assertIn("optimizer adam", optimizers)
        for name in [*optimizers, "split update", "backward, mean", "backward, unpooled"]:
            self.assertIn(name, failed)

    def test_backward_that_does_nothing(self):
        failed = self.failures("no backward")
        for name in "backward, bf16", "split update", "dense gradient", "weight gradient":
            self.assertIn(name, failed)

    def test_bad_ids_that_go_unreported(self):
        wanted = {
            "bad id, refused": "the bad id was not reported",
            "bad id, skipped": "the bad id was not counted once",
            "bad id, as row 0": "the bad id was not counted once",
        }
        self.assertEqual(self.failures("forgets faults"), wanted)


if __name__ == "__main__":
    unittest.main()
