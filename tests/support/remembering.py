"""An algorithm with recurrent state, to hold the trainer, evaluation and export to the policy contract."""

from typing import ClassVar

import torch

from rlrun.config.schema import AdamSettings, AlgoSettings
from rlrun.nets.policy import Decision, Policy

ADAM = AdamSettings(betas=(0.9, 0.999), eps=1e-8, amsgrad=False, max_grad_norm=None)


class SummingPolicy(Policy):
    """Its state counts the steps of the episode, and it takes action 1 on the second step alone."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def initial_state(self, batch):
        return (torch.zeros(batch, 1),)

    def forward(self, observation, state, episode_start, explore):
        count = torch.where(episode_start[:, None], 0.0, state[0]) + 1 + 0 * observation["observation"][:, :1]
        return Decision((count[:, 0] == 2).long(), {"count": count[:, 0]}, (count,))


class Remembering:
    Settings = AlgoSettings
    segments: ClassVar = []

    @staticmethod
    def make_policy(settings, spaces):
        return SummingPolicy()

    def __init__(self, settings, policy, context):
        self.policy, self.optimizer = policy, context.make_optimizer(policy.parameters(), ADAM)

    def update(self, segment, progress):
        self.segments.append(segment)
        loss = (self.policy.weight - segment.extras["count"].mean()).square().sum()
        self.optimizer.step(loss, 0.1)
        return {"loss/count": loss.detach()}

    def state_dict(self):
        return self.optimizer.state_dict()

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state)
