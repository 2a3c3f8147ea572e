"""Sets up the tests. test/run sets TOTE_TEST_DEVICE, and selects the slow tests in --all."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of plain test/run")
    config.addinivalue_line("markers", "managed: uses managed memory, so on a GPU it runs last")


@pytest.fixture
def device():
    import torch

    return torch.empty(0, device=os.environ.get("TOTE_TEST_DEVICE", "cpu")).device
