"""Checks the results of programs/sharded_habits.py, which does more to a model than train it."""

import pytest
import torch
from libraries import on_tote

RATE = 0.125


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    results = on_tote(tmp_path_factory.mktemp("habits"), "sharded_habits.py")

    def result_of(*case):
        assert not isinstance(results[case], str), results[case]
        return results[case]

    return result_of


def assert_trained(weights, steps_of_a, steps_of_b, start=1.0):
    """Asserts that rows 1 and 9 have moved by so many steps of SGD, and that no others have."""
    expected = {"a": torch.full((16, 8), start), "b": torch.full((16, 8), start)}
    expected["a"][[1, 9]] -= 2 * RATE * steps_of_a  # It has two features.
    expected["b"][[1, 9]] -= RATE * steps_of_b
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-5)


COUNTING = ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB", "EXACT_SGD"]


@pytest.mark.parametrize(
    "case",
    [
        *(("resume", optimizer, "row_wise") for optimizer in COUNTING),
        ("resume_in_memory",),
        ("resume_without_counts",),
    ],
    ids="-".join,
)
def test_training_goes_on_as_if_unbroken(seen, case):
    torch.testing.assert_close(seen(*case)["resumed"], seen(*case)["unbroken"], rtol=0, atol=0)


def test_adam_resumes_under_another_sharding(seen):
    moved = 1 - seen("resume", "ADAM", "table_wise")["resumed"]["a"][[1, 9]]
    torch.testing.assert_close(moved, torch.full_like(moved, 6 * 0.01))


@pytest.mark.parametrize("sharding", ["first_rank", "column_wise", "row_wise", "data_parallel"])
def test_requires_grad_freezes_and_thaws_each_table(seen, sharding):
    steps = {"neither": (0, 0), "b": (0, 1), "both": (1, 2), "b from the start": (0, 1)}
    for trained, counts in steps.items():
        assert_trained(seen("freeze", sharding)[trained], *counts)


def test_a_table_stays_frozen_through_resharding(seen):
    assert_trained(seen("reshard"), 0, 1)


def test_adam_counts_no_step_while_frozen(seen):
    assert_trained(seen("thaw_adam"), 0.5, 1)  # Adam's first step has the length of its rate.


@pytest.mark.parametrize("sharding", ["row_wise", "data_parallel"])
@pytest.mark.parametrize(
    ("way", "start"), [("converted", 1 + 2**-12), ("assigned", 2), ("loaded", 1)]
)
def test_a_parameter_stays_a_view_of_its_table(seen, sharding, way, start):
    weights, found = seen("convert", sharding)[way]
    assert_trained(weights, 1, 1, float(start))
    assert torch.equal(found[0], torch.cat([weights[name][1] for name in "aab"]))


def test_a_loss_scale_is_divided_out(seen):
    assert_trained(seen("scale_loss"), 1, 1)


@pytest.mark.parametrize("dedup", [False, True])
def test_minus_one_is_no_row_under_row_wise_sharding(seen, dedup):
    result = seen("odd_ids", "row_wise", dedup, (1, -1, 9, -1))
    assert result["output"][:, 0].tolist() == [1, 0, 1, 0] * 3 and not result["warnings"]
    assert_trained(result["weights"], 1, 1)


def test_a_bad_id_passes_dedup_and_reaches_the_bounds_check(seen):
    result = seen("odd_ids", "first_rank", True, (1, 17, 1))
    assert "17" in result["warnings"][0]
    assert result["weights"]["b"][:3, 0].tolist() == [1 - RATE, 1 - 2 * RATE, 1]


def test_an_eviction_resets_the_state_of_its_own_table(seen):
    moments = seen("evict")
    assert (moments["a"] == 1).all()
    assert (moments["b"] == 0).all(1).nonzero().flatten().tolist() == [1, 9]


def test_two_modules_share_the_output_of_a_batch_of_varied_sizes(seen):
    torch.testing.assert_close(*seen("vary_batch_sizes").values())
