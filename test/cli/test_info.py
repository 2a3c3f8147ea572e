"""Tests `tote info` on made-up machines."""

import ctypes
import json
import os
import pty
import subprocess
import tempfile
import unittest
from pathlib import Path

from machine import (
    COMMAND,
    GIB,
    GPU_IS_LOST,
    NO_PERMISSION,
    NOT_SUPPORTED,
    Case,
    card,
    machine,
    uuid,
)


class BackEnds(Case):
    def test_cpu_only_build(self):
        with tempfile.TemporaryDirectory() as empty:
            env = machine(TOTE_PLUGIN_DIR=empty, TOTE_ISA="portable", OMP_NUM_THREADS=1)
            info, text = self.info(env), self.tote("info", env).stdout
        self.assertEqual(self.tote("--version").stdout, f"tote {info['version']}\n")
        self.assert_has(info, default_backend="cpu", gpus=[])
        self.assert_has(info["backends"]["cpu"], usable=True, isa="portable", threads=1)
        for name in "cuda", "hip":
            self.assert_has(info["backends"][name], built=False, loaded=False, usable=False)
            self.assertIn(info["backends"][name]["plugin"], info["backends"][name]["reason"])
            self.assertRegex(text, f"{name} +not built, not usable: .*TOTE_{name.upper()}=ON")
        self.assertRegex(text, "cpu +usable: portable, 1 thread,")

    def test_plugins_are_sought_beside_the_library(self):
        info = self.info(machine(TOTE_PLUGIN_DIR="", CUDA_VISIBLE_DEVICES=-1))
        self.assertTrue(Path(info["backends"]["cuda"]["plugin"]).with_name("libtote.so").exists())

    def test_plugin_that_does_not_load(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "libtote_cuda.so").touch()
            cuda = self.info(machine(TOTE_PLUGIN_DIR=folder))["backends"]["cuda"]
        self.assert_has(cuda, built=True, loaded=False, usable=False)
        self.assertIn("cannot be loaded", cuda["reason"])

    def test_plugin_of_another_release(self):
        cuda = self.info(machine([card(1)], FAKE_CUDA_VERSION="0.0.9"))["backends"]["cuda"]
        self.assert_has(cuda, built=True, usable=False)
        self.assertIn("another build of Tote (0.0.9", cuda["reason"])

    def test_plugin_of_the_same_release_but_other_sources(self):
        version = self.info(machine())["version"]
        cuda = self.info(machine([card(1)], FAKE_CUDA_VERSION=version))["backends"]["cuda"]
        self.assert_has(cuda, built=True, usable=False)
        self.assertIn("another build of Tote", cuda["reason"])

    def test_no_driver(self):
        cuda = self.info(machine())["backends"]["cuda"]
        self.assert_has(cuda, built=True, loaded=True, usable=False, reason="there is no driver")

    def test_hidden_gpus_are_still_listed(self):
        info = self.info(machine([card(59)], CUDA_VISIBLE_DEVICES=""))
        self.assert_has(info["backends"]["cuda"], built=True, loaded=False, usable=False)
        self.assertIn("CUDA_VISIBLE_DEVICES", info["backends"]["cuda"]["reason"])
        self.assert_has(info["gpus"][0], device=None, usable=False, temperature_celsius=59)

    def test_card_too_old(self):
        info = self.info(machine([card(1, defect="too old")]))
        self.assertEqual(info["default_backend"], "cpu")
        for entry in info["backends"]["cuda"], info["gpus"][0]:
            self.assert_has(entry, usable=False, reason="the card is too old")

    def test_wrong_isa(self):
        info = self.info(machine(TOTE_ISA="sse9"))
        self.assertIsNone(info["default_backend"])
        self.assert_has(info["backends"]["cpu"], usable=False, isa=None, threads=None)
        self.assertIn("sse9", info["backends"]["cpu"]["reason"])

    def test_runtime_that_dies(self):
        result = self.tote("info", machine([card(1), card(2, defect="dies")]), status=1)
        self.assertIn("opening cuda device 1", result.stderr)


class Gpus(Case):
    def test_every_field(self):
        # CUDA's own figure includes the context that was opened to ask for it.
        env = machine([card(59, free=GIB)], [card(59, free=60 * GIB, utilization=12)])
        info = self.info(env)
        self.assert_has(info, default_backend="cuda", nvml={"usable": True, "reason": None})
        wanted = {
            "backend": "cuda",
            "device": 0,
            "nvml_index": 0,
            "usable": True,
            "reason": None,
            "name": "Card 59",
            "architecture": "sm_90",
            "bus_id": "0000:3b:00.0",
            "uuid": uuid(59),
            "driver": "550.54.15",
            "mig": False,
            "total_bytes": 80 * GIB,
            "free_bytes": 60 * GIB,
            "utilization_percent": 12,
            "temperature_celsius": 59,
        }
        self.assertEqual(info["gpus"], [wanted])
        text = self.tote("info", env).stdout
        self.assertRegex(text, "cuda:0 +0000:3b:00.0 +61440 MiB +81920 MiB +12% +59 C +Card 59")
        self.assertIn("driver 550.54.15", text)

    def test_nvml_numbers_them_differently(self):
        a, b, c, d = card(26), card(26, domain=0x10000, temperature=70), card(59), card(94)
        gpus = self.info(machine([d, b, a], [a, c, b, d]))["gpus"]
        found = [(g["device"], g["nvml_index"], g["temperature_celsius"]) for g in gpus]
        self.assertEqual(found, [(0, 3, 94), (1, 2, 70), (2, 0, 26), (None, 1, 59)])
        self.assertIn("CUDA_VISIBLE_DEVICES", gpus[3]["reason"])

    def test_amd_gpu(self):
        info = self.info(machine(hip=[card(3, free=GIB)]))
        self.assertEqual(info["default_backend"], "hip")
        self.assert_has(info["gpus"][0], backend="hip", usable=True, free_bytes=GIB, driver=None)

    def test_unsupported_queries_lose_only_their_fields(self):
        lacking = dict.fromkeys(["uuid", "free", "utilization", "mig"], NOT_SUPPORTED)
        env = machine([card(5, free=GIB)], [card(5, **lacking)], FAKE_NVML_DRIVER=NOT_SUPPORTED)
        gpu = self.info(env)["gpus"][0]
        self.assert_has(gpu, uuid=None, driver=None, utilization_percent=None, mig=False)
        self.assert_has(gpu, usable=True, temperature_celsius=5, free_bytes=GIB)
        self.assertRegex(self.tote("info", env).stdout, "MiB +unknown +5 C")

    def test_gpus_that_nvml_cannot_reach(self):
        cards = [card(1, handle=NO_PERMISSION), card(2), card(3, temperature=GPU_IS_LOST)]
        good, lost, forbidden = self.info(machine(cards[1:], cards))["gpus"]
        self.assert_has(good, usable=True, nvml_index=1)
        self.assert_has(lost, usable=False, temperature_celsius=None)
        self.assertIn("fallen off the bus", lost["reason"])
        self.assert_has(forbidden, usable=False, name=None, bus_id=None, total_bytes=None)
        self.assertIn("no permission", forbidden["reason"])

    def test_gpu_that_needs_a_reset(self):
        (gpu,) = self.info(machine([card(1, utilization="!16")]))["gpus"]
        self.assert_has(gpu, usable=False, utilization_percent=None)
        self.assertIn("needs a reset", gpu["reason"])

    def test_mig_instance_has_its_own_memory(self):
        instance, whole = card(7, total=10 * GIB, free=9 * GIB), card(7, mig=1)
        for privileged in "", "yes":
            (gpu,) = self.info(machine([instance], [whole], FAKE_NVML_PRIVILEGED=privileged))[
                "gpus"
            ]
            self.assert_has(gpu, usable=True, mig=True, total_bytes=10 * GIB, free_bytes=9 * GIB)
            self.assert_has(gpu, utilization_percent=None, temperature_celsius=7)

    def test_odd_names_stay_text(self):
        name = 'a"b\\c\n\t\x1b[2J\x9b%s é\U0001f600'
        env = machine([card(1, name=name)], [card(1), card(2, name=name)])
        self.assertEqual([gpu["name"] for gpu in self.info(env)["gpus"]], [name, name])
        text = self.tote("info", env).stdout
        self.assertEqual(text.count('a"b\\c???[2J?%s é\U0001f600'), 2)

    def test_name_that_is_not_utf8(self):
        info = self.info(machine([card(1, name=b"a\xffb\xe2\x82")]))
        self.assertRegex(info["gpus"][0]["name"], "^a\ufffdb\ufffd+$")


class NoNvml(Case):
    def check(self, reason, **settings):
        env = machine([card(1, free=GIB)], **settings)
        info = self.info(env)
        self.assertFalse(info["nvml"]["usable"])
        self.assertIn(reason, info["nvml"]["reason"])
        self.assert_has(info["gpus"][0], usable=True, free_bytes=GIB, temperature_celsius=None)
        self.assertIn(reason, self.tote("info", env).stdout)
        self.assertIn(reason, self.tote("info --pick 1", env, status=1).stderr)

    def test_missing(self):
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            self.check("comes with the NVIDIA driver", age="none")
        else:
            self.skipTest("this machine has a real NVML, which cannot be hidden")

    def test_init_fails(self):
        self.check("driver is not loaded", FAKE_NVML_INIT="!9")
        self.check("differ in version", FAKE_NVML_INIT="!18")
        self.check("check its cables", FAKE_NVML_INIT="!8")
        self.check("NVML's own words (NVML error 999)", FAKE_NVML_INIT="!999")

    def test_count_fails(self):
        self.check("no permission", FAKE_NVML_COUNT=NO_PERMISSION)

    def test_too_old(self):
        self.check("lacks nvmlDeviceGetPciInfo_v3", age=2)

    def test_older_than_mig_is_enough(self):
        self.assert_has(self.info(machine([card(1)], age=1))["gpus"][0], temperature_celsius=1)


class Watch(Case):
    def test_json_lines_are_fresh(self):
        env = machine([card(1, utilization=f"10,{GPU_IS_LOST},30")], hip=[card(2)])
        lines = self.tote("info --watch --json --interval 0.1 --count 3", env).stdout.splitlines()
        nvidia, amd = zip(*(json.loads(line)["gpus"] for line in lines), strict=True)
        self.assertEqual([gpu["utilization_percent"] for gpu in nvidia], [10, None, 30])
        self.assertEqual([gpu["usable"] for gpu in nvidia], [True, False, True])
        self.assertEqual([gpu["free_bytes"] for gpu in amd], [80 * GIB, None, None])

    def test_a_log_gets_each_report_at_once(self):
        command = [COMMAND, "info", "--watch", "--json", "--interval=600"]
        with subprocess.Popen(command, env=machine(), stdout=subprocess.PIPE) as process:
            line = process.stdout.readline()
            process.terminate()
        self.assertEqual(json.loads(line)["gpus"], [])

    def test_only_a_terminal_is_redrawn(self):
        arguments = "info --watch --interval 0.1 --count 2"
        env = machine([card(1, utilization="10,20")], TERM="xterm")
        self.assertRegex(self.tote(arguments, env).stdout, "^[^\x1b]* 10%[^\x1b]* 20%")
        screen, terminal = pty.openpty()
        self.tote(arguments, env, stdout=terminal)
        os.write(terminal, b"<end>")
        shown = b""
        while not shown.endswith(b"<end>"):
            shown += os.read(screen, 4096)
        self.assertEqual(shown.count(b"\x1b[H\x1b[Jversion"), 2)


if __name__ == "__main__":
    unittest.main()
