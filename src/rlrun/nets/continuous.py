"""An actor with twin critics, for bounded continuous actions. Actions are in units in which the bounds are -1 and 1."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import Spaces
from rlrun.nets.actions import Bounds
from rlrun.nets.encoders import Encoder, StackedMLP, build_encoder, plain_mlp
from rlrun.nets.heads import gaussian_log_density
from rlrun.nets.inputs import Inputs
from rlrun.nets.modular import Body, ModularActor, ModularCritics
from rlrun.nets.noise import initial_noise, repeated
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.nets.settings import ModularSettings, NetSettings, PolicySettings

LOG_STD_RANGE = (-20, 2)


class TwinCritics(StackedMLP):
    """Two Q-networks, computed as one batch."""

    def __init__(self, inputs: int, net: NetSettings) -> None:
        super().__init__(2, [inputs, *net.hidden, 1], net.activation, net.layer_norm)

    def forward(self, features: Tensor, action: Tensor, count: int = 2) -> Tensor:
        """The values [critic, batch] of the first `count` critics."""
        return self.outputs(torch.cat([features, action], 1).expand(count, -1, -1)).squeeze(2)

    def last_hidden(self, features: Tensor, action: Tensor) -> Tensor:
        """Both critics' last hidden layers side by side, [batch, width]."""
        inputs = torch.cat([features, action], 1).expand(2, -1, -1)
        return self.outputs(inputs, of_last_hidden=True).transpose(0, 1).flatten(1)


class Critics(nn.Module):
    """The critics, and the encoders that their loss alone trains."""

    def __init__(self, encoder: nn.Module, q: nn.Module, privileged_encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.q, self.privileged_encoder = encoder, q, privileged_encoder

    def features(self, inputs: Inputs, observation: Tensors) -> Tensor:
        """What `q` reads: the actor's features, then those of any privileged parts."""
        features = self.encoder(inputs(observation))
        if inputs.privileged and self.privileged_encoder:
            return torch.cat([features, self.privileged_encoder(inputs.privileged(observation))], 1)
        return features


class FirstColumns(nn.Module):
    """Lets an actor be given its critics' features, and keeps the privileged ones from it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, features: Tensor) -> Tensor:
        return features[:, : self.width]


class ContinuousPolicy(Policy):
    """With `noise`, a tanh actor that explores by adding that much. Without, a tanh-Gaussian actor."""

    is_warming_up: Tensor  # while true, it explores uniformly
    holds_actions: Tensor  # while true, it may keep a uniform action for several steps

    def __init__(
        self,
        spaces: Spaces,
        settings: PolicySettings,
        noise: float | None,
        modular: tuple[Body, ModularSettings] | None = None,
        noise_repeat: int = 1,
    ) -> None:
        super().__init__()
        net, self.noise, self.noise_repeat = settings.net, noise, noise_repeat
        self.inputs, self.bounds = Inputs.of(spaces, settings), Bounds(spaces.actions)
        # The hidden layers are the actor's and each critic's own, so the encoder passes vectors as they are.
        flat = net.model_copy(update={"hidden": []})
        encoder, features = build_encoder(settings.encoder, self.inputs, flat)
        self.actor: nn.Module
        if modular:
            self.actor = ModularActor(*modular)
        else:
            self.actor = plain_mlp(
                [features, *net.hidden, self.bounds.width * (2 if noise is None else 1)], net.activation
            )
        privileged_encoder = None
        if self.inputs.privileged:
            self.actor = nn.Sequential(FirstColumns(features), self.actor)
            privileged_encoder = Encoder(self.inputs.privileged.shapes, flat)
            features += privileged_encoder.features
        if modular and modular[1].critics == "modular":
            self.critics, self.portable = Critics(encoder, ModularCritics(*modular)), ("actor.", "critics.q.")
        else:
            self.critics = Critics(encoder, TwinCritics(features + self.bounds.width, net), privileged_encoder)
            self.portable = ("actor.",) if modular else ()
            self.feature_width = 2 * (net.hidden[-1] if net.hidden else features + self.bounds.width)
        self.register_buffer("is_warming_up", torch.tensor(True))
        self.register_buffer("holds_actions", torch.tensor(False))
        self.register_load_state_dict_pre_hook(_complete_older_weights)

    def initial_noise(self, batch: int) -> State:
        return initial_noise(batch, self.bounds.width, self.noise_repeat, self.device)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        outputs = self.actor(self.critics.encoder(self.inputs(observation)))
        if not explore:
            sample = outputs[:, : self.bounds.width].tanh()
        else:
            if self.noise is None:
                sample = squashed_sample(outputs)[0]
            else:
                sample = outputs.tanh().add_(torch.randn_like(outputs), alpha=self.noise).clamp_(-1, 1)
            fresh = torch.empty_like(sample).uniform_(-1, 1)
            uniform, state = repeated(fresh, state, self.noise_repeat, episode_start | ~self.holds_actions)
            sample = torch.where(self.is_warming_up, uniform, sample)
        return Decision(self.bounds.action(sample), {"sample": sample}, state)

    def advance_warm_up(self, has_learned: bool, is_searching: bool) -> None:
        """A search for a first reward prolongs it. Held actions suit only that: they throw a body on its back."""
        if has_learned and not is_searching:
            self.is_warming_up.fill_(False)
        self.holds_actions.fill_(is_searching)


def _complete_older_weights(policy: nn.Module, weights: Tensors, prefix: str, *_: object) -> None:
    weights.setdefault(f"{prefix}holds_actions", torch.tensor(False))


def squashed_sample(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """From means and log deviations side by side: a reparameterised tanh(N(mean, std)), and its log density."""
    mean, log_std = outputs.chunk(2, 1)
    log_std, deviations = log_std.clamp(*LOG_STD_RANGE), torch.randn_like(mean)
    raw = mean + log_std.exp() * deviations
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # log(1 - tanh^2), finite when saturated
    return raw.tanh(), (gaussian_log_density(deviations, log_std) - log_slope).sum(1)
