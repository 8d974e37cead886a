import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor

from pipeline.envs.actions import action_adapter
from pipeline.envs.spaces import ActionAdapter, ObservationAdapter, layout, unbatch
from pipeline.errors import InputError
from tests.support.envs import Shaped


def adapted(space, observation):
    adapter = ObservationAdapter(space)
    batch = adapter.new_batch(1)
    adapter.write(batch, 0, observation)
    return adapter.space, unbatch({key: part[0] for key, part in batch.items()})


@pytest.mark.parametrize("kind", sorted(Shaped.OBSERVATIONS.keys() - {"text"}))
def test_an_adapted_observation_lies_in_the_networks_space(kind):
    own = Shaped.OBSERVATIONS[kind]()
    own.seed(0)
    for _ in range(10):
        space, observation = adapted(own, own.sample())
        assert observation in space


def test_images_get_their_channels_first():
    own = Shaped.OBSERVATIONS["image"]()
    image = own.sample()
    assert np.array_equal(adapted(own, image)[1][2], image[:, :, 2])


def test_counting_starts_at_zero():
    assert adapted(spaces.Discrete(4, start=-2), -2) == (spaces.Discrete(4), 0)


@pytest.mark.parametrize("keys", [("a.b", "a/b"), ("", "a"), ("values", "type"), (1, "1")])
def test_awkward_keys_keep_a_part_each(keys):
    own = spaces.Dict([(key, spaces.Discrete(2)) for key in keys])
    space, observation = adapted(own, dict(zip(keys, (0, 1), strict=True)))
    assert sorted(observation.values()) == [0, 1]
    assert len(CombinedExtractor(space).extractors) == 2


def test_a_misshapen_observation_is_refused_and_not_broadcast():
    with pytest.raises(ValueError, match=r"observation\['speed'\] has shape \(1,\), but its space has \(2,\)"):
        adapted(Shaped.OBSERVATIONS["dict"](), {"speed": np.zeros(1), "gear": 0})


@pytest.mark.parametrize("kind", sorted(Shaped.ACTIONS.keys() - {"text", "unbounded", "mixed"}))
def test_every_action_of_the_network_is_one_of_the_envs(kind):
    own = Shaped.ACTIONS[kind]()
    adapter = ActionAdapter(own)
    adapter.space.seed(0)
    extremes = [adapter.space.low, adapter.space.high] if isinstance(own, spaces.Box) else []
    actions = adapter.to_env(np.array([*extremes, *(adapter.space.sample() for _ in range(20))]))
    assert all(action in own for action in actions)


def test_spaces_that_no_network_takes_are_refused_by_name():
    with pytest.raises(InputError, match=r"observation\['mission'\] is a Text space"):
        ObservationAdapter(Shaped.OBSERVATIONS["text"]())
    with pytest.raises(InputError, match=r"no algorithm here can act in Text.*action\[1\]"):
        action_adapter(Shaped.ACTIONS["text"]())


def test_a_layout_ignores_bounds_but_not_shapes_or_starts():
    assert layout(spaces.Box(0, 1, (2,))) == layout(spaces.Box(-5, 5, (2,)))
    assert layout(spaces.Box(0, 1, (2,))) != layout(spaces.Box(0, 1, (3,)))
    assert layout(spaces.Discrete(2)) != layout(spaces.Discrete(2, start=1))
