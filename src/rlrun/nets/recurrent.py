"""An LSTM whose state belongs to one episode."""

import torch
from torch import Tensor, nn

from rlrun.nets.policy import State, shapes_may_vary


class Memory(nn.Module):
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
        for step, goes_on in zip(inputs.split(len(hidden)), ~episode_start[..., None], strict=True):
            hidden, cell = torch.lstm_cell(step, (hidden * goes_on, cell * goes_on), *self.lstm.parameters())
            outputs.append(hidden)
        return torch.cat(outputs)

    def _by_episodes(self, inputs: Tensor, hidden: Tensor, cell: Tensor, episode_start: Tensor) -> Tensor:
        """Each episode's stretch becomes a sequence of its own, so that one call of the fused LSTM does them all."""
        is_first = episode_start.clone()
        is_first[0] = True
        sequence = is_first.T.cumsum(1).T + (is_first.sum(0).cumsum(0) - is_first.sum(0)) - 1
        time = torch.arange(len(is_first), device=inputs.device)[:, None]
        position = time - (time * is_first).cummax(0).values
        longest, count = (torch.stack([position.max(), sequence.max()]) + 1).tolist()
        place = (position * count + sequence).flatten()

        padded = inputs.new_zeros(longest * count, inputs.shape[1]).index_copy(0, place, inputs)
        first = [each.new_zeros(count, each.shape[1]).index_copy(0, sequence[0], each)[None] for each in (hidden, cell)]
        outputs, _ = self.lstm(padded.view(longest, count, -1), first)
        return outputs.flatten(0, 1).index_select(0, place)
