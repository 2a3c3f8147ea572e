"""Tests which GPUs `tote info --pick` chooses."""

import unittest

from machine import GIB, GPU_IS_LOST, NOT_SUPPORTED, Case, card, machine, uuid


class Pick(Case):
    def assert_picks(self, buses, env):
        picked = self.tote(f"info --pick {len(buses)}", env).stdout
        self.assertEqual(picked, ",".join(map(uuid, buses)) + "\n")

    def test_least_busy_first(self):
        unknown = card(1, utilization=NOT_SUPPORTED, free=NOT_SUPPORTED)
        waiting_for_data = card(2, free=8 * GIB)
        cards = [unknown, waiting_for_data, card(3, utilization=50), card(4, utilization=5)]
        self.assert_picks([4, 3, 2, 1], machine(cards, cards[::-1]))
        self.assert_picks([4], machine(cards, cards[::-1]))

    def test_ties_go_to_free_memory_then_cudas_order(self):
        cards = [card(1, total=40 * GIB, free=40 * GIB), card(3), card(2)]
        self.assert_picks([3, 2, 1], machine(cards, cards[::-1]))

    def test_only_gpus_that_a_job_could_use(self):
        visible = [
            card(1, defect="too old"),
            card(2, mig=1),
            card(3, temperature=GPU_IS_LOST),
            card(4, uuid="GPU-1,2 3"),
            card(5, utilization=99),
        ]
        env = machine(visible, [card(6), *visible], hip=[card(7)])
        self.assert_picks([5], env)
        result = self.tote("info --pick 2", env, status=1)
        self.assertEqual(result.stdout, "")
        for line in (
            "cuda:0: .*too old",
            "cuda:1: MIG",
            "cuda:2: .*off the bus",
            "cuda:3: .*UUID",
            "nvml:0: .*CUDA_VISIBLE_DEVICES",
            "hip:0: only NVIDIA",
            "--pick is 2, but 1 GPU can be picked",
        ):
            self.assertRegex(result.stderr, line)

    def test_no_gpu(self):
        self.assertIn("there is no driver", self.tote("info --pick 1", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
