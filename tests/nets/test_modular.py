import gymnasium as gym
import pytest
import torch
from helpers import checkpoint, identical, learner_and_segment, play, settings_for, small, summary, train

import rlrun

SMP = ["algo=td3_smp", "env.time_limit=20", "eval.episodes=1"]
TREE = "algo.body=[{name:a,observations:[0]},%s]"


def walker(*overrides):
    return learner_and_segment("BipedalWalker-v3", *SMP, *overrides)[0].policy


@pytest.fixture(autouse=True)
def with_the_supplied_bodies(monkeypatch):
    monkeypatch.setattr("adapters.BODY", "algo.modular.limb_width=16%.0s")


def test_a_change_at_one_foot_reaches_the_other_legs_actions():
    observation = torch.zeros(2, 24)
    observation[1, 8] = 1  # The first foot touches the ground.
    with_and_without = walker().actor(observation)
    assert ((with_and_without[0] - with_and_without[1]).abs() > 1e-7).all()


def test_the_batched_tree_equals_a_limb_by_limb_reference():
    tree, observation = walker().actor.tree, torch.randn(24)
    reads = {"hull": [*range(4), *range(14, 24)], "hip_1": [4, 5], "knee_1": [6, 7, 8], "hip_2": [9, 10]}
    reads |= {"knee_2": [11, 12, 13]}
    children = {"hull": ["hip_1", "hip_2"], "hip_1": ["knee_1"], "hip_2": ["knee_2"], "knee_1": [], "knee_2": []}

    def up(limb):
        state = torch.cat([observation[reads[limb]], torch.zeros(16 - len(reads[limb]))])
        kind = torch.eye(4)[["hull", "hip", "knee"].index(limb.partition("_")[0])]
        messages = [*map(up, children[limb]), torch.zeros(32), torch.zeros(32)][:2]
        message = tree.up(torch.cat([state, kind, *messages]))
        return message / message.norm()

    def down(limb, from_parent):
        result = tree.down(torch.cat([up(limb), from_parent]))
        outputs = {limb: result[0]}
        for child, message in zip(children[limb], result[1:].view(2, 32), strict=False):
            outputs |= down(child, message / message.norm())
        return outputs

    outputs = down("hull", torch.zeros(32))
    expected = torch.stack([outputs[limb] for limb in ("hip_1", "knee_1", "hip_2", "knee_2")])
    torch.testing.assert_close(walker().actor(observation[None])[0], expected)


@pytest.mark.parametrize("env", ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"])
def test_each_limb_of_a_supplied_body_reads_the_joint_that_it_drives(env):
    model = gym.make(env).unwrapped.model
    root, *limbs = settings_for(env, *SMP).algo.body
    positions = model.nq - 1  # The observation leaves out x.
    assert sorted(index for limb in (root, *limbs) for index in limb.observations) == list(range(positions + model.nv))
    body_of = {limb.name: model.jnt_bodyid[model.actuator_trnid[limb.action, 0]] for limb in limbs} | {root.name: 1}
    for limb in limbs:
        joint = model.actuator_trnid[limb.action, 0]
        assert limb.observations == [model.jnt_qposadr[joint] - 1, positions + model.jnt_dofadr[joint]]
        assert model.body_parentid[body_of[limb.name]] == body_of[limb.parent]


@pytest.mark.full
@pytest.mark.parametrize("critics", ["plain", "modular"])
def test_weights_trained_on_one_body_load_and_act_on_another(critics):
    same = [*SMP, f"algo.modular.critics={critics}", "steps=64"]
    source = train("BipedalWalker-v3", *same)
    run = train("HalfCheetah-v5", *same, f"init_from={source}", "algo.learning_starts=1000")
    theirs, ours = checkpoint(source)["policy"], checkpoint(run)["policy"]
    shared = [name for name in ours if "tree" in name]
    assert len(shared) == {"plain": 8, "modular": 24}[critics]
    assert all(identical(theirs[name], ours[name]) for name in shared)
    assert play(rlrun.load(run))[1][0].shape == (6,) and summary(run)["status"] == "finished"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            TREE % "{name:b,parent:c,action:0},{name:c,parent:b,action:1}",
            "has a cycle: no chain of parents leads from b, c",
        ),
        ("algo.body=[{name:a,parent:b,action:0},{name:b,parent:a,action:1}]", "has a cycle"),
        (TREE % "{name:b,parent:a,action:0}", "action 1 should belong to one limb, and belongs to 0"),
        (
            TREE % "{name:b,parent:a,action:0},{name:c,parent:a,action:0}",
            "action 0 should belong to one limb, and belongs to 2",
        ),
        (TREE % "{name:b,action:0},{name:c,parent:a,action:1}", "only one limb can be without a parent"),
        (TREE % "{name:b,parent:aa,action:0}", "unknown parent, 'aa'. Did you mean a?"),
        (TREE % "{name:a,parent:a}", "is listed twice"),
        (TREE % "{name:b,parent:a,action:2}", "drives action 2"),
        (TREE % "{name:b,parent:a,observations:[1]}", "reads index 1"),
        (TREE % "{name:b,parent:a,type:4}", "limb_types=4"),
        (TREE % "{name:b,parent:a},{name:c,parent:a},{name:d,parent:a}", "has 3 children"),
        ("algo.body=[]", "algo.body is not set"),
        ("algo.modular.message_units=1", "normalising a single number would erase it"),
    ],
)
def test_a_faulty_body_is_refused(override, message, cli, tmp_path):
    outcome = cli(*small("Offside", "algo=td3_smp", override))
    assert outcome.status == 2 and message in outcome.err
    assert not list(tmp_path.iterdir())
