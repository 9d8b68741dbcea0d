"""Advantage actor-critic (Mnih et al. 2016)."""

from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.algos.on_policy import OnPolicyRule, OnPolicySettings
from rlrun.experience.segment import Segment, flatten_time, select
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import Tensors


class A2C(OnPolicyRule):
    """One gradient step on each rollout, with generalised advantage estimates."""

    Settings = OnPolicySettings

    def __init__(self, settings: OnPolicySettings, policy: ActorCritic, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.step = context.compiled_step(self.gradient_step)

    def policy_loss(self, log_probability: Tensor, advantage: Tensor) -> Tensor:
        """The policy gradient's loss. Both arguments are [batch]."""
        return -(log_probability * advantage).mean()

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        lr, sequences = self.settings.learning_rate(progress), self.rollouts.sequences(segment)
        observation = select(flatten_time(segment.observation), sequences.flatten())
        rollout = select(self.samples(segment), sequences.flatten())
        step = self.gradient_step if self.imitation else self.step  # A compiled one can't draw from the data.
        metrics = step(observation, rollout, len(sequences), lr)
        self.policy.adapt(observation)
        return {**metrics, **self.rollout_metrics(rollout), "train/lr": lr}

    def gradient_step(self, observation: Tensors, batch: Tensors, length: int, lr: float) -> Tensors:
        loss, metrics = self.loss(observation, batch, length)
        return metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)}

    def loss(self, observation: Tensors, batch: Tensors, length: int) -> tuple[Tensor, Tensors]:
        """The policy's loss, c (R - V)^2 / 2, and the regularisers."""
        output = self.policy.assess(observation, batch, length)
        policy_loss = self.policy_loss(output.log_probability, self.normalized_advantages(batch["advantage"]))
        value_error = (output.value - batch["target"]).square().mean()
        loss = policy_loss + self.settings.value_coef * value_error / 2
        loss, metrics = self.regularised(loss, output, observation, batch)
        return loss, metrics | {"loss/policy": policy_loss.detach(), "loss/value": value_error.detach()}
