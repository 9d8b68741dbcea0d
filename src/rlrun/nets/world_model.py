"""A recurrent state-space model (Hafner et al. 2019). Its features are a GRU's memory h and a Gaussian latent s."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.decoders import Decoder
from rlrun.nets.encoders import ACTIVATIONS, build_encoder, plain_mlp
from rlrun.nets.inputs import Inputs
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Tensors
from rlrun.nets.settings import WorldModelNet, WorldModelSettings

LEAST_STD = 0.1
FIRST_SPREAD = -2.0  # a deviation of 0.23
LARGEST_SCALED_REWARD = 10  # Rare rewards have a tiny root mean square.
FIRST_CONTINUATION_LOGIT = 4.0  # Most steps don't end their episode.


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the latent state."""

    mean: Tensor
    std: Tensor

    @staticmethod
    def of(outputs: Tensor) -> "Gaussian":
        mean, spread = outputs.chunk(2, -1)
        return Gaussian(mean, functional.softplus(spread) + LEAST_STD)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, noise)

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())

    def kl_from(self, other: "Gaussian") -> Tensor:
        """KL(self || other), summed over the last axis."""
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)


class RSSM(nn.Module):
    """The recurrent state-space model: a GRU, a prior over the latent, and a posterior given the observation."""

    def __init__(self, action_width: int, embedding_width: int, net: WorldModelNet) -> None:
        super().__init__()
        self.widths, self.activation = [net.gru, net.latent], ACTIVATIONS[net.activation]()
        self.before_gru, self.gru = nn.Linear(net.latent + action_width, net.gru), nn.GRUCell(net.gru, net.gru)
        self.to_prior = plain_mlp([net.gru, net.gru, 2 * net.latent], net.activation)
        # One layer in two halves, so that the observations' half runs outside the loop over time.
        self.from_embedding = nn.Linear(embedding_width, net.gru)
        self.from_memory = nn.Linear(net.gru, net.gru, bias=False)
        self.to_posterior = nn.Linear(net.gru, 2 * net.latent)
        _initialise(self)
        # A latent that starts out as mostly noise teaches the rest of the model to ignore it.
        for name, parameter in self.named_parameters():
            if name in ("to_posterior.bias", "to_prior.2.bias"):
                nn.init.constant_(parameter[net.latent :], FIRST_SPREAD)

    def prior(self, memory: Tensor) -> Gaussian:
        return Gaussian.of(self.to_prior(memory))

    def imagine(self, memory: Tensor, latent: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """One step without an observation."""
        memory = self._remember(memory, latent, action)
        return memory, self.prior(memory).sample(noise)

    def observe(
        self, features: Tensor, action: Tensor, embedding: Tensor, episode_start: Tensor, noisy: bool
    ) -> tuple[Tensor, Gaussian]:
        """The features and the posterior after each observation. `action` is the one that led to it.

        `features` [batch, ...] are from before the first; all else is [time, batch, ...].
        """
        memory, latent = features.split(self.widths, 1)
        continues = (~episode_start).unsqueeze(2).float()
        noise = features.new_zeros(len(action), *latent.shape)
        steps = zip(
            action * continues,
            self.from_embedding(embedding),
            continues,
            noise.normal_() if noisy else noise,
            strict=True,
        )
        memories, latents, outputs = [], [], []
        for step_action, evidence, keep, step_noise in steps:
            memory = self._remember(memory * keep, latent * keep, step_action)
            outputs.append(self.to_posterior(self.activation(evidence + self.from_memory(memory))))
            latent = Gaussian.of(outputs[-1]).sample(step_noise)
            memories.append(memory)
            latents.append(latent)
        return torch.cat([torch.stack(memories), torch.stack(latents)], 2), Gaussian.of(torch.stack(outputs))

    def _remember(self, memory: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        return self.gru(self.activation(self.before_gru(torch.cat([latent, action], 1))), memory)


class WorldModel(nn.Module):
    """An action mask is part of the observation: it is read, and predicted for imagined states."""

    largest_reward: Tensor

    def __init__(self, spaces: Spaces, action_width: int, settings: WorldModelSettings) -> None:
        super().__init__()
        net = settings.net
        self.features, flags = net.gru + net.latent, sum(spaces.actions.sizes) if spaces.masked else 0
        self.inputs = Inputs.of(spaces, settings)
        self.encoder, embedding_width = build_encoder(settings.encoder, self.inputs, net)
        self.dynamics = RSSM(action_width, embedding_width + flags, net)
        self.decoder = Decoder(self.features, self.inputs.shapes, net)
        self.outcome_head = plain_mlp([self.features, *net.hidden, 2], net.activation)
        self.mask_head = plain_mlp([self.features, *net.hidden, flags], net.activation) if flags else None
        self.rewards = Normalizer(()) if settings.normalize_rewards else None
        self.register_buffer("largest_reward", torch.zeros(()))
        _initialise(self.outcome_head)

    def embed(self, observation: Tensors) -> tuple[Tensor, Tensors]:
        """The embedding, and the inputs that it was made of, which are what the decoder predicts."""
        inputs = self.inputs(observation)
        embedding = self.encoder(inputs)
        return torch.cat([embedding, observation[MASK].float()], 1) if self.mask_head else embedding, inputs

    def outcome(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """On arriving at these features: the reward in `reward_unit`s, and the logit of the episode's going on."""
        reward, logit = self.outcome_head(features).unbind(-1)
        return reward, logit + FIRST_CONTINUATION_LOGIT

    def mask(self, features: Tensor) -> Tensor | None:
        return self.mask_head(features) > 0 if self.mask_head else None

    def adapt(self, reward: Tensor, terminal_observation: Tensors) -> None:
        """Terminal observations are predicted too, and may show what no others do."""
        if len(next(iter(terminal_observation.values()))):
            self.inputs.update(terminal_observation)
        if self.rewards:
            self.rewards.update(reward)
            self.largest_reward.clamp_(min=reward.abs().max())

    @property
    def reward_unit(self) -> Tensor | float:
        """The root mean square. Centring would change whether an episode's end is worth avoiding."""
        if not self.rewards:
            return 1.0
        size = (self.rewards.mean.square() + self.rewards.variance + 1e-8).sqrt()
        return size.clamp(min=self.largest_reward / LARGEST_SCALED_REWARD)


def _initialise(module: nn.Module) -> None:
    """Glorot's way, as in the paper. Torch's own would let an action's effect fade on its way to the reward."""
    for parameter in module.parameters():
        (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
