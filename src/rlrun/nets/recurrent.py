"""An LSTM whose state belongs to one episode."""

import torch
from torch import Tensor, nn

from rlrun.nets.policy import State, shapes_may_vary


class LSTMCore(nn.Module):
    """An LSTM whose state is zeroed at the start of each episode."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units)
        for name, parameter in self.lstm.named_parameters():
            (nn.init.orthogonal_ if "weight" in name else nn.init.zeros_)(parameter)

    def forward(self, inputs: Tensor, state: State, episode_start: Tensor) -> tuple[Tensor, State]:
        """`inputs` [time * batch, width] and `episode_start` [time, batch] follow `state`, each [batch, units].

        The next state is given only for a single step, which is how a policy acts.
        """
        hidden, cell = (each.masked_fill(episode_start[0, :, None], 0) for each in state)
        if episode_start.shape[0] == 1:
            hidden, cell = torch.lstm_cell(inputs, (hidden, cell), *self.lstm.parameters())
            return hidden, (hidden, cell)
        unroll = self._by_episodes if shapes_may_vary(inputs) else self._by_steps
        return unroll(inputs, hidden, cell, episode_start), ()

    def _by_steps(self, inputs: Tensor, hidden: Tensor, cell: Tensor, episode_start: Tensor) -> Tensor:
        outputs = []
        for step, continues in zip(inputs.split(len(hidden)), ~episode_start[..., None], strict=True):
            hidden, cell = torch.lstm_cell(step, (hidden * continues, cell * continues), *self.lstm.parameters())
            outputs.append(hidden)
        return torch.cat(outputs)

    def _by_episodes(self, inputs: Tensor, hidden: Tensor, cell: Tensor, episode_start: Tensor) -> Tensor:
        """Each episode's stretch becomes a padded sequence of its own, so that one call of the fused LSTM does all."""
        sequence, position = _split_at_episode_starts(episode_start)
        length, sequences = int(position.max()) + 1, int(sequence.max()) + 1
        padded_index = (position * sequences + sequence).flatten()
        padded = inputs.new_zeros(length * sequences, inputs.shape[1]).index_copy(0, padded_index, inputs)

        # Only the sequences that begin at time 0 have a stored state. The others begin an episode, from zeros.
        zeros = hidden.new_zeros(sequences, hidden.shape[1])
        first_state = [zeros.index_copy(0, sequence[0], stored)[None] for stored in (hidden, cell)]
        outputs, _ = self.lstm(padded.view(length, sequences, -1), first_state)
        return outputs.flatten(0, 1).index_select(0, padded_index)


def _split_at_episode_starts(episode_start: Tensor) -> tuple[Tensor, Tensor]:
    """For each step [time, batch]: the number of its sequence, counted column by column, and its position in it."""
    begins_sequence = episode_start.clone()
    begins_sequence[0] = True
    sequence = begins_sequence.T.flatten().cumsum(0).view(-1, len(episode_start)).T - 1
    time = torch.arange(len(episode_start), device=episode_start.device)[:, None]
    began_at = (time * begins_sequence).cummax(0).values
    return sequence, time - began_at
