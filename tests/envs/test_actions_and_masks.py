"""Dict and Tuple actions, and masks from each source."""

import numpy as np
import onnxruntime
import pytest
import torch
from brought_envs import Lamp
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from helpers import SMALL, checkpoint, full, metrics, play, small, summary, train
from torch.distributions import Categorical, Normal

import rlrun
from rlrun.envs.actions import describe_actions
from rlrun.envs.masks import MASK, Masks
from rlrun.errors import RunError
from rlrun.nets.heads import build_head

MIXED = Dict(a=Box(-1, 1, (2,)), b=Tuple([Discrete(3), Discrete(2, start=5)]))


def brought(name, *overrides):
    return train("Cue", f"env=brought_envs:{name}", *overrides)


def test_a_hybrid_distribution_is_the_product_of_its_parts():
    head, outputs = build_head(describe_actions(MIXED), -0.5), torch.randn(6, 7)
    parameters = head(outputs, None)
    sample = head.sample(parameters, explore=True)
    parts = Categorical(logits=outputs[:, :3]), Categorical(logits=outputs[:, 3:5])
    normal = Normal(outputs[:, 5:], np.exp(-0.5))
    expected = parts[0].log_prob(sample[:, 0]) + parts[1].log_prob(sample[:, 1]) + normal.log_prob(sample[:, 2:]).sum(1)
    torch.testing.assert_close(head.log_probability(parameters, sample), expected)
    torch.testing.assert_close(
        head.entropy(parameters), sum(each.entropy() for each in parts) + normal.entropy().sum(1)
    )


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_nested_choices_and_numbers_are_learned_and_exported_by_name(algo, cli):
    pace = ["algo.rollout_steps=2", "steps=6000"] if algo == "a2c" else ["steps=2048"]
    run = brought("Panel", f"algo={algo}", "env.num_envs=8", "algo.lr=5e-3", "algo.gamma=0", *pace)
    assert summary(run)["eval_return"] > 3.3
    assert cli("export", run).status == 0
    session, lamps = onnxruntime.InferenceSession(run / "policy.onnx"), np.eye(3, dtype=np.float32)
    exported = dict(
        zip([each.name for each in session.get_outputs()], session.run(None, {"observation": lamps}), strict=True)
    )
    assert exported["action.more.1"].tolist() == [-1, 0, 1] and exported["action.more.2"].shape == (3, 2)
    assert exported["action.more.0"].tolist() == [2] * 3 and exported["action.more.0"].dtype == np.int32
    agent = rlrun.load(run)
    np.testing.assert_allclose(exported["action.dial"], [agent.act(lamp)["dial"] for lamp in lamps], atol=1e-5)


@pytest.mark.parametrize(
    ("algo", "env"), [full("dqn", "Switches"), ("sac", "Dials"), full("td3", "Dials"), full("dreamer", "Switches")]
)
def test_other_learners_take_parts_that_all_suit_them(algo, env, cli):
    assert len(play(rlrun.load(brought(env, f"algo={algo}")))[1]) == 4
    for refusing in (algo, "dreamer"):
        outcome = cli(f"algo={refusing}", "env=brought_envs:Panel")
        assert outcome.status == 2 and "For this env: ppo, a2c." in outcome.err


@pytest.mark.parametrize("algo", ["ppo", full("dqn")])
@pytest.mark.parametrize(
    ("env", "source", "overrides"),
    [
        ("MaskByMethod", "action_masks()", []),
        ("MaskInObservation", "the observation's action_mask", []),
        full("MaskInObservation", "the observation's action_mask", ["env.frame_stack=2", "env.ignore=[action_mask]"]),
    ],
)
def test_a_mask_is_obeyed_from_the_first_step_and_can_be_turned_off(env, source, overrides, algo, cli):
    arguments = small("Cue", "steps=128", f"algo={algo}", f"env=brought_envs:{env}", *overrides)
    assert f"masks come from {source}" in cli(*arguments, "out=on").err
    assert metrics("on")[0]["train/return"] == summary("on")["eval_return"] == play(rlrun.load("on"))[0] == 4
    assert (
        cli(*arguments, "env.action_masks=false", "out=off").status == 0 and not checkpoint("off")["spaces"]["masked"]
    )
    assert metrics("off")[0]["train/return"] < 3


def test_a_hybrid_action_is_in_its_space():
    assert len(play(rlrun.load(brought("Panel", "steps=64")))[1]) == 4


def test_a_mask_in_info_can_be_turned_off():
    with pytest.raises(AssertionError, match="a forbidden action"):
        train("Masked", "env.action_masks=false")


def test_acting_without_the_mask_that_a_method_gave_is_refused():
    with pytest.raises(RunError, match=r"env.action_masks\(\)"):
        rlrun.load(brought("MaskByMethod")).act(np.zeros(3))


@pytest.mark.full
def test_an_export_reads_the_mask_from_the_observation(cli):
    run = brought("MaskInObservation", "env.frame_stack=2")
    assert cli("export", run).status == 0
    masks = np.float32([[[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 1, 0]]])
    feed = {"observation.action_mask": masks, "observation.rest": 0 * masks}
    assert onnxruntime.InferenceSession(run / "policy.onnx").run(None, feed)[0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("space", "binary", "mask", "flags"),
    [
        (MIXED, "auto", {"a": None, "b": ([0, 1, 1], [1, 0])}, [0, 1, 1, 1, 0]),
        (MIXED, "auto", {"b": (None, [1, 0])}, [1, 1, 1, 1, 0]),
        (MIXED, "auto", [0, 1, 1, 1, 0], [0, 1, 1, 1, 0]),
        (Tuple([MultiBinary(1), Box(0, 1)]), "gymnasium", (np.int8([1]), None), [0, 1]),
        (MultiBinary(3), "gymnasium", np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (MultiBinary(3), "allowed", np.int8([0, 1, 2]), [1, 0, 1, 1, 1, 1]),
        (MultiBinary(2), "gymnasium", [True, False, False, True], [1, 0, 0, 1]),
    ],
)
def test_masks_of_each_shape_and_meaning(space, binary, mask, flags):
    assert Masks(binary=binary).read(None, {MASK: mask}, describe_actions(space)).tolist() == flags


def test_gymnasiums_meaning_of_a_binary_mask_is_recognised_or_named():
    def masked(first):
        class Binary(Lamp):
            action_space = MultiBinary(3)

            def reset(self, **arguments):
                return super().reset(**arguments)[0], {MASK: np.int8(first)}

            def step(self, action):
                return *super().step(action)[:4], {MASK: np.int8([0, 1, 2] if self.time > 1 else first)}

            def reward(self, action):
                return float(action[:2].tolist() == [0, 1])

        return Binary

    assert metrics(rlrun.train([*SMALL, "steps=1"], env=masked([0, 1, 2])))[0]["train/return"] == 4
    with pytest.raises(RunError, match=r"env.binary_masks=gymnasium"):
        rlrun.train(SMALL, env=masked([0, 1, 1]))
    assert (
        metrics(rlrun.train([*SMALL, "steps=1", "env.binary_masks=gymnasium"], env=masked([0, 1, 1])))[0][
            "train/return"
        ]
        == 4
    )
