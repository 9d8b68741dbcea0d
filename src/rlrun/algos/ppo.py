"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.on_policy import OnPolicySettings, Rollouts, explained_variance, policy_weights, regularisers
from rlrun.config.schema import Count, Positive, Share, annealed
from rlrun.envs.spaces import Spaces
from rlrun.experience.segment import Segment, flatten_time, select
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import Tensors


class PPOSettings(OnPolicySettings):
    adjustable: ClassVar[frozenset[str]] = OnPolicySettings.adjustable | {
        *("epochs", "batch_size", "clip", "anneal_clip_to", "value_clip", "target_kl")
    }

    epochs: Count
    batch_size: Count
    clip: Positive
    anneal_clip_to: Share
    value_clip: Positive | None
    target_kl: Positive | None


def policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The clipped surrogate: -mean(min(ratio A, clip(ratio, 1 - clip, 1 + clip) A)). Both are [batch]."""
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """The mean squared error; with `clip`, the worse of that and the error of a value held near the old."""
    error = (value - target).square()
    if clip is not None:
        error = torch.max(error, (value.clamp(old_value - clip, old_value + clip) - target).square())
    return error.mean()


class PPO:
    Settings = PPOSettings

    @staticmethod
    def make_policy(settings: PPOSettings, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, settings)

    def __init__(self, settings: PPOSettings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.optimizer = context.make_optimizer(policy.parameters(), settings)
        self.rollouts = Rollouts(settings, policy, context)
        self.minibatch_loss = context.compiled(self.loss)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings = self.settings
        lr, clip = settings.learning_rate(progress), annealed(settings.clip, settings.anneal_clip_to, progress)
        observation = flatten_time(segment.observation)
        rollout = flatten_time(segment.extras | self.rollouts.targets(segment))
        sequences = self.rollouts.sequences(segment)
        length, count = sequences.shape
        # Equal minibatches: a remainder of a few samples would make one wild step.
        minibatches = min(math.ceil(length * count / settings.batch_size), count)

        history: list[Tensors] = []
        for _ in range(settings.epochs):
            for chosen in torch.randperm(count, device=sequences.device).tensor_split(minibatches):
                index = sequences[:, chosen].flatten()
                loss, metrics = self.minibatch_loss(select(observation, index), select(rollout, index), length, clip)
                history.append(metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)})
            if settings.target_kl and self._mean_kl(history[-minibatches:]) > settings.target_kl:
                break

        self.policy.adapt(observation)
        return {**means(history), "loss/explained_variance": explained_variance(rollout), "train/lr": lr}

    def loss(self, observation: Tensors, batch: Tensors, length: int, clip: float) -> tuple[Tensor, Tensors]:
        settings = self.settings
        seen = self.policy.assess(observation, batch, length)
        log_ratio = seen.log_probability - batch["log_probability"]
        ratio = log_ratio.exp()
        surrogate = policy_loss(ratio, policy_weights(batch["advantage"], settings, self.optimizer), clip)
        value_error = value_loss(seen.value, batch["value"], batch["target"], settings.value_clip)
        others, metrics = regularisers(seen, settings)

        change = ratio.detach() - 1
        return surrogate + settings.value_coef * value_error + others, metrics | {
            "loss/policy": surrogate.detach(),
            "loss/value": value_error.detach(),
            "loss/approx_kl": (change - log_ratio.detach()).mean(),
            "loss/clip_fraction": (change.abs() > clip).float().mean(),
        }

    def _mean_kl(self, epoch: list[Tensors]) -> float:
        return self.optimizer.gather(torch.stack([metrics["loss/approx_kl"] for metrics in epoch])).mean().item()

    def state_dict(self) -> dict[str, Any]:
        return states(self, "optimizer", "rollouts")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
