from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import settings_for
from hypothesis import given
from hypothesis import strategies as st

from rlrun.checks.env import describe
from rlrun.envs.batch import check_observation
from rlrun.envs.spaces import MASK, Spaces, stack
from rlrun.errors import RunError
from rlrun.nets.heads import build_head
from rlrun.nets.inputs import Inputs
from rlrun.nets.policy import to_tensors

shapes = st.lists(st.sampled_from([1, 2, 3, 17]), max_size=4).map(tuple).filter(lambda shape: np.prod(shape) < 3000)
sizes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
dtypes = st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int32, np.int64])
leaves = st.one_of(
    st.builds(
        lambda shape, dtype, low: Box(low + 0.1 * (dtype == np.float64), low + 7, shape, dtype),
        shapes,
        dtypes,
        st.integers(0, 9),
    ),
    st.builds(lambda n, start: Discrete(n, start=start), st.integers(1, 5), st.integers(-3, 3)),
    st.builds(lambda nvec, start: MultiDiscrete(nvec, start=[start] * len(nvec)), sizes, st.integers(-3, 3)),
    st.builds(MultiBinary, sizes),
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


@cache
def usual_settings():
    return settings_for("CartPole-v1").env


def spaces_of(observation_space=None, action_space=None, info=(), binary_masks="auto"):
    env = gym.Env()
    env.observation_space, env.action_space = observation_space or Discrete(2), action_space or Discrete(2)
    settings = usual_settings().model_copy(update={"binary_masks": binary_masks, "max_categories": None})
    return describe(env, 0, dict(info), settings)


@given(nested)
def test_any_observation_encodes_to_the_declared_shapes_and_distinct_ones_stay_distinct(space):
    space.seed(0)
    spaces = spaces_of(space)
    assert Spaces.from_dict(spaces.to_dict()) == spaces
    raw = stack([spaces.encode(space.sample(), {}) for _ in range(2)])
    inputs = Inputs(spaces, normalize=False)
    encoded = inputs(to_tensors(raw, torch.device("cpu")))
    assert {name: tuple(each.shape[1:]) for name, each in encoded.items()} == inputs.shapes
    assert all(each.dtype == torch.float32 for each in encoded.values())
    assert all(np.array_equal(*each) for each in raw.values()) == all(torch.equal(*each) for each in encoded.values())


@given(nested)
def test_any_sampled_action_is_in_its_space(space):
    torch.manual_seed(0)
    spaces = spaces_of(action_space=space)
    head = build_head(spaces.actions, init_log_std=1.0)
    with torch.no_grad():
        actions = head.action(head.sample(head(torch.randn(10, head.width), None), explore=True)).numpy()
    assert all(space.contains(spaces.decode(action)) for action in actions)


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (Discrete(3), [True, False, True], [1, 0, 1]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [0, 1, 1, 1, 0]),
        (MultiDiscrete([2, 3]), np.int8([0, 1, 1, 1, 0]), [0, 1, 1, 1, 0]),
        (MultiBinary(2), np.int8([0, 1]), [1, 0, 1, 1]),
    ],
)
def test_masks_in_each_form(space, mask, flags):
    assert spaces_of(action_space=space, info={MASK: mask}).encode(0, {MASK: mask})[MASK].tolist() == flags


def test_masks_that_cannot_be_obeyed_are_named():
    spaces = spaces_of(action_space=MultiDiscrete([2, 2]), info={MASK: None})
    with pytest.raises(RunError, match="has 3 flags"):
        spaces.encode(0, {MASK: np.ones(3)})
    observations = stack([spaces.encode(0, {MASK: np.int8(flags)}) for flags in ([1, 0, 0, 1], [1, 1, 0, 0])])
    with pytest.raises(RunError, match="allows no action, in env 1"):
        check_observation(observations, spaces, lambda row, _: f"env {row}")
    with pytest.raises(RunError, match=r"none from reset\(\)"):
        spaces_of().encode(0, {MASK: np.ones(2)})


def test_an_observation_of_the_wrong_shape_is_named():
    with pytest.raises(RunError, match=r"observation.a has shape \(3,\)"):
        spaces_of(Dict(a=Box(0, 1, (2,)))).encode({"a": np.zeros(3)}, {})
