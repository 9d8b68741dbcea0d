"""Advantage actor-critic (Mnih et al. 2016)."""

from typing import Any

from torch import Tensor

from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.on_policy import (
    AdvantageEstimator,
    OnPolicySettings,
    normalized_advantages,
    regularised,
    rollout_metrics,
)
from rlrun.envs.spaces import Spaces
from rlrun.experience.segment import Segment, flatten_time, select
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import Tensors


class A2C:
    """One gradient step on each rollout, with generalised advantage estimates."""

    Settings = OnPolicySettings

    @staticmethod
    def make_policy(settings: OnPolicySettings, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, settings)

    def __init__(self, settings: OnPolicySettings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.optimizer = context.make_optimizer(policy.parameters(), settings)
        self.rollouts = AdvantageEstimator(settings, policy, context)
        self.step = context.compiled_step(self.gradient_step)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        lr, sequences = self.settings.learning_rate(progress), self.rollouts.sequences(segment)
        observation = select(flatten_time(segment.observation), sequences.flatten())
        rollout = select(flatten_time(segment.extras | self.rollouts.targets(segment)), sequences.flatten())
        metrics = self.step(observation, rollout, len(sequences), lr)
        self.policy.adapt(observation)
        return {**metrics, **rollout_metrics(rollout), "train/lr": lr}

    def gradient_step(self, observation: Tensors, batch: Tensors, length: int, lr: float) -> Tensors:
        loss, metrics = self.loss(observation, batch, length)
        return metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)}

    def loss(self, observation: Tensors, batch: Tensors, length: int) -> tuple[Tensor, Tensors]:
        """The mean of -log pi * A + c (R - V)^2 / 2, and the regularisers."""
        seen = self.policy.assess(observation, batch, length)
        advantage = normalized_advantages(batch["advantage"], self.settings, self.optimizer)
        policy_loss = -(seen.log_probability * advantage).mean()
        value_error = (seen.value - batch["target"]).square().mean()
        loss, metrics = regularised(policy_loss + self.settings.value_coef * value_error / 2, seen, self.settings)
        return loss, metrics | {"loss/policy": policy_loss.detach(), "loss/value": value_error.detach()}

    def state_dict(self) -> dict[str, Any]:
        return states(self, "optimizer", "rollouts")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
