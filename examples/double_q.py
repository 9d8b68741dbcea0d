"""An off-policy algorithm of your own: rlrun --config-dir examples algo=double_q env=CartPole-v1 steps=5e4"""

from typing import Any

import torch
from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.algos.off_policy import OffPolicySettings, ReplayBuffer, TargetNetwork
from rlrun.config.schema import Share
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.q_policy import QPolicy


class DoubleQ:
    """Q-learning in which the online network picks the next action and the target network values it."""

    class Settings(OffPolicySettings):
        epsilon: Share

        def obstacle(self, spaces: Spaces) -> str | None:
            return "needs discrete actions" if spaces.actions.kind != "Discrete" else super().obstacle(spaces)

    @staticmethod
    def make_policy(settings: Settings, spaces: Spaces) -> QPolicy:
        return QPolicy(spaces, settings, dueling=False, boltzmann=False)

    def __init__(self, settings: Settings, policy: QPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.buffer = ReplayBuffer(settings, policy.inputs, context)
        self.rows = self.buffer.rows  # so that checkpoints store the experience
        self.target = TargetNetwork(policy.q)
        self.optimizer = context.make_optimizer(policy.parameters(), settings)
        policy.exploration.fill_(settings.epsilon)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor]:
        policy, metrics = self.policy, {}
        for batch in self.buffer.batches(segment, progress):
            value = policy.value_of(policy.q(policy.inputs(batch.observation)), batch.sample)
            td_error = value - self.td_target(batch)
            loss = (batch.weight * td_error.square()).mean()
            self.optimizer.step(loss, self.settings.learning_rate(progress))
            self.buffer.note_errors(batch, td_error)
            if self.buffer.updates % self.settings.target_every == 0:
                self.target.update(self.settings.tau)
            metrics = {"loss/value": loss.detach()}
        return metrics

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        policy, no_starts = self.policy, torch.zeros_like(batch.reward, dtype=torch.bool)
        best = policy(batch.next_observation, (), no_starts, explore=False).extras["sample"]
        next_value = policy.value_of(self.target.network(policy.inputs(batch.next_observation)), best)
        return batch.reward + batch.discount * next_value

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("buffer", "target", "optimizer")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)
