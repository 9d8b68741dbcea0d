"""Dreamer's policy: a world model that tracks the episode, and an actor that reads its features.

The actor's head turns `width` outputs into a distribution's `dist_params`, and gradients pass through its draws. A
`code` is an action as the world model reads it, and a `sample` is one as the replay buffer stores it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.algos.dreamer.settings import WorldModelSettings
from rlrun.algos.dreamer.twohot import TwoHot
from rlrun.algos.dreamer.world_model import Latent, WorldModel
from rlrun.envs.spaces import MASK, Actions, Spaces
from rlrun.experience.segment import flatten_time
from rlrun.experience.sequences import Sequences
from rlrun.nets.actions import Bounds, Choices, draw
from rlrun.nets.encoders import StackedMLP
from rlrun.nets.heads import gaussian_log_density
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.nets.settings import NetSettings

LARGEST_MEAN = 5.0
LEAST_STD = 1e-4
STD_RANGE = (0.1, 1.0)
TINY = 1e-6  # under a logarithm


class SquashedHead(nn.Module):
    """tanh(N(mean, std)), in units in which the bounds are -1 and 1. The parameters are mean and std, side by side."""

    std_shift: Tensor

    def __init__(self, actions: Actions, init_std: float) -> None:
        super().__init__()
        self.bounds = Bounds(actions)
        self.code_width = self.bounds.width
        self.width = self.parameter_width = 2 * self.code_width
        inverse_softplus = init_std + math.log(-math.expm1(-init_std))
        self.register_buffer("std_shift", torch.tensor(inverse_softplus))  # The weights are learned for this one.

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        mean, raw_std = outputs.chunk(2, -1)
        std = functional.softplus(raw_std + self.std_shift) + LEAST_STD
        return torch.cat([LARGEST_MEAN * (mean / LARGEST_MEAN).tanh(), std], -1)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        mean, std = dist_params.chunk(2, -1)
        return torch.addcmul(mean, std, torch.randn_like(mean)).tanh()

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        """Estimated from the one draw, as tanh leaves no closed form."""
        std = dist_params[..., self.code_width :]
        return (std * (1 + TINY - code.square()) * math.sqrt(2 * math.pi * math.e)).log().sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params[:, : self.code_width].tanh()

    def explore(self, dist_params: Tensor, mask: Tensor | None, noise: float, uniformly: Tensor) -> Tensor:
        code = self.draw_code(dist_params)
        noisy = code.add_(torch.randn_like(code), alpha=noise).clamp_(-1, 1)
        return torch.where(uniformly, torch.empty_like(code).uniform_(-1, 1), noisy)

    def code(self, sample: Tensor) -> Tensor:
        return sample

    def action(self, sample: Tensor) -> Tensor:
        return self.bounds.action(sample)


class ClippedHead(SquashedHead):
    """N(tanh(mean), std) with the std in a fixed range, clipped to the bounds. Unlike tanh, that keeps a density."""

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        (mean, raw_std), (least, most) = outputs.chunk(2, -1), STD_RANGE
        return torch.cat([mean.tanh(), least + (most - least) * (raw_std + 2).sigmoid()], -1)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        """Not yet clipped."""
        mean, std = dist_params.chunk(2, -1)
        return torch.addcmul(mean, std, torch.randn_like(mean))

    def log_probability(self, dist_params: Tensor, code: Tensor) -> Tensor:
        mean, std = dist_params.chunk(2, -1)
        return gaussian_log_density((code - mean) / std, std.log()).sum(-1)

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return (dist_params[..., self.code_width :] * math.sqrt(2 * math.pi * math.e)).log().sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params[:, : self.code_width]


class OneHotHead(nn.Module):
    """Independent choices, coded one-hot. The parameters are their probabilities, side by side."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.choices = Choices(actions)
        self.width = self.choices.width
        self.code_width = self.parameter_width = math.prod(self.choices.grid)

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        mask = None if mask is None else mask.expand_as(outputs).flatten(0, -2)
        logits = self.choices.arrange(outputs.flatten(0, -2), mask)
        # A predicted mask may forbid every value of a choice. Padding must stay out even then.
        logits = logits.masked_fill(self.choices.is_padding.view(self.choices.grid), -math.inf)
        return logits.softmax(-1).view(*outputs.shape[:-1], self.code_width)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        """Straight-through: the value of a draw, with the gradient of its probabilities."""
        return self.code(self._draw(dist_params.detach())) + (dist_params - dist_params.detach())

    def log_probability(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return (code * (dist_params + TINY).log()).sum(-1)

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return -(dist_params * (dist_params + TINY).log()).sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params.view(-1, *self.choices.grid).argmax(-1)

    def explore(self, dist_params: Tensor, mask: Tensor | None, noise: float, uniformly: Tensor) -> Tensor:
        uniform = self(dist_params.new_zeros(len(dist_params), self.width), mask)
        return self._draw(dist_params.lerp(uniform, torch.where(uniformly, 1.0, min(noise, 1.0))))

    def code(self, sample: Tensor) -> Tensor:
        return (sample.unsqueeze(-1) == torch.arange(self.choices.grid[1], device=sample.device)).flatten(-2).float()

    def action(self, sample: Tensor) -> Tensor:
        return self.choices.action(sample)

    def _draw(self, probabilities: Tensor) -> Tensor:
        return draw(probabilities.unflatten(-1, self.choices.grid).log())


CodeHead = SquashedHead | OneHotHead


class Values(StackedMLP):
    """A value network for each member of a pool."""

    def forward(self, features: Tensor) -> Tensor:
        """[time, member, batch, feature] -> [time, member, batch, output]"""
        outputs = self.outputs(features.transpose(0, 1).flatten(1, 2))
        return outputs.unflatten(1, (len(features), -1)).transpose(0, 1)


class Behaviours(nn.Module):
    """Pairs of an actor and a value network. In imagination, member i holds each action for `holds[i]` steps.

    With a `pool`, the actor also reads the distribution that each of the pool's members would act by.
    """

    def __init__(
        self, model: WorldModel, head: CodeHead, net: NetSettings, holds: list[int], pool: "Behaviours | None" = None
    ) -> None:
        super().__init__()
        self.head, self.holds, self.pool = head, holds, pool
        features, advice = model.features, len(pool.holds) * head.parameter_width if pool else 0
        self.actor = StackedMLP(
            len(holds), [features + advice, *net.hidden, head.width], net.activation, net.layer_norm
        )
        self.critic = Values(len(holds), [features, *net.hidden, model.scalar.width], net.activation, net.layer_norm)
        if isinstance(model.scalar, TwoHot):  # So the first values are 0.
            nn.init.zeros_(self.critic.weights[-1])
            nn.init.zeros_(self.critic.biases[-1])

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """[member, batch, feature] -> the parameters of each member's distribution"""
        if self.pool:
            with torch.no_grad():
                advice = self.pool(features.expand(len(self.pool.holds), -1, -1), mask)
            features = torch.cat([features, *advice.unsqueeze(1)], 2)
        return self.head(self.actor.outputs(features), mask)


class DreamerPolicy(Policy):
    """Its state is the model's features, and the code of the last action."""

    is_warming_up: Tensor  # while true, it explores uniformly

    def __init__(self, spaces: Spaces, settings: WorldModelSettings, pool_holds: list[int] | None = None) -> None:
        super().__init__()
        actions, net, self.noise = spaces.actions, settings.net, settings.exploration_noise
        continuous_head = ClippedHead if settings.uses_reinforce(spaces) else SquashedHead
        head = continuous_head(actions, settings.init_std) if actions.kind == "Box" else OneHotHead(actions)
        self.model = WorldModel(spaces, head.code_width, settings)
        pool = Behaviours(self.model, head, net, pool_holds) if pool_holds else None
        self.behaviour = Behaviours(self.model, head, net, [1], pool)
        self.register_buffer("is_warming_up", torch.tensor(True))

    def initial_state(self, batch: int) -> State:
        widths = self.model.features, self.behaviour.head.code_width
        return tuple(torch.zeros(batch, width, device=self.device) for width in widths)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        (features, code), head, mask = state, self.behaviour.head, observation.get(MASK)
        embedding, _ = self.model.embed(observation)
        observed, _ = self.model.dynamics.observe(features, code[None], embedding[None], episode_start[None], explore)
        features, dist_params = observed[0], self.behaviour(observed, mask)[0]
        sample = head.explore(dist_params, mask, self.noise, self.is_warming_up) if explore else head.mode(dist_params)
        return Decision(head.action(sample), {"sample": sample, "features": features}, (features, head.code(sample)))

    def observe(self, batch: Sequences, noisy: bool = True) -> tuple[Tensor, Latent, Tensors]:
        """The features and the posterior [time, batch, ...], and the decoder's targets [time * batch, ...]."""
        length, size = batch.reward.shape
        embedding, inputs = self.model.embed(flatten_time(batch.observation))
        before, action = self.initial_state(size)[0], self.behaviour.head.code(batch.sample)
        embedding = embedding.view(length, size, -1)
        features, posterior = self.model.dynamics.observe(before, action, embedding, batch.is_first, noisy)
        return features, posterior, inputs
