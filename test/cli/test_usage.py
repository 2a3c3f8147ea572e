"""Tests the command's help, wrong command lines, and output that cannot be written."""

import unittest

from machine import Case


class Usage(Case):
    def test_help(self):
        self.assertRegex(self.tote("--help").stdout, r"\n  info .*\n  self-test ")
        self.assertIn("--pick", self.tote("info --help").stdout)
        self.assertIn("cuda, hip", self.tote("self-test -h").stdout)

    def test_wrong_command_lines(self):
        for arguments, words in {
            "": "name a subcommand",
            "infos": "'infos'",
            "--version info": "'info'",
            "info --jso": "--jso",
            "info 2": "'2'",
            "info --json=yes": "--json takes no value, but was given 'yes'",
            "info --pick": "--pick needs a value",
            "info --pick 0": "--pick is '0'",
            "info --pick 1 --json": "--pick and --json",
            "info --pick 1 --watch": "--pick and --watch",
            "info --count 1": "--watch",
            "info --watch --interval 0": "from 0.1 to",
            "info --watch --interval nan": "--interval is 'nan'",
            "self-test --backend tpu": "'tpu'",
            "self-test --device -1": "--device is '-1'",
            "inspect": "FILE is missing",
            "inspect a b": "'b'",
            "quantize a --json": "OUT is missing",
        }.items():
            with self.subTest(arguments):
                result = self.tote(arguments, status=2)
                self.assertEqual(result.stdout, "")
                self.assertIn(words, result.stderr)

    def test_output_that_cannot_be_written(self):
        for arguments in "--version", "info --json", "info --watch", "self-test":
            with self.subTest(arguments), open("/dev/full", "w") as full:
                self.assertIn("could not write", self.tote(arguments, status=1, stdout=full).stderr)


if __name__ == "__main__":
    unittest.main()
