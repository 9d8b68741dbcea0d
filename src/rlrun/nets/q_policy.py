"""A policy that follows action values."""

import math

import torch
from torch import Tensor, nn

from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.actions import FORBIDDEN, Choices, draw, total_of
from rlrun.nets.encoders import build_encoder, initialised
from rlrun.nets.inputs import Inputs
from rlrun.nets.noise import initial_noise, repeated
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.nets.settings import PolicySettings


class QNetwork(nn.Module):
    """A score for each value of each choice. An action's value is the sum of the scores that it picks."""

    def __init__(self, inputs: Inputs, choices: Choices, settings: PolicySettings, dueling: bool) -> None:
        super().__init__()
        self.encoder, features = build_encoder(settings.encoder, inputs, settings.net)
        self.dueling = dueling
        self.output = initialised(nn.Linear(features, choices.width + 1 if dueling else choices.width), gain=0.1)

    def forward(self, inputs: Tensors) -> Tensor:
        return self.scores(self.encoder(inputs))

    def scores(self, features: Tensor) -> Tensor:
        scores = self.output(features)
        if not self.dueling:
            return scores
        value, advantages = scores[:, :1], scores[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class QPolicy(Policy):
    """Acts greedily on a Q-network, with epsilon-greedy or Boltzmann exploration."""

    exploration: Tensor  # epsilon, or the temperature

    def __init__(
        self, spaces: Spaces, settings: PolicySettings, dueling: bool, boltzmann: bool, noise_repeat: int = 1
    ) -> None:
        super().__init__()
        self.inputs, self.choices = Inputs.of(spaces, settings), Choices(spaces.actions)
        self.q = QNetwork(self.inputs, self.choices, settings, dueling)
        self.feature_width = self.q.output.in_features
        self.boltzmann, self.noise_repeat = boltzmann, 1 if boltzmann else noise_repeat
        self.register_buffer("exploration", torch.ones(()))

    def initial_noise(self, batch: int) -> State:
        return initial_noise(batch, 1 + math.prod(self.choices.grid), self.noise_repeat, self.device)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        scores = self.choices.arrange(self.q(self.inputs(observation)), observation.get(MASK))
        if not explore:
            chosen = scores.argmax(-1)
        elif self.boltzmann:
            chosen = draw(scores / self.exploration)
        else:
            fresh = torch.cat([torch.rand(len(scores), 1, device=scores.device), torch.rand_like(scores).flatten(1)], 1)
            # Long detours find a first reward, but would wreck the episodes of a good policy.
            uniform, state = repeated(fresh, state, self.noise_repeat * self.exploration, episode_start)
            is_random = uniform[:, :1, None] < self.exploration
            if MASK in observation or self.choices.is_ragged:
                is_random = is_random & (scores > FORBIDDEN)
            chosen = torch.where(is_random, uniform[:, 1:].view_as(scores), scores).argmax(-1)
        return Decision(self.choices.action(chosen), {"sample": chosen}, state)

    def value_of(self, scores: Tensor, chosen: Tensor) -> Tensor:
        return total_of(self.choices.arrange(scores, None), chosen)
