import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.seeds import MAX_ENVS, MAX_EPISODES, derive, env_seed, globals_preserved, seed_globals


def draws():
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_no_two_streams_coincide_within_a_job_across_seeds_or_with_evaluation():
    training_roots, evaluation_roots = [*range(40), 2**20 - 1], [*range(5), 2**12 - 1]
    seeds = [env_seed("train", root, index) for root in training_roots for index in range(MAX_ENVS)]
    seeds += [
        env_seed(split, root, index)
        for split in ("validation", "test")
        for root in evaluation_roots
        for index in [*range(1000), MAX_EPISODES - 1]
    ]
    assert len(set(seeds)) == len(seeds)


@given(st.integers(0, 2**80), st.integers(0, 2**80), st.integers(0, MAX_ENVS - 1))
def test_seeds_of_any_root_fit_a_c_int_and_differ_by_purpose(root, evaluation_root, index):
    seeds = {env_seed("train", root, index)}
    seeds |= {env_seed(split, evaluation_root, index) for split in ("validation", "test")}
    assert len(seeds) == 3
    assert all(0 <= seed < 2**31 for seed in seeds)


@pytest.mark.parametrize(("stream", "index"), [("train", MAX_ENVS), ("test", MAX_EPISODES), ("train", -1)])
def test_an_index_that_would_reach_a_neighbours_seeds_is_refused(stream, index):
    with pytest.raises(ValueError, match=f"none is numbered {index}"):
        env_seed(stream, 0, index)


def test_derived_seeds_differ_by_root_and_by_purpose():
    assert len({derive(root, purpose) for root in range(50) for purpose in ("learner", "imports")}) == 100


def test_seeding_the_globals_repeats_all_three_generators():
    def after(root):
        seed_globals(root)
        return draws()

    assert after(1) == after(1)
    assert not set(after(1)) & set(after(2))


def test_a_preserved_block_leaves_no_trace_even_when_it_raises():
    seed_globals(0)
    expected = draws()
    seed_globals(0)
    with pytest.raises(KeyError), globals_preserved():
        raise KeyError(draws())
    assert draws() == expected
