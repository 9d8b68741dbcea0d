"""An algorithm of your own: rlrun --config-dir examples algo=reinforce env=CartPole-v1 steps=1e5"""

from typing import Any

import torch
from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.config.schema import AdamSettings, Share
from rlrun.envs.spaces import Spaces
from rlrun.experience.returns import advantages
from rlrun.experience.segment import Segment, flatten_time
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.settings import ActorCriticSettings


class Reinforce:
    """The plain policy gradient, weighted by the reward still to come within the segment."""

    class Settings(ActorCriticSettings, AdamSettings):
        gamma: Share

    @staticmethod
    def make_policy(settings: Settings, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, settings)

    def __init__(self, settings: Settings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.optimizer = context.make_optimizer(policy.parameters(), settings)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor]:
        no_value, goes_on = torch.zeros_like(segment.reward), ~segment.ended
        to_come = advantages(segment.reward, no_value, no_value, self.settings.gamma * goes_on, goes_on).flatten()
        log_probability = self.policy.assess(
            flatten_time(segment.observation), flatten_time(segment.extras)
        ).log_probability
        loss = -(log_probability * (to_come - to_come.mean())).mean()
        self.optimizer.step(loss, self.settings.learning_rate(progress))
        self.policy.adapt(flatten_time(segment.observation))  # The observation normaliser learns only here.
        return {"loss/policy": loss.detach()}

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
