import numpy as np
import pytest
import torch
from helpers import collect, full, learner_and_collector, small, train

import rlrun
from rlrun.experience.segment import flatten_time

SECRET = "env=privileged_envs:Secret", "env.probe=false"
IMAGES = "env.kwargs.images=true"
VARIANTS = [
    ["algo=ppo"],
    full(["algo=ppo_lstm", IMAGES]),
    ["algo=sac", IMAGES],
    full(["algo=td3"]),
    full(["algo=a2c"]),
    full(["algo=ppo", IMAGES, "algo.net.shared=false"]),
    full(["algo=sa3c"]),
]


def values(policy, observation):
    if hasattr(policy, "critics"):
        features = policy.critics.features(policy.inputs, observation)
        return policy.critics.q(features, torch.zeros(len(features), 1))[0]
    return policy.value(observation, policy.initial_state(len(observation["observation.actor"])))


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
def test_privileged_parts_change_the_value_but_no_action_and_no_memory(variant):
    learner, collector = learner_and_collector("Secret", *SECRET, *variant, envs=4)
    policy, segment = learner.policy, collect(collector, 16)
    learner.update(segment, 0)
    observation = flatten_time(segment.observation)
    changed = observation | {"observation.critic": -observation["observation.critic"]}
    without = {"observation.actor": observation["observation.actor"]}

    def acting(observation, explore):
        torch.manual_seed(0)
        state = (*policy.initial_state(64), *policy.initial_noise(64))
        action, _, state = policy(observation, state, torch.zeros(64, dtype=torch.bool), explore)
        return torch.cat([action, *(each.flatten(1) for each in state[:2] if each.ndim > 1)], 1)

    for explore in (False, True):
        assert torch.equal(acting(changed, explore), acting(observation, explore))
        assert torch.equal(acting(without, explore), acting(observation, explore))
    assert not torch.allclose(values(policy, changed), values(policy, observation))


@pytest.mark.parametrize("algo", ["ppo", full("sac"), full("td3")])
def test_the_critic_learns_what_only_a_privileged_part_shows(algo):
    learner, collector = learner_and_collector("Secret", *SECRET, f"algo={algo}", "algo.lr=1e-2", envs=4)
    for _ in range(4 if algo == "ppo" else 12):
        learner.update(segment := collect(collector, 16), 0)
    estimates = values(learner.policy, flatten_time(segment.observation)).detach()
    assert np.corrcoef(estimates, segment.reward.flatten())[0, 1] > 0.9


@pytest.mark.parametrize("algo", ["ppo", full("ppo_lstm"), full("sac"), full("dreamer")])
def test_a_loaded_policy_acts_without_the_privileged_parts(algo):
    agent = rlrun.load(train("Secret", *SECRET, f"algo={algo}", "env.kwargs.name=wind", "env.privileged=[wind]"))
    seen = np.array([0.5, -0.5], np.float32)
    action = agent.act({"actor": seen})
    agent.reset()
    assert np.isfinite(action).all()
    assert agent.act({"actor": seen, "wind": [1.0]}) == action


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo_lstm", "sac"])
def test_the_exported_policy_takes_no_privileged_part(algo, cli, quick_export):
    import onnxruntime

    run = train("Secret", *SECRET, f"algo={algo}")
    assert cli("export", run).status == 0
    inputs = [each.name for each in onnxruntime.InferenceSession(run / "policy.onnx").get_inputs()]
    assert [name for name in inputs if not name.startswith("state")] == ["observation.actor"]


def test_the_usual_names_are_privileged_unless_told_otherwise_and_the_run_says_so(cli):
    assert "Only value functions may read observation.critic" in cli(*small("Secret", *SECRET, "steps=64")).err
    learner, _ = learner_and_collector("Secret", *SECRET, "env.privileged=[]")
    assert learner.policy.inputs.shapes == {"vector": (3,)}


@pytest.mark.parametrize(
    ("names", "message"), [("critc", "has no part 'critc'. Did you mean"), ("[actor,critic]", "the policy has none")]
)
def test_names_that_cant_be_privileged_are_refused(cli, names, message):
    outcome = cli(*small("Secret", *SECRET, f"env.privileged={names}"))
    assert outcome.status == 2 and message in outcome.err
