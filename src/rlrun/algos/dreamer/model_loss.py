"""Learning the world model from replayed sequences."""

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.dreamer.latents import Latent
from rlrun.algos.dreamer.policy import DreamerPolicy
from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.envs.spaces import MASK
from rlrun.experience.segment import flatten_time
from rlrun.experience.sequences import Sequences
from rlrun.nets.inputs import VECTOR
from rlrun.nets.policy import Tensors


def observe(policy: DreamerPolicy, batch: Sequences, noisy: bool = True) -> tuple[Tensor, Latent, Tensors]:
    """The features and the posterior [time, batch, ...], and the decoder's targets [time * batch, ...]."""
    (length, size), model = batch.reward.shape, policy.model
    embedding, inputs = model.embed(flatten_time(batch.observation))
    before, action = policy.initial_state(size)[0], policy.behaviour.head.code(batch.sample)
    features, posterior = model.dynamics.observe(
        before, action, embedding.view(length, size, -1), batch.is_first, noisy
    )
    return features, posterior, inputs


def model_loss(policy: DreamerPolicy, batch: Sequences, settings: DreamerSettings) -> tuple[Tensor, Tensor, Tensors]:
    """-log p(observation, reward, continuation | h, s) + max(free nats, KL(posterior || prior)), for each step.

    Observations are Gaussian with unit variance. Returns the loss, the detached features, and metrics.
    """
    model, steps = policy.model, batch.reward.numel()
    features, posterior, inputs = observe(policy, batch)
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
