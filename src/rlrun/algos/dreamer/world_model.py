"""A recurrent state-space model (Hafner et al. 2019). Its features are a GRU's memory h and a stochastic latent s.

A latent's noise is an argument of `sample`, so that a whole sequence's is one draw.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.algos.dreamer.settings import WorldModelNet, WorldModelSettings
from rlrun.algos.dreamer.twohot import build_scalar, symlog
from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.encoders import ACTIVATIONS, LARGEST_FEATURE_MAP, build_encoder, plain_mlp, standardised
from rlrun.nets.inputs import VECTOR, Inputs, Shapes
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Tensors
from rlrun.nets.robust_normalizer import RobustNormalizer
from rlrun.nets.settings import NetSettings

LEAST_STD = 0.1
UNIFORM_SHARE = 0.01  # mixed into each categorical, which bounds the KL
INITIAL_RAW_STD = -2.0  # a deviation of 0.23
LARGEST_SCALED_REWARD = 10  # Rare rewards have a tiny root mean square.
INITIAL_CONTINUATION_LOGIT = 4.0  # Most steps don't end their episode.


class Gaussian(NamedTuple):
    """A diagonal Gaussian."""

    mean: Tensor
    std: Tensor

    @staticmethod
    def of(outputs: Tensor) -> "Gaussian":
        mean, raw_std = outputs.chunk(2, -1)
        return Gaussian(mean, functional.softplus(raw_std) + LEAST_STD)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, noise)

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())

    def kl_from(self, other: "Latent") -> Tensor:
        """KL(self || other), summed over the last axis."""
        assert isinstance(other, Gaussian)
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)


class Categoricals(NamedTuple):
    """Independent categoricals. A sample is their one-hot codes, flattened."""

    probabilities: Tensor  # [..., class, variable]: sums over a few classes are slow along the last axis

    @staticmethod
    def of(outputs: Tensor, classes: int) -> "Categoricals":
        probabilities = outputs.unflatten(-1, (classes, -1)).softmax(-2)
        return Categoricals((1 - UNIFORM_SHARE) * probabilities + UNIFORM_SHARE / classes)

    @property
    def mean(self) -> Tensor:
        """Finer than the mode, whose rounding makes a policy's actions jitter."""
        return self.probabilities.flatten(-2)

    def sample(self, noise: Tensor) -> Tensor:
        """By Gumbel noise; with zeros, the mode. The gradient passes straight through to the probabilities."""
        fixed = self.probabilities.detach()
        chosen = (fixed.log() + noise.view_as(fixed)).max(-2, keepdim=True).indices
        code = chosen == torch.arange(fixed.shape[-2], device=fixed.device)[:, None]
        return (code + (self.probabilities - fixed)).flatten(-2)

    def detach(self) -> "Categoricals":
        return Categoricals(self.probabilities.detach())

    def kl_from(self, other: "Latent") -> Tensor:
        """KL(self || other), summed over the variables."""
        assert isinstance(other, Categoricals)
        return (self.probabilities * (self.probabilities / other.probabilities).log()).sum((-2, -1))


Latent = Gaussian | Categoricals


class RSSM(nn.Module):
    """The recurrent state-space model: a GRU, a prior over the latent, and a posterior given the observation."""

    def __init__(self, action_width: int, embedding_width: int, net: WorldModelNet) -> None:
        super().__init__()
        self.classes, self.layer_norm = net.classes, net.layer_norm
        latent, outputs = net.latent * (net.classes or 1), net.latent * (net.classes or 2)
        self.widths, self.activation = [net.gru, latent], ACTIVATIONS[net.activation]()
        self.before_gru, self.gru = nn.Linear(latent + action_width, net.gru), nn.GRUCell(net.gru, net.gru)
        self.to_prior = plain_mlp([net.gru, net.gru, outputs], net.activation, net.layer_norm)
        # One layer in two halves, so that the observations' half runs outside the loop over time.
        self.from_embedding = nn.Linear(embedding_width, net.gru)
        self.from_memory = nn.Linear(net.gru, net.gru, bias=False)
        self.to_posterior = nn.Linear(net.gru, outputs)
        _initialise(self)
        if net.classes:
            # Each of the many codes would otherwise weigh as much as the action does.
            self.before_gru.weight.data[:, latent:] *= math.sqrt(net.latent / action_width)
        else:
            # A latent that starts out as mostly noise teaches the rest of the model to ignore it.
            for layer in (self.to_posterior, self.to_prior.linears[-1]):
                nn.init.constant_(layer.bias[net.latent :], INITIAL_RAW_STD)

    def prior(self, memory: Tensor) -> Latent:
        return self._distribution(self.to_prior(memory))

    def noise(self, steps: int, latent: Tensor) -> Tensor:
        """For sampling so many latents like this one: Gumbel noise for categoricals, and else Gaussian."""
        noise = latent.new_empty(steps, *latent.shape)
        return noise.uniform_(1e-30, 1).log_().neg_().log_().neg_() if self.classes else noise.normal_()

    def imagine(self, memory: Tensor, latent: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """One step without an observation."""
        memory = self._remember(memory, latent, action)
        return memory, self.prior(memory).sample(noise)

    def observe(
        self, features: Tensor, action: Tensor, embedding: Tensor, episode_start: Tensor, noisy: bool
    ) -> tuple[Tensor, Latent]:
        """The features and the posterior after each observation. `action` is the one that led to it.

        `features` [batch, ...] are from before the first; all else is [time, batch, ...].
        """
        memory, latent = features.split(self.widths, 1)
        continues = (~episode_start).unsqueeze(2).float()
        noise = self.noise(len(action), latent) if noisy else [None] * len(action)
        steps = zip(action * continues, self.from_embedding(embedding), continues, noise, strict=True)
        memories, latents, outputs = [], [], []
        for step_action, evidence, keep, step_noise in steps:
            memory = self._remember(memory * keep, latent * keep, step_action)
            outputs.append(self.to_posterior(self._activate(evidence + self.from_memory(memory))))
            posterior = self._distribution(outputs[-1])
            latent = posterior.mean if step_noise is None else posterior.sample(step_noise)
            memories.append(memory)
            latents.append(latent)
        return torch.cat([torch.stack(memories), torch.stack(latents)], 2), self._distribution(torch.stack(outputs))

    def _remember(self, memory: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        return self.gru(self._activate(self.before_gru(torch.cat([latent, action], 1))), memory)

    def _activate(self, values: Tensor) -> Tensor:
        return self.activation(standardised(values) if self.layer_norm else values)

    def _distribution(self, outputs: Tensor) -> Latent:
        return Categoricals.of(outputs, self.classes) if self.classes else Gaussian.of(outputs)


class WorldModel(nn.Module):
    """An action mask is part of the observation: it is read, and predicted for imagined states."""

    largest_reward: Tensor

    def __init__(self, spaces: Spaces, action_width: int, settings: WorldModelSettings) -> None:
        super().__init__()
        net = settings.net
        flags = sum(spaces.actions.sizes) if spaces.masked else 0
        self.inputs, self.symlog_inputs = Inputs.of(spaces, settings), settings.symlog_inputs
        self.encoder, embedding_width = build_encoder(settings.encoder, self.inputs, net)
        self.dynamics = RSSM(action_width, embedding_width + flags, net)
        self.features, self.scalar = sum(self.dynamics.widths), build_scalar(settings.bins, settings.bin_limit)
        self.decoder = Decoder(self.features, self.inputs.shapes, net)
        self.outcome_head = plain_mlp(
            [self.features, *net.hidden, self.scalar.width + 1], net.activation, net.layer_norm
        )
        self.mask_head = plain_mlp([self.features, *net.hidden, flags], net.activation) if flags else None
        normalizer = RobustNormalizer if settings.robust_statistics else Normalizer
        self.rewards = normalizer(()) if settings.normalize_rewards else None
        self.register_buffer("largest_reward", torch.zeros(()))
        _initialise(self.outcome_head)
        if settings.bins:
            nn.init.zeros_(self.outcome_head.linears[-1].weight[:-1])  # So the first predictions are 0.

    def read(self, observation: Tensors) -> Tensors:
        """What the encoder is given, and the decoder predicts."""
        inputs = self.inputs(observation)
        return inputs | {VECTOR: symlog(inputs[VECTOR])} if self.symlog_inputs and VECTOR in inputs else inputs

    def embed(self, observation: Tensors) -> tuple[Tensor, Tensors]:
        """The embedding, and the inputs that it was made of."""
        inputs = self.read(observation)
        embedding = self.encoder(inputs)
        return torch.cat([embedding, observation[MASK].float()], 1) if self.mask_head else embedding, inputs

    def outcome(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """On arriving at these features: `scalar`'s outputs for the reward, and the logit of the episode's going on.

        The reward is in `reward_unit`s.
        """
        outputs = self.outcome_head(features)
        return outputs[..., :-1], outputs[..., -1] + INITIAL_CONTINUATION_LOGIT

    def mask(self, features: Tensor) -> Tensor | None:
        return self.mask_head(features) > 0 if self.mask_head else None

    def adapt_to_endings(self, terminal_observation: Tensors) -> None:
        """Terminal observations are predicted too, and may show what no others do."""
        if len(next(iter(terminal_observation.values()))):
            self.inputs.update(terminal_observation)

    def adapt_to_rewards(self, reward: Tensor) -> None:
        if self.rewards:
            self.rewards.update(reward)
            # Only a reward that the statistics have forgotten, as after a change of units, can exceed this.
            possible = 2 * self.rewards.root_mean_square * self.rewards.count.sqrt()
            self.largest_reward.clamp_(max=possible).clamp_(min=reward.abs().max())

    @property
    def reward_unit(self) -> Tensor | float:
        """The root mean square. Centring would change whether an episode's end is worth avoiding."""
        if not self.rewards:
            return 1.0
        return self.rewards.root_mean_square.clamp(min=self.largest_reward / LARGEST_SCALED_REWARD)


def _initialise(module: nn.Module) -> None:
    """Glorot's way, as in the paper. Torch's own would let an action's effect fade on its way to the reward."""
    for parameter in module.parameters():
        (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)


class Decoder(nn.Module):
    """Predicts each input of the encoder from a world model's features."""

    def __init__(self, features: int, shapes: Shapes, net: NetSettings) -> None:
        super().__init__()
        self.names = list(shapes)
        self.branches = nn.ModuleList(
            plain_mlp([features, *net.hidden, *shape], net.activation, net.layer_norm)
            if name == VECTOR
            else ImageDecoder(features, shape, net)
            for name, shape in shapes.items()
        )

    def forward(self, features: Tensor) -> Tensors:
        return {name: branch(features) for name, branch in zip(self.names, self.branches, strict=True)}


class ImageDecoder(nn.Module):
    """The encoder's convolutions, transposed and in reverse. Sizes are rounded up, and the image is cropped."""

    def __init__(self, features: int, shape: tuple[int, ...], net: NetSettings) -> None:
        super().__init__()
        channels, height, width = self.shape = shape
        layers: list[nn.Module] = []
        remaining = list(net.convs)
        while remaining or height * width > LARGEST_FEATURE_MAP:
            filters, kernel, stride = remaining.pop(0) if remaining else (max(channels, 32), 4, 2)
            kernel = max(kernel, stride)
            widen = nn.ConvTranspose2d(filters, channels, kernel, stride, padding=(kernel - stride) // 2)
            layers = [ACTIVATIONS[net.conv_activation](), widen, *layers]
            channels, height, width = filters, math.ceil(height / stride), math.ceil(width / stride)
        self.first_map = (height, width, channels)
        self.first, self.layers = nn.Linear(features, math.prod(self.first_map)), nn.Sequential(*layers)
        for parameter in (layers[-1] if layers else self.first).parameters():
            nn.init.zeros_(parameter)  # It starts at the mean image, so the background has nothing to teach.

    def forward(self, features: Tensor) -> Tensor:
        maps = torch.movedim(self.first(features).view(-1, *self.first_map), 3, 1)  # channels last, the faster layout
        return self.layers(maps)[:, :, : self.shape[1], : self.shape[2]]
