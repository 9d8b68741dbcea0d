"""Each update trains the world model on replayed sequences, then behaviour from the states that it found in them."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.contract import Context, Pictures, load_states, means, states
from rlrun.algos.dreamer.behaviour import BehaviourLearner
from rlrun.algos.dreamer.diagnostics import imagined_and_real_return, open_loop_pictures
from rlrun.algos.dreamer.policy import DreamerPolicy
from rlrun.algos.dreamer.settings import DreamerSettings, PoolSettings
from rlrun.algos.off_policy import ReplayBuffer
from rlrun.envs.spaces import MASK, Spaces
from rlrun.experience.segment import Segment, select
from rlrun.experience.sequences import Sequences, SequenceSampler
from rlrun.nets.inputs import VECTOR
from rlrun.nets.policy import Tensors


class Dreamer:
    """Alternates a gradient step of the world model with one of the actor and the value."""

    Settings: ClassVar[type[DreamerSettings]] = DreamerSettings

    @staticmethod
    def make_policy(settings: DreamerSettings, spaces: Spaces) -> DreamerPolicy:
        return DreamerPolicy(spaces, settings)

    def __init__(self, settings: DreamerSettings, policy: DreamerPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.buffer = ReplayBuffer(settings, policy.model.inputs, context)
        self.rows, self.sequences = self.buffer.rows, SequenceSampler(self.buffer.replay)
        self.optimizer = context.make_optimizer(policy.model.parameters(), settings)
        self.behaviour = BehaviourLearner(settings, policy.model, policy.behaviour, context)
        self.learn_model = context.compiled_step(self.model_step)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, policy, reward = self.settings, self.policy, self.buffer.reward(segment)
        lr, history = settings.learning_rate(progress), []
        returns = imagined_and_real_return(policy, segment, reward, settings) if self.buffer.updates else {}
        policy.model.adapt_to_endings(select(segment.final_observation, segment.endings("terminated")[1]))
        due, limited = self.buffer.store(segment), self.buffer.reward_limit
        policy.model.adapt_to_rewards(limited(reward).flatten())
        for _ in self.buffer.counting(due):
            batch = self.sequences.sample(settings.batch_size, settings.sequence_length, policy.device)
            features, metrics = self.learn_model(batch._replace(reward=limited(batch.reward)), lr)
            chosen = torch.randperm(batch.reward.numel(), device=policy.device)[: settings.imagined_starts]
            history.append(metrics | self.learn_behaviour(features.flatten(0, 1)[chosen], progress))
        policy.is_warming_up &= not history
        return {**means(history), **returns, "train/lr": lr}

    def model_step(self, batch: Sequences, lr: float) -> tuple[Tensor, Tensors]:
        """Returns the features of the batch's states, and metrics."""
        loss, features, metrics = model_loss(self.policy, batch, self.settings)
        return features, metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)}

    def learn_behaviour(self, start: Tensor, progress: float) -> Tensors:
        return {f"loss/{name}": each for name, each in self.behaviour.step(start, progress).items()}

    def pictures(self) -> Pictures:
        return open_loop_pictures(self.policy, self.sequences) if len(self.rows) else {}

    def state_dict(self) -> dict[str, Any]:
        return states(self, "buffer", "optimizer", "behaviour")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)


class PoolDreamer(Dreamer):
    """Member k of a pool learns to act every k steps. The actor that merges their advice learns as Dreamer's does."""

    Settings = PoolSettings

    @staticmethod
    def make_policy(settings: DreamerSettings, spaces: Spaces) -> DreamerPolicy:
        return DreamerPolicy(spaces, settings, pool_holds=list(range(1, settings.members + 1)))

    def __init__(self, settings: PoolSettings, policy: DreamerPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        assert policy.behaviour.pool is not None
        self.pool = BehaviourLearner(settings, policy.model, policy.behaviour.pool, context)
        self.pool_updates = settings.pool.updates

    def learn_behaviour(self, start: Tensor, progress: float) -> Tensors:
        metrics = means([self.pool.step(start, progress) for _ in range(self.pool_updates)])
        return super().learn_behaviour(start, progress) | {f"loss/pool_{name}": each for name, each in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | states(self, "pool")


def model_loss(policy: DreamerPolicy, batch: Sequences, settings: DreamerSettings) -> tuple[Tensor, Tensor, Tensors]:
    """-log p(observation, reward, continuation | h, s) + max(free nats, KL(posterior || prior)), for each step.

    Observations are Gaussian with unit variance. Returns the loss, the detached features, and metrics.
    """
    model, steps = policy.model, batch.reward.numel()
    features, posterior, inputs = policy.observe(batch)
    prior = model.dynamics.prior(features[..., : settings.net.gru])
    # The same number twice: one moves the prior, and the other the posterior.
    kl, posterior_kl = posterior.detach().kl_from(prior), posterior.kl_from(prior.detach())

    predicted = model.decoder(features.flatten(0, 1))
    errors = []
    for name, target in inputs.items():
        weight = 1.0 if name == VECTOR else _pixel_weight(target, settings.image_weight)
        errors.append(0.5 * weight * functional.mse_loss(predicted[name], target, reduction="sum"))
    if model.mask_head:
        allowed = batch.observation[MASK].float()
        errors.append(functional.binary_cross_entropy_with_logits(model.mask_head(features), allowed, reduction="sum"))
    observation_loss = torch.stack(errors).sum() / steps

    reward, continuation = model.outcome(features)
    reward_loss = (model.scalar.loss(reward, batch.reward / model.reward_unit) * ~batch.is_first).mean()
    continuation_loss = functional.binary_cross_entropy_with_logits(continuation, (~batch.terminated).float())

    loss = (
        observation_loss
        + settings.reward_coef * reward_loss
        + settings.continuation_coef * continuation_loss
        + settings.prior_coef * beyond_free_nats(kl, settings)
        + settings.kl_coef * beyond_free_nats(posterior_kl, settings)
    )
    metrics = {
        "observation": observation_loss,
        "reward": reward_loss,
        "continuation": continuation_loss,
        "kl": kl.mean(),
    }
    return loss, features.detach(), {f"loss/{name}": each.detach() for name, each in metrics.items()}


def beyond_free_nats(kl: Tensor, settings: DreamerSettings) -> Tensor:
    """The mean of the states' KLs, with a floor under each of them or under that mean."""
    return (kl if settings.free_nats_per_state else kl.mean()).clamp(min=settings.free_nats).mean()


def _pixel_weight(images: Tensor, most: float | None) -> Tensor | float:
    """Thousands of pixels that move together would otherwise drown the reward and the KL."""
    return 1.0 if most is None else most / (images - images.mean(0)).square_().mean(0).sum().clamp(min=most)
