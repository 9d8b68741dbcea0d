"""The usual network of an actor-critic: an encoder, an optional LSTM, optional branches, and two outputs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.encoders import Encoder, build_encoder, mlp
from rlrun.nets.heads import build_head
from rlrun.nets.inputs import Inputs
from rlrun.nets.noise import Branches, OutputLayer
from rlrun.nets.policy import State, Tensors, shapes_may_vary
from rlrun.nets.settings import ActorCriticSettings


class Output(NamedTuple):
    """What an actor-critic's network computes for a batch."""

    dist_params: Tensor
    value: Tensor
    kl: Tensor | None = None
    state: State = ()
    features: Tensor | None = None  # what the policy's output layer read


class Network(nn.Module):
    """The network of an actor-critic that observes vectors and images."""

    def __init__(self, spaces: Spaces, settings: ActorCriticSettings) -> None:
        super().__init__()
        net = settings.net
        shared = bool(spaces.for_actor.has_images or net.lstm or net.branches) if net.shared is None else net.shared
        self.inputs = Inputs.of(spaces, settings)
        self.encoder, features = build_encoder(settings.encoder, self.inputs, net)
        # With privileged parts, the value's hidden layers come after those have joined the rest.
        privileged, flat = self.inputs.privileged, net.model_copy(update={"hidden": []})
        self.value_encoder, value_features = None, 0
        if not shared:
            self.value_encoder, value_features = build_encoder(
                settings.encoder, self.inputs, flat if privileged else net
            )
        self.memory, self.branches = None, None
        self.state_widths: list[int] = []
        self.noise_width = 0
        if net.lstm:
            self.memory = LSTMCore(features, net.lstm)
            features = net.lstm + features if net.lstm_bypass else net.lstm
            self.state_widths += [net.lstm, net.lstm]
        self.has_bypass, self.has_prior = net.lstm_bypass, settings.noise == "hierarchical"
        if net.branches:
            self.branches = Branches(features, net.branches, settings.noise, settings.noise_log_precision, net.crelu)
            features, self.noise_width = self.branches.features, self.branches.noise_width
            if self.has_prior:
                self.state_widths.append(net.branches)
        self.head = build_head(spaces.actions, settings.init_log_std)
        self.policy_output = OutputLayer(features, self.head.width, gain=0.01, noisy=settings.noise == "weights")
        value_features = features if shared else value_features
        if privileged:
            self.privileged_encoder = Encoder(privileged.shapes, flat)
            widths = [value_features + self.privileged_encoder.features, *net.hidden]
            self.value_layers, value_features = mlp(widths, net.activation, net.layer_norm), widths[-1]
        self.value_output = OutputLayer(value_features, 1, gain=1.0, noisy=settings.noise == "weights")

    def forward(
        self, observation: Tensors, state: State, episode_start: Tensor, draw: Tensor | None, explore: bool
    ) -> Output:
        """`observation` and `draw` are [time * batch, ...] and follow `state`; `episode_start` is [time, batch]."""
        inputs = self.inputs(observation)
        features, kl = self.encoder(inputs), None
        next_state: State = ()
        if self.memory and self.has_bypass:
            # Convolutions' features grow as they learn, and would saturate the gates.
            standardised = functional.layer_norm(features, features.shape[1:])
            remembered, next_state = self.memory(standardised, state[:2], episode_start)
            features = torch.cat([features, remembered], 1)
        elif self.memory:
            features, next_state = self.memory(features, state[:2], episode_start)
        if self.branches:
            features, z, kl = self.branches(features, draw, state[-1] if self.has_prior else None, episode_start)
            if self.has_prior:
                next_state += (z,)
        dist_params = self.head(self.policy_output(features, explore), observation.get(MASK))
        return Output(dist_params, self._value(observation, inputs, features, explore), kl, next_state, features)

    def _value(self, observation: Tensors, inputs: Tensors, features: Tensor, explore: bool) -> Tensor:
        privileged = self.inputs.privileged
        if privileged and privileged.parts[0].name not in observation:  # A deployed policy only acts.
            return torch.full_like(features[:, 0], torch.nan)
        if self.value_encoder is not None:
            features = self.value_encoder(inputs)
        if privileged:
            features = self.value_layers(torch.cat([features, self.privileged_encoder(privileged(observation))], 1))
        return torch.squeeze(self.value_output(features, explore), 1)

    def adapt(self, observation: Tensors) -> None:
        self.inputs.update(observation)
        self.policy_output.redraw()
        self.value_output.redraw()


class LSTMCore(nn.Module):
    """An LSTM whose state is zeroed at the start of each episode."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units)
        for name, parameter in self.lstm.named_parameters():
            (nn.init.orthogonal_ if "weight" in name else nn.init.zeros_)(parameter)

    def forward(self, inputs: Tensor, state: State, episode_start: Tensor) -> tuple[Tensor, State]:
        """`inputs` [time * batch, width] and `episode_start` [time, batch] follow `state`, each [batch, units].

        The next state may be left out if an episode starts after the first of several steps.
        """
        hidden, cell = (each.masked_fill(episode_start[0, :, None], 0) for each in state)
        if episode_start.shape[0] == 1:
            hidden, cell = torch.lstm_cell(inputs, (hidden, cell), *self.lstm.parameters())
            return hidden, (hidden, cell)
        unroll = self._by_episodes if shapes_may_vary(inputs) else self._by_steps
        return unroll(inputs, hidden, cell, episode_start)

    def _by_steps(self, inputs: Tensor, hidden: Tensor, cell: Tensor, episode_start: Tensor) -> tuple[Tensor, State]:
        outputs = []
        for step, continues in zip(inputs.split(len(hidden)), ~episode_start[..., None], strict=True):
            hidden, cell = torch.lstm_cell(step, (hidden * continues, cell * continues), *self.lstm.parameters())
            outputs.append(hidden)
        return torch.cat(outputs), (hidden, cell)

    def _by_episodes(self, inputs: Tensor, hidden: Tensor, cell: Tensor, episode_start: Tensor) -> tuple[Tensor, State]:
        """Each episode's stretch becomes a padded sequence of its own, so that one call of the fused LSTM does all."""
        sequence, position = _split_at_episode_starts(episode_start)
        length, sequences = int(position.max()) + 1, int(sequence.max()) + 1
        padded_index = (position * sequences + sequence).flatten()
        padded = inputs.new_zeros(length * sequences, inputs.shape[1]).index_copy(0, padded_index, inputs)

        # Only the sequences that begin at time 0 have a stored state. The others begin an episode, from zeros.
        zeros = hidden.new_zeros(sequences, hidden.shape[1])
        first_state = [zeros.index_copy(0, sequence[0], stored)[None] for stored in (hidden, cell)]
        outputs, last_state = self.lstm(padded.view(length, sequences, -1), first_state)
        state = tuple(each[0] for each in last_state) if sequences == len(hidden) else ()
        return outputs.flatten(0, 1).index_select(0, padded_index), state


def _split_at_episode_starts(episode_start: Tensor) -> tuple[Tensor, Tensor]:
    """For each step [time, batch]: the number of its sequence, counted column by column, and its position in it."""
    begins_sequence = episode_start.clone()
    begins_sequence[0] = True
    sequence = begins_sequence.T.flatten().cumsum(0).view(-1, len(episode_start)).T - 1
    time = torch.arange(len(episode_start), device=episode_start.device)[:, None]
    began_at = (time * begins_sequence).cummax(0).values
    return sequence, time - began_at
