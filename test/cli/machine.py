"""Runs `tote` on a made-up machine, whose GPUs are those of fake_plugin.c and fake_nvml.c."""

import json
import os
import subprocess
import unittest
from pathlib import Path

COMMAND = os.environ["TOTE_TEST_COMMAND"]
FAKES = Path(os.environ["TOTE_TEST_FAKES"])
GIB = 1 << 30

# NVML's error codes, as the stand-in takes them.
NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST = "!3", "!4", "!15"


def uuid(bus):
    return f"GPU-{bus:08x}-1111-2222-3333-444444444444"


def card(bus, **changes):
    """An idle GPU. Its temperature is its bus number, which shows whose readings it was given."""
    idle = {"name": f"Card {bus}", "total": 80 * GIB, "free": 80 * GIB, "utilization": 0}
    return {"bus": bus, "uuid": uuid(bus), "temperature": bus, **idle, **changes}


def machine(cuda=(), nvml=None, hip=(), age=0, **variables):
    """The environment of such a machine. Unless told otherwise, NVML lists what CUDA does."""
    env = {k: v for k, v in os.environ.items() if "VISIBLE_DEVICES" not in k and k != "TOTE_ISA"}
    env["TOTE_PLUGIN_DIR"] = FAKES / "plugins"
    env["LD_LIBRARY_PATH"] = f"{FAKES}/nvml_{age}:{env.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    env["FAKE_NVML_DRIVER"] = "550.54.15"
    for library, cards in {
        "CUDA": cuda,
        "HIP": hip,
        "NVML": cuda if nvml is None else nvml,
    }.items():
        env[f"FAKE_{library}_COUNT"] = len(cards)
        for index, settings in enumerate(cards):
            env |= {f"FAKE_{library}_{index}_{k.upper()}": v for k, v in settings.items()}
    return {k: v if isinstance(v, bytes) else str(v) for k, v in (env | variables).items()}


class Case(unittest.TestCase):
    maxDiff = None

    def tote(self, arguments, env=None, status=0, stdout=subprocess.PIPE):
        result = subprocess.run(
            [COMMAND, *arguments.split()],
            env=env or machine(),
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            timeout=300,
        )
        self.assertEqual(result.returncode, status, f"{result.stdout}\n{result.stderr}")
        return result

    def info(self, env):
        return json.loads(self.tote("info --json", env).stdout)

    def assert_has(self, found, **wanted):
        self.assertEqual({key: found[key] for key in wanted}, wanted)
