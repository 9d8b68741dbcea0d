"""Defaults follow an env's spaces, whatever its name."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlrun.compose.overrides import assignments
from rlrun.compose.plan import Sources, compose
from rlrun.envs.traits import traits_of

IMAGE, BOARD = Box(0, 255, (32, 32, 3), np.uint8), Box(0, 1, (8, 8, 3), bool)
SPACES = {
    "image": IMAGE,
    "image and vector": Dict(camera=IMAGE, speed=Box(-1, 1, (2,))),
    "image for the critic": Dict(critic=IMAGE, speed=Box(-1, 1, (2,))),
    "board": BOARD,
    "board of floats": Box(0, 1, (10, 10)),
    "board of categories": MultiDiscrete(np.full((6, 7), 3)),
    "tiny board": Box(0, 1, (3, 3, 2)),
    "table": Box(-np.inf, np.inf, (30, 5)),
    "ten": Box(-1, 1, (10,)),
    "eleven": Box(-1, 1, (11,)),
    "cards": Tuple([Discrete(32), Discrete(11)]),
    "state and mask": Dict(state=Discrete(500), action_mask=MultiBinary(2)),
}


class Task(gym.Env):
    builds, fails_first = 0, False

    def __init__(self, sees, is_continuous=False):
        Task.builds += 1
        if Task.fails_first and Task.builds == 1:
            raise ConnectionError("the simulator is still starting")
        self.observation_space = SPACES[sees]
        self.action_space = Box(-1, 1, (2,)) if is_continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, self.observation_space.dtype), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def plan(*arguments, **sources):
    return compose(assignments(list(arguments)), Sources(**sources))


def own(sees, *arguments, **sources):
    return plan(f"env={__name__}:Task", f"env.kwargs.sees='{sees}'", *arguments, **sources)


@pytest.mark.parametrize(
    ("sees", "argument", "traits"),
    [
        ("image", "", "image discrete many_inputs"),
        ("image and vector", "env.kwargs.is_continuous=true", "image continuous many_inputs"),
        ("image and vector", "env.ignore=camera", "vector discrete few_inputs"),
        ("image for the critic", "", "vector discrete few_inputs"),
        ("board", "", "grid discrete many_inputs"),
        ("board of floats", "", "grid discrete many_inputs"),
        ("board of categories", "", "grid discrete many_inputs"),
        ("tiny board", "", "vector discrete many_inputs"),
        ("table", "", "vector discrete many_inputs"),
        ("ten", "env.frame_stack=8", "vector discrete few_inputs"),
        ("eleven", "", "vector discrete many_inputs"),
        ("cards", "", "categories discrete few_inputs"),
        ("state and mask", "", "categories discrete few_inputs"),
    ],
)
def test_traits_are_those_of_what_the_policy_sees(sees, argument, traits):
    assert traits_of(own(sees, "preset=none", *argument.split()).settings.env) == set(traits.split())


def test_an_image_env_of_ones_own_gets_the_network_and_the_optimiser_of_atari():
    ours, atari = own("image").settings.algo, plan("env=Breakout").settings.algo
    assert ours.muon and (ours.net, ours.lr, ours.epochs) == (atari.net, atari.lr, atari.epochs)
    assert atari.clip_rewards and not ours.clip_rewards


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_robot_of_ones_own_gets_all_that_mujocos_do(algo):
    ours = own("eleven", f"algo={algo}", "env.kwargs.is_continuous=true").settings.algo
    assert ours == plan("env=Hopper", f"algo={algo}").settings.algo
    assert ours != plan("env=Hopper", f"algo={algo}", "preset=none").settings.algo


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize("sees", ["image", "board", "ten"])
def test_a_data_set_turns_the_bonus_off_whatever_the_spaces(sees, algo):
    arguments = f"algo={algo}", f"env.kwargs.is_continuous={algo == 'sac'}"
    assert own(sees, *arguments).settings.algo.novelty_bonus > 0
    assert own(sees, *arguments, "data=logs.npz").settings.algo.novelty_bonus == 0


def test_the_users_values_win_and_each_value_says_where_it_is_from():
    found = own("board", "algo.lr=0.5")
    assert (found.settings.algo.lr, found.settings.algo.net.grid_convs) == (0.5, [(16, 3, 1)])
    assert found.origins["algo.net.grid_convs"] == "rlrun's conf/presets/tuned/ppo.yaml, for grid"
    assert found.origins["algo.lr"] == "command line" and "grid_convs" not in found.name


def test_an_encoder_of_ones_own_still_gets_a_grid_as_a_vector():
    assert own("board", "algo.encoder._target_=torch.nn.Identity").settings.algo.net.grid_convs is None


def test_hidden_layers_that_a_grid_does_not_pass_through_are_warned_of(cli):
    arguments = f"env={__name__}:Task", "env.kwargs.sees=board", "steps=8", "algo.rollout_steps=1", "eval.episodes=0"
    (warning,) = cli(*arguments, "algo.net.hidden=[8]").warnings
    assert warning.startswith("algo.net.hidden has no effect")
    assert cli(*arguments, "algo.net.hidden=[8]", "algo.net.grid_convs=null", "out=flat").is_clean


def test_a_value_is_checked_against_the_defaults_that_it_will_run_with():
    settings = plan("algo=ppo_lstm", "env=Hopper", "algo.sequence_length=256").settings
    assert settings.algo.rollout_steps == 256


@pytest.mark.parametrize("preset", ["published", "none"])
def test_other_presets_ignore_the_spaces_and_build_no_env(preset, monkeypatch):
    monkeypatch.setattr(Task, "builds", 0)
    assert own("board", f"preset={preset}").settings.algo == own("ten", f"preset={preset}").settings.algo
    assert Task.builds == 0


def test_an_entry_of_the_users_applies_where_all_its_traits_do(cli):
    file = Path("mine/presets/tuned/ppo.yaml")
    file.parent.mkdir(parents=True)
    file.write_text("spaces:\n  grid discrete: {algo: {lr: 0.3}}\n  grid continuous: {algo: {lr: 0.4}}")
    assert own("board", config_dir=Path("mine")).settings.algo.lr == 0.3
    file.write_text("spaces:\n  grid continous: {steps: 1}")
    outcome = cli("env=CartPole", "-cd", "mine")
    assert outcome.status == 2 and "line 2: unknown trait 'continous'. Did you mean continuous?" in outcome.err


def test_a_run_says_so_if_its_env_could_not_be_built_in_time(monkeypatch, cli):
    monkeypatch.setattr(Task, "builds", 0)
    monkeypatch.setattr(Task, "fails_first", True)
    outcome = cli(f"env={__name__}:Task", "env.kwargs.sees=board", "steps=8", "algo.rollout_steps=1", "out=run")
    assert outcome.status == 0 and "lack the defaults for its spaces" in outcome.err
    assert yaml.safe_load(Path("run/config.yaml").read_text())["algo"]["net"]["grid_convs"] is None
