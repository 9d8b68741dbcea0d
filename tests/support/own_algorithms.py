"""Users' algorithms that hold more than a policy and an optimiser."""

import numpy as np
import torch
from torch import nn

from rlrun.algos.a2c import A2C
from rlrun.algos.off_policy import OffPolicySettings, ReplayBuffer, TargetNetwork
from rlrun.experience.ring import Ring
from rlrun.nets.inputs import Inputs
from rlrun.nets.policy import Decision, Policy


class Hoarder(A2C):
    """Its rewards depend on all those that this process has seen."""

    def __init__(self, settings, policy, context):
        super().__init__(settings, policy, context)
        self.rows = Ring(50, {"reward": ((), "float32")})

    def update(self, segment, progress):
        self.rows.append(segment.reward.numel(), {"reward": segment.reward.flatten().numpy()})
        segment.reward.sub_(float(self.rows.read("reward", np.arange(self.rows.oldest, self.rows.total)).mean()))
        return super().update(segment, progress)


class Slider(Policy):
    def __init__(self, spaces, settings):
        super().__init__()
        self.inputs = Inputs.of(spaces, settings)
        self.mean = nn.Linear(self.inputs.shapes["vector"][0], len(spaces.actions.low))

    def forward(self, observation, state, episode_start, explore):
        action = self.mean(self.inputs(observation)["vector"])
        action = (action + explore * torch.randn_like(action)).tanh()
        return Decision(action, {"sample": action}, state)


class Forgetful:
    """Off-policy with a policy of its own, from the manual's names alone. It doesn't save its target network."""

    Settings = OffPolicySettings
    make_policy = staticmethod(lambda settings, spaces: Slider(spaces, settings))

    def __init__(self, settings, policy, context):
        self.policy, self.buffer = policy, ReplayBuffer(settings, policy.inputs, context)
        self.rows, self.target = self.buffer.rows, TargetNetwork(policy.mean)
        self.frozen = nn.Linear(1, 1).requires_grad_(False)  # Nothing is lost with this one.
        nn.init.ones_(self.frozen.weight), nn.init.ones_(self.frozen.bias)
        self.optimizer = context.make_optimizer(policy.parameters(), settings)

    def update(self, segment, progress):
        for batch in self.buffer.batches(segment, progress):
            mean = self.policy.mean(self.policy.inputs(batch.observation)["vector"])
            self.optimizer.step((mean - batch.sample).square().mean(), 1e-2)
            self.target.update(0.1)
        return {}

    def state_dict(self):
        return {"buffer": self.buffer.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        self.buffer.load_state_dict(state["buffer"])
        self.optimizer.load_state_dict(state["optimizer"])
