"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.config.schema import (
    AlgoSettings,
    Count,
    NetSettings,
    NonNegative,
    Positive,
    Real,
    Share,
    Target,
    annealed,
)
from rlrun.envs.spaces import Spaces
from rlrun.experience.returns import advantages, running_returns
from rlrun.experience.segment import Segment, flatten_time, select
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Tensors


class PPOSettings(AlgoSettings):
    adjustable: ClassVar[frozenset[str]] = AlgoSettings.adjustable | {
        *("epochs", "batch_size", "gae_lambda", "clip", "anneal_clip_to", "value_clip", "value_target"),
        *("value_coef", "entropy_coef", "bounds_coef", "target_kl", "max_grad_norm", "normalize_advantages"),
    }

    epochs: Count
    batch_size: Count
    amsgrad: bool
    max_grad_norm: Positive | None
    gamma: Share
    gae_lambda: Share
    clip: Positive
    anneal_clip_to: Share
    value_clip: Positive | None
    value_target: Literal["lambda", "n_step"]
    value_coef: NonNegative
    entropy_coef: NonNegative
    bounds_coef: NonNegative
    target_kl: Positive | None
    normalize_advantages: bool
    normalize_observations: bool
    normalize_rewards: bool
    clip_rewards: bool
    init_log_std: Real
    net: NetSettings
    encoder: Target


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
        normalize = settings.normalize_observations
        return ActorCritic(spaces, settings.encoder, settings.net, normalize, settings.init_log_std)

    def __init__(self, settings: PPOSettings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.optimizer = context.make_optimizer(policy.parameters(), settings.max_grad_norm, settings.amsgrad)
        self.return_normalizer = Normalizer(()).to(policy.device)
        self.running_return = torch.zeros(context.num_envs, device=policy.device)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings = self.settings
        lr, clip = (
            settings.learning_rate(progress),
            annealed(settings.clip, settings.anneal_clip_to, progress),
        )
        observation = flatten_time(segment.observation)
        rollout = flatten_time(segment.extras | self.targets(segment))
        samples = segment.reward.numel()
        # Equal minibatches: a remainder of a few samples would make one wild step.
        minibatches = math.ceil(samples / settings.batch_size)

        history: list[Tensors] = []
        for _ in range(settings.epochs):
            for index in torch.randperm(samples, device=segment.reward.device).tensor_split(minibatches):
                loss, metrics = self.loss(select(observation, index), select(rollout, index), clip)
                history.append(metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)})
            if settings.target_kl and _means(history[-minibatches:])["loss/approx_kl"] > settings.target_kl:
                break

        # Only now, so that the update saw the observations as the acting policy did.
        self.policy.inputs.update(observation)
        unexplained = (rollout["target"] - rollout["value"]).var(correction=0)
        explained = 1 - unexplained / (rollout["target"].var(correction=0) + 1e-8)
        return {**_means(history), "loss/explained_variance": explained, "train/lr": lr}

    def loss(self, observation: Tensors, batch: Tensors, clip: float) -> tuple[Tensor, Tensors]:
        settings = self.settings
        log_probability, entropy, overshoot, value = self.policy.assess(observation, batch["sample"])
        log_ratio = log_probability - batch["log_probability"]
        ratio = log_ratio.exp()
        advantage = batch["advantage"]
        if settings.normalize_advantages and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)

        surrogate = policy_loss(ratio, advantage, clip)
        value_error = value_loss(value, batch["value"], batch["target"], settings.value_clip)
        mean_entropy = entropy.mean()
        loss = surrogate + settings.value_coef * value_error - settings.entropy_coef * mean_entropy
        loss = loss + settings.bounds_coef * overshoot.mean()

        change = ratio.detach() - 1
        return loss, {
            "loss/policy": surrogate.detach(),
            "loss/value": value_error.detach(),
            "loss/entropy": mean_entropy.detach(),
            "loss/approx_kl": (change - log_ratio.detach()).mean(),
            "loss/clip_fraction": (change.abs() > clip).float().mean(),
        }

    @torch.no_grad()
    def targets(self, segment: Segment) -> Tensors:
        """The advantage and the value target of each step, [time, env]."""
        settings, ended, value = self.settings, segment.ended, segment.extras["value"]
        next_value = torch.cat([value[1:], self.policy.value(segment.last_observation)[None]])
        if segment.truncated.any():
            cut_at = select(segment.final_observation, segment.truncated[ended])
            next_value[segment.truncated] = self.policy.value(cut_at)

        reward, discount = self._learning_reward(segment), settings.gamma * ~segment.terminated
        advantage = advantages(reward, value, next_value, discount, settings.gae_lambda * ~ended)
        if settings.value_target == "n_step":
            return {
                "advantage": advantage,
                "target": value + advantages(reward, value, next_value, discount, ~ended),
            }
        return {"advantage": advantage, "target": value + advantage}

    def _learning_reward(self, segment: Segment) -> Tensor:
        reward = segment.reward.clamp(-1, 1) if self.settings.clip_rewards else segment.reward
        if not self.settings.normalize_rewards:
            return reward
        sums, self.running_return = running_returns(reward, segment.ended, self.settings.gamma, self.running_return)
        self.return_normalizer.update(sums.flatten())
        return self.return_normalizer.scale(reward)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "return_normalizer": self.return_normalizer.state_dict(),
            "running_return": self.running_return,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.return_normalizer.load_state_dict(state["return_normalizer"])
        self.running_return = state["running_return"]


def _means(history: list[Tensors]) -> Tensors:
    return {name: torch.stack([metrics[name] for metrics in history]).mean() for name in history[0]}
