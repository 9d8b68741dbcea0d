"""What PPO and A2C share: settings, advantages and value targets, and the terms beside their main losses."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator
from torch import Tensor

from rlrun.algos.bc import Demonstrations
from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.variants import UpdateRule
from rlrun.config.schema import AdamSettings, Additions, Count, Natural, NonNegative, Share, Unused
from rlrun.envs.spaces import Spaces
from rlrun.experience.dataset import imitation_weight
from rlrun.experience.novelty import Measure, NoveltyBonus, can_measure
from rlrun.experience.replay import Batch
from rlrun.experience.returns import AdaptiveDiscount, advantages, running_returns
from rlrun.experience.reward_limit import RewardLimit
from rlrun.experience.segment import Segment, flatten_time, select
from rlrun.nets.actor_critic import ActorCritic, Assessment
from rlrun.nets.heads import CategoricalHead
from rlrun.nets.inputs import has_vectors
from rlrun.nets.policy import Tensors
from rlrun.nets.settings import ActorCriticSettings

REWARD_LIMIT = 1000  # usual sizes. A rollout is used once, so a policy gradient bears more than a replay buffer does.
NEXT = "next."  # before the name of each part of a next observation, in a rollout


def _check_number_or_auto(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    """One message, in place of one for each side of the union."""
    try:
        return check(value)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].partition("should be ")[2].partition(",")[0]
        raise ValueError(f"should be auto, or {wanted}") from None


class OnPolicySettings(ActorCriticSettings, AdamSettings):
    """See conf/algo/parts/on_policy.yaml."""

    adjustable: ClassVar[frozenset[str]] = ActorCriticSettings.adjustable | {
        "gae_lambda",
        "value_target",
        "value_coef",
        "entropy_coef",
        "discrete_entropy_coef",
        "continuous_entropy_coef",
        "bounds_coef",
        "kl_coef",
        "max_grad_norm",
        "normalize_advantages",
        "warmup_updates",
    }
    learns_from_data: ClassVar = "actions"

    sequence_length: Count | None
    gamma: Annotated[Share | Literal["auto"], WrapValidator(_check_number_or_auto)]
    min_gamma: Share = 0.99
    max_gamma: Share | None = None
    gae_lambda: Share
    value_target: Literal["lambda", "n_step"]
    value_coef: NonNegative
    entropy_coef: Annotated[NonNegative | Literal["auto"], WrapValidator(_check_number_or_auto)]
    discrete_entropy_coef: NonNegative | None = None
    continuous_entropy_coef: NonNegative = 0.0
    bounds_coef: NonNegative
    kl_coef: NonNegative
    warmup_updates: Natural
    normalize_advantages: bool
    normalize_rewards: bool
    clip_rewards: bool
    novelty_bonus: NonNegative = 0.0
    novelty_measure: Measure = "neighbours"
    cloning_updates: Natural = 0
    label_smoothing: Share = 0.0
    imitation_coef: NonNegative = 0.0
    imitation_updates: Count | None = None

    @model_validator(mode="after")
    def _check_sequences(self) -> Self:
        if self.rollout_steps % (self.sequence_length or 1):
            raise ValueError(
                f"algo.sequence_length={self.sequence_length} should divide algo.rollout_steps={self.rollout_steps}"
            )
        return self

    @property
    def gamma_range(self) -> tuple[float, float]:
        if self.gamma != "auto":
            return self.gamma, self.gamma
        return self.min_gamma, max(self.min_gamma, self.max_gamma or 0)

    def entropy_weight(self, is_discrete: bool) -> float:
        if self.entropy_coef != "auto":
            return self.entropy_coef
        if is_discrete and self.discrete_entropy_coef is not None:
            return self.discrete_entropy_coef
        return self.continuous_entropy_coef

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        if not can_measure(self.novelty_measure, spaces):
            yield "on graphs, nor on images without algo.novelty_measure=elements", ["novelty_bonus"]
        yield from self.unused_without_vectors(spaces)
        is_discrete = spaces.actions.kind not in ("Box", "Hybrid")
        if is_discrete:
            yield "on discrete actions", ["init_log_std", "bounds_coef"]
        if self.gamma != "auto":
            yield "without algo.gamma=auto", self._not_null("min_gamma", "max_gamma")
        if self.entropy_coef != "auto":
            yield "without algo.entropy_coef=auto", self._not_null("discrete_entropy_coef", "continuous_entropy_coef")
        elif not is_discrete:
            yield "on continuous actions", self._not_null("discrete_entropy_coef")
        elif self.discrete_entropy_coef is not None:
            yield "on discrete actions", ["continuous_entropy_coef"]
        if self.noise in ("none", "weights"):
            yield f"with algo.noise={self.noise}", ["noise_log_precision"]
        if self.noise != "hierarchical":
            yield "without algo.noise=hierarchical", ["kl_coef"]
            if not self.net.lstm:
                yield "without memory", ["sequence_length"]
        if self.net.graph:
            yield "in a graph network", ["net.shared"]
            if not self.net.graph.rounds:
                yield "without message rounds", ["net.graph.message_units"]

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.novelty_bonus and can_measure(self.novelty_measure, spaces):
            yield "a novelty bonus while rewards are sparse", "novelty_bonus=0"
        if self.gamma_range[0] < self.gamma_range[1]:
            yield "a discount that rises with the episodes' length", f"gamma={self.min_gamma}"
        if self.bounds_coef and spaces.actions.kind in ("Box", "Hybrid"):
            yield "a penalty on means outside the action bounds", "bounds_coef=0"
        if self.warmup_updates:
            yield "a warm-up of the value function", "warmup_updates=0"

    def _not_null(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def startup_note(self, spaces: Spaces, steps: int) -> str | None:
        if not self.net.graph or self.net.graph.node_actions is not None:
            return None
        guess = "Action i picks node i" if spaces.node_actions else "Actions come from the pooled graph"
        return f"{guess}, judging by the first graphs. algo.net.graph.node_actions overrules that."


class AdvantageEstimator:
    """Turns segments into samples to learn from. Through `gather`, all ranks have one discount and one bonus."""

    def __init__(
        self, settings: OnPolicySettings, policy: ActorCritic, context: Context, gather: Callable[[Tensor], Tensor]
    ) -> None:
        self.settings, self.policy, self.gather = settings, policy, gather
        self.running_return = torch.zeros(context.num_envs, device=policy.device)
        self.horizon = AdaptiveDiscount(*settings.gamma_range)
        is_limited = settings.robust_statistics and settings.normalize_rewards and not settings.clip_rewards
        inputs = policy.inputs if has_vectors(context.spaces) else None
        self.reward_limit = RewardLimit(REWARD_LIMIT if is_limited else None, inputs, gather)
        self.bonus = NoveltyBonus.of(settings.novelty_bonus, settings.novelty_measure, context.spaces)

    def sequences(self, segment: Segment) -> Tensor:
        return segment.sequences(self.settings.sequence_length or len(segment.reward))

    def targets(self, segment: Segment) -> Tensors:
        """The advantage and the value target of each step, [time, env]. Call it once for a segment."""
        host = segment.on_host
        outcomes = self.gather(torch.stack([host.reward.T, host.terminated.T, host.truncated.T], 2)).transpose(0, 1)
        reward, terminated, truncated = outcomes[..., 0], outcomes[..., 1].bool(), outcomes[..., 2].bool()
        self.horizon.update(terminated | truncated)
        self.reward_limit.update(reward, terminated, truncated, segment)
        self.reward = self._with_bonus(self._learning_reward(segment), segment)
        return self._targets(segment, segment.extras["value"])

    @torch.no_grad()
    def recomputed_targets(self, segment: Segment) -> Tensors:
        """Those of the last segment again, by the value function as it is now."""
        order = self.sequences(segment)
        observation, extras = (
            select(flatten_time(each), order.flatten()) for each in (segment.observation, segment.extras)
        )
        value = self.policy.assess(observation, extras, len(order)).value
        return self._targets(segment, value.index_copy(0, order.flatten(), value).view_as(segment.reward))

    @torch.no_grad()
    def _targets(self, segment: Segment, value: Tensor) -> Tensors:
        settings, ended = self.settings, segment.ended
        next_value = torch.cat([value[1:], self.policy.value(segment.last_observation, segment.last_state)[None]])
        if segment.on_host.truncated.any():
            truncated, finals = segment.endings("truncated")
            states = zip(self.policy.recorded_state(segment.extras), segment.last_state, strict=True)
            state = tuple(torch.cat([before[1:], last[None]]).flatten(0, 1)[truncated] for before, last in states)
            next_value.view(-1)[truncated] = self.policy.value(select(segment.final_observation, finals), state)

        reward, discount = self.reward, self.horizon.gamma * ~segment.terminated
        advantage = advantages(reward, value, next_value, discount, settings.gae_lambda * ~ended)
        is_n_step = settings.value_target == "n_step"
        target = value + (advantages(reward, value, next_value, discount, ~ended) if is_n_step else advantage)
        return {"advantage": advantage, "target": target}

    def _learning_reward(self, segment: Segment) -> Tensor:
        reward = segment.reward.clamp(-1, 1) if self.settings.clip_rewards else self.reward_limit(segment.reward)
        if not self.settings.normalize_rewards:
            return reward
        sums, self.running_return = running_returns(reward, segment.ended, self.horizon.gamma, self.running_return)
        self.policy.return_normalizer.update(sums.flatten())
        return self.policy.return_normalizer.scale(reward)

    def _with_bonus(self, reward: Tensor, segment: Segment) -> Tensor:
        self.bonus.update(segment, self.gather)
        if not self.bonus.weight:
            return reward
        novelty = self.bonus.novelty(self.policy.inputs(flatten_time(segment.next_observation())))
        return reward + self.bonus.weight * novelty.view_as(reward)

    def state_dict(self) -> dict[str, Any]:
        return {"running_return": self.running_return} | states(self, "horizon", "bonus", "reward_limit")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["running_return"].shape == self.running_return.shape:  # Otherwise there were other ranks.
            self.running_return = state["running_return"]
        load_states(self, {part: state[part] for part in ("horizon", "bonus", "reward_limit") if part in state})


class OnPolicyRule(UpdateRule):
    """The base of PPO and A2C."""

    saved: ClassVar[tuple[str, ...]] = "optimizer", "rollouts"

    @staticmethod
    def make_policy(settings: OnPolicySettings, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces, settings)

    def __init__(self, settings: OnPolicySettings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        super().__init__(policy, context)
        self.optimizer = context.make_optimizer([*policy.parameters(), *self.head.parameters()], settings)
        self.rollouts = AdvantageEstimator(settings, policy, context, self.optimizer.gather)
        self.demonstrations = context.data and Demonstrations(context.data, policy, context.num_envs)
        self.imitation = 0.0  # the present weight of their loss

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | (states(self, "demonstrations") if self.demonstrations else {})

    def samples(self, segment: Segment) -> Tensors:
        """All that the losses read of each step besides its observation, [time * env, ...]. Call it once an update."""
        if self.demonstrations:
            settings, done = self.settings, self.demonstrations.fade(segment, self.optimizer)
            self.imitation = imitation_weight(settings.imitation_coef, settings.imitation_updates, done)
        rollout = segment.extras | self.rollouts.targets(segment)
        if self.has_auxiliary_loss:
            rollout |= {NEXT + name: part for name, part in segment.next_observation().items()}
            rollout |= {"reward": self.rollouts.reward, "discount": self.rollouts.horizon.gamma * ~segment.terminated}
        return flatten_time(rollout)

    def normalized_advantages(self, advantage: Tensor) -> Tensor:
        """The advantages as the policy gradient uses them: zero during the value's warm-up."""
        settings, optimizer = self.settings, self.optimizer
        if settings.normalize_advantages and len(minibatch := optimizer.gather(advantage)) > 1:
            deviation, mean = torch.std_mean(minibatch)
            advantage = (advantage - mean) / (deviation + 1e-8)
        if settings.warmup_updates:
            advantage = advantage * (optimizer.steps_taken >= settings.warmup_updates)
        return advantage

    def regularised(
        self, loss: Tensor, output: Assessment, observation: Tensors, batch: Tensors
    ) -> tuple[Tensor, Tensors]:
        """Add the entropy bonus, the bounds penalty, the KL of stochastic activations, and any further losses."""
        settings = self.settings
        metrics: Tensors = {}
        if entropy_coef := settings.entropy_weight(isinstance(output.head, CategoricalHead)):
            entropy = output.entropy * batch["entropy_share"] if "entropy_share" in batch else output.entropy
            loss = loss.sub(entropy.mean(), alpha=entropy_coef)
        if settings.bounds_coef and (overshoot := output.overshoot) is not None:
            loss = loss.add(overshoot.mean(), alpha=settings.bounds_coef)
        if self.has_auxiliary_loss and output.features is not None:
            loss, metrics = self.with_auxiliary_loss(loss, output.features, _as_transitions(observation, batch))
        if output.kl is not None:
            loss = loss.add(output.kl.mean(), alpha=settings.kl_coef)
            metrics["loss/activation_kl"] = output.kl.detach().mean()
        if self.demonstrations and self.imitation:
            imitation = self.demonstrations.loss()
            loss, metrics["loss/imitation"] = loss.add(imitation, alpha=self.imitation), imitation.detach()
        return loss, metrics

    def rollout_metrics(self, rollout: Tensors) -> dict[str, Tensor | float]:
        """Of the policy that acted. Its entropy is estimated from its samples."""
        unexplained = (rollout["target"] - rollout["value"]).var(correction=0)
        return {
            "loss/entropy": -rollout["log_probability"].mean(),
            "loss/explained_variance": 1 - unexplained / (rollout["target"].var(correction=0) + 1e-8),
            "train/gamma": self.rollouts.horizon.gamma,
            **self.rollouts.bonus.metrics,
        }


def _as_transitions(observation: Tensors, batch: Tensors) -> Batch:
    """So that one auxiliary loss serves every update rule."""
    following, reward = {name: batch[NEXT + name] for name in observation}, batch["reward"]
    no_ids = np.zeros(0, np.int64)
    return Batch(observation, batch["sample"], reward, batch["discount"], following, torch.ones_like(reward), no_ids)
