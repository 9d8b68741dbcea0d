"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.contract import Context, means
from rlrun.algos.on_policy import OnPolicyRule, OnPolicySettings
from rlrun.config.schema import FEW_ENVS, Additions, Count, Positive, Share, annealed
from rlrun.envs.spaces import Spaces
from rlrun.experience.segment import Segment, flatten_time, select, shuffled_minibatches
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import Tensors

SHORTEST_ROLLOUT, SHORT_ROLLOUT = 16, 32  # steps per env, by default; the latter with an LSTM, which learns within them
USUAL_ROLLOUT = 4096  # steps of all envs; in a larger one, minibatches grow with it
RATE_STEP, RATE_RANGE = 1.5, (0.01, 10.0)  # factors on the learning rate, with `adaptive_kl`


class PPOSettings(OnPolicySettings):
    """See conf/algo/ppo.yaml."""

    adjustable: ClassVar[frozenset[str]] = OnPolicySettings.adjustable | {
        "epochs",
        "batch_size",
        "clip",
        "anneal_clip_to",
        "anneal_entropy_to",
        "value_clip",
        "target_kl",
        "adaptive_kl",
        "recompute_advantages",
    }

    epochs: Count
    batch_size: Count
    clip: Positive
    anneal_clip_to: Share
    anneal_entropy_to: Share = 1.0
    value_clip: Positive | None
    target_kl: Positive | None
    adaptive_kl: Positive | None = None
    recompute_advantages: bool = False

    def for_many_envs(self, num_envs: int, fixed: Collection[str]) -> dict[str, Any]:
        """A rollout grows only once it can't get shorter, and it keeps its number of minibatches."""
        shortest = SHORT_ROLLOUT if self.net.lstm or self.rollout_steps <= SHORT_ROLLOUT else SHORTEST_ROLLOUT
        wanted = max(self.rollout_steps * FEW_ENVS / num_envs, min(shortest, self.rollout_steps))
        length = math.ceil(wanted / (self.sequence_length or 1)) * (self.sequence_length or 1)
        length = self.rollout_steps if "algo.rollout_steps" in fixed else length
        return {"rollout_steps": length, "batch_size": self.batch_size * max(1, num_envs * length // USUAL_ROLLOUT)}

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.recompute_advantages:
            yield "new advantages before each epoch", "recompute_advantages=false"
        if self.adaptive_kl:
            yield "a learning rate that follows the KL", "adaptive_kl=null"


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """The mean squared error; with `clip`, the worse of that and the error of a value held near the old."""
    if clip is None:
        return functional.mse_loss(value, target)
    held = value.clamp(old_value - clip, old_value + clip)
    return torch.max((value - target).square(), (held - target).square()).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """mean(ratio - 1 - log ratio), which estimates KL(old || new) without bias."""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_fraction(log_ratio: Tensor, clip: float) -> Tensor:
    return (log_ratio.expm1().abs() > clip).float().mean()


class AdaptiveRate:
    """A factor on the learning rate, which keeps each minibatch's KL between half and twice a target."""

    def __init__(self) -> None:
        self.factor = 1.0

    def update(self, kl: float, target: float) -> None:
        if kl > 2 * target:
            self.factor = max(self.factor / RATE_STEP, RATE_RANGE[0])
        elif 1e-9 < kl < target / 2:  # An update's first minibatch says nothing: the policy has not moved yet.
            self.factor = min(self.factor * RATE_STEP, RATE_RANGE[1])

    def state_dict(self) -> dict[str, Any]:
        return {"factor": self.factor}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.factor = state["factor"]


class PPO(OnPolicyRule):
    """Several epochs of shuffled minibatches over each rollout, on the clipped surrogate objective."""

    Settings = PPOSettings
    settings: PPOSettings
    saved = *OnPolicyRule.saved, "adaptive_rate"

    def __init__(self, settings: PPOSettings, policy: ActorCritic, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.adaptive_rate = AdaptiveRate()
        self.step = context.compiled_step(self.gradient_step)

    def policy_loss(self, ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
        """The clipped surrogate. `ratio`, the new probability over the old, and `advantage` are [batch]."""
        return -torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings = self.settings
        clip = annealed(settings.clip, settings.anneal_clip_to, progress)
        observation = flatten_time(segment.observation)
        rollout = self.samples(segment)
        if settings.anneal_entropy_to < 1:
            share = annealed(1.0, settings.anneal_entropy_to, progress)
            rollout["entropy_share"] = torch.full_like(rollout["advantage"], share)
        sequences = self.rollouts.sequences(segment)
        length, count = sequences.shape
        # Equal minibatches: a remainder of a few samples would make one wild step.
        minibatches = min(math.ceil(length * count / settings.batch_size), count)

        rollout_metrics = self.rollout_metrics(rollout)
        step = self.gradient_step if self.imitation else self.step  # A compiled one can't draw from the data.
        history: list[Tensors] = []
        log_ratios: list[Tensor] = []
        for epoch in range(settings.epochs):
            if epoch and settings.recompute_advantages:
                rollout |= flatten_time(self.rollouts.recomputed_targets(segment))
            for chosen in shuffled_minibatches(sequences, minibatches) if minibatches > 1 else [sequences]:
                batch = select(observation, chosen.flatten()), select(rollout, chosen.flatten())
                lr = settings.learning_rate(progress) * (self.adaptive_rate.factor if settings.adaptive_kl else 1)
                log_ratio, metrics = step(*batch, length, clip, lr)
                if settings.adaptive_kl:
                    self.adaptive_rate.update(self._kl_of_all_ranks([log_ratio]), settings.adaptive_kl)
                history.append(metrics)
                log_ratios.append(log_ratio)
            if settings.target_kl and self._kl_of_all_ranks(log_ratios[-minibatches:]) > settings.target_kl:
                break

        self.policy.adapt(observation)
        log_ratio = torch.cat(log_ratios)
        return {
            **means(history),
            "loss/approx_kl": approximate_kl(log_ratio),
            "loss/clip_fraction": clip_fraction(log_ratio, clip),
            **rollout_metrics,
            "train/lr": lr,
        }

    def gradient_step(
        self, observation: Tensors, batch: Tensors, length: int, clip: float, lr: float
    ) -> tuple[Tensor, Tensors]:
        loss, log_ratio, metrics = self.loss(observation, batch, length, clip)
        return log_ratio, metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)}

    def loss(self, observation: Tensors, batch: Tensors, length: int, clip: float) -> tuple[Tensor, Tensor, Tensors]:
        """The loss, each sample's log(new probability / old), and metrics."""
        settings = self.settings
        output = self.policy.assess(observation, batch, length)
        log_ratio = output.log_probability - batch["log_probability"]
        surrogate = self.policy_loss(log_ratio.exp(), self.normalized_advantages(batch["advantage"]), clip)
        value_error = value_loss(output.value, batch["value"], batch["target"], settings.value_clip)
        loss = surrogate.add(value_error, alpha=settings.value_coef)
        loss, metrics = self.regularised(loss, output, observation, batch)
        metrics |= {"loss/policy": surrogate.detach(), "loss/value": value_error.detach()}
        return loss, log_ratio.detach(), metrics

    def _kl_of_all_ranks(self, log_ratios: list[Tensor]) -> float:
        return approximate_kl(self.optimizer.gather(torch.cat(log_ratios))).item()
