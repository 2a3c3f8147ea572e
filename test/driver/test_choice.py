"""Tests falling back to the CPU, and saying why: test_choice.py BUILD PLUG-INS SUITE"""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, PLUGINS = Path(sys.argv.pop(1)), sys.argv.pop(1)
if PLUGINS == "-":  # none; CMake would drop an empty argument
    PLUGINS = ""


class Choice(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def choose(self, **variables):
        """Returns the back end, the reason for it, and the error for insisting on a GPU."""
        inherited = {k: v for k, v in os.environ.items() if not k.endswith("_VISIBLE_DEVICES")}
        result = subprocess.run(
            [BUILD / "bin/tote_choose"],
            env={**inherited, "TOTE_PLUGIN_DIR": PLUGINS or self.folder, **variables},
            capture_output=True,
            text=True,
        )
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout.splitlines()

    def assert_falls_back(self, reason, **variables):
        backend, given, error = self.choose(**variables)
        self.assertEqual(backend, "cpu")
        self.assertRegex(given, reason)
        self.assertEqual(error, given)


class Broken(Choice):
    def test_a_missing_plug_in(self):
        self.assert_falls_back("libtote_cuda.so is missing.*libtote_hip.so is missing")

    def test_a_plug_in_that_does_not_load(self):
        (self.folder / "libtote_cuda.so").write_text("cut short")
        self.assert_falls_back("cuda: the plug-in cannot be loaded .*libtote_cuda.so")


class Emulated(Choice):
    def test_cuda_comes_first_and_then_hip(self):
        self.assertEqual(self.choose(), ["cuda", "", ""])
        self.assertEqual(self.choose(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="0")[0], "hip")

    def test_hidden_devices(self):
        for value in ["-1", ""]:
            hidden = f'hidden by CUDA_VISIBLE_DEVICES="{value}"'
            self.assert_falls_back(f"cuda: .*{hidden}.*hip: .*{hidden}", CUDA_VISIBLE_DEVICES=value)
            for name in ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]:
                variables = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "0", name: value}
                self.assert_falls_back(f'hip: .*hidden by {name}="{value}"', **variables)

    def test_a_card_that_is_too_old(self):
        self.assert_falls_back(r"cuda: GPU 0 \(.*sm_61\) is too old.* 7.0", SIMT_CARD="61")

    def test_a_card_that_the_build_has_no_code_for(self):
        reason = "cuda: GPU 0 .* is sm_75, and Tote was compiled for sm_90.*CUDA_ARCHITECTURES"
        self.assert_falls_back(reason, SIMT_CARD="75")

    def test_an_amd_card_is_known_before_its_runtime_starts(self):
        variables = {
            "CUDA_VISIBLE_DEVICES": "-1",
            "HIP_VISIBLE_DEVICES": "0",
            "SIMT_TOPOLOGY": self.folder / "*",
        }
        (self.folder / "0").write_text("cpu_cores_count 8\ngfx_target_version 0\n")
        (self.folder / "1").write_text("simd_count 240\ngfx_target_version 100300\n")
        self.assert_falls_back("hip: an AMD GPU is gfx1030.*gfx90a.*ROCM_ARCH", **variables)
        (self.folder / "2").write_text("gfx_target_version 90010\n")
        self.assertEqual(self.choose(**variables)[0], "hip")
        # With no variable to hide it, the card without code would abort the runtime.
        (plugins := self.folder / "hip").mkdir()
        (plugins / "libtote_hip.so").symlink_to(Path(PLUGINS, "libtote_hip.so").resolve())
        variables = {"SIMT_TOPOLOGY": self.folder / "?", "TOTE_PLUGIN_DIR": plugins}
        self.assert_falls_back("hip: an AMD GPU is gfx1030.*HIP_VISIBLE_DEVICES", **variables)
        (self.folder / "1").unlink()
        self.assertEqual(self.choose(**variables)[0], "hip")

    def test_an_error_that_lasts_says_to_restart(self):
        self.assert_falls_back("cudaErrorMisalignedAddress.; some .* restart", SIMT_MISALIGNED="1")


class Cuda(Choice):
    """The real plug-in and NVIDIA's runtime, over a stand-in for the driver."""

    def assert_driver_fails(self, reason, version=99000, error=0):
        variables = {"FAKE_VERSION": str(version), "FAKE_ERROR": str(error)}
        self.assert_falls_back(reason, LD_LIBRARY_PATH=BUILD / "test/driver", **variables)

    def test_no_driver(self):
        with contextlib.suppress(OSError):
            ctypes.CDLL("libcuda.so.1")
            self.skipTest("this machine has a driver")
        self.assert_falls_back("cuda: no NVIDIA driver is installed")

    def test_a_driver_that_is_too_old(self):
        self.assert_driver_fails(r"too old: it supports CUDA 11.4, .* built with 1\d", 11040)

    def test_a_driver_that_sees_no_card(self):
        self.assert_driver_fails("cuda: the NVIDIA driver sees no GPU", error=100)

    def test_the_toolkits_stub(self):
        self.assert_driver_fails("cuda: libcuda.so.1 is the toolkit's stub", error=34)

    def test_a_driver_that_does_not_match_its_kernel_module(self):
        self.assert_driver_fails("cannot start: .*cudaErrorSystemDriverMismatch", error=803)


class Hip(Choice):
    """The real plug-in and AMD's runtime."""

    def test_no_driver(self):
        if Path("/dev/kfd").exists():
            self.skipTest("this machine has a driver")
        self.assert_falls_back("hip: no AMD GPU or no driver was found")


unittest.main(verbosity=2)
