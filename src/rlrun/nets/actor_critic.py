"""A stochastic policy with a value function."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlrun.envs.spaces import Spaces
from rlrun.nets.graph import GraphNetwork
from rlrun.nets.heads import Head
from rlrun.nets.inputs import Inputs
from rlrun.nets.network import Network
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.nets.robust_normalizer import RobustNormalizer
from rlrun.nets.settings import ActorCriticSettings


class Assessment(NamedTuple):
    """How the present policy sees earlier samples. Each number is [sample]."""

    log_probability: Tensor
    value: Tensor
    kl: Tensor | None  # of stochastic activations from their prior
    head: Head
    dist_params: Tensor
    features: Tensor | None  # the policy's last hidden layer, [sample, width]

    @property
    def entropy(self) -> Tensor:
        return self.head.entropy(self.dist_params)

    @property
    def overshoot(self) -> Tensor | None:
        """Of continuous actions."""
        return self.head.overshoot(self.dist_params)


class ActorCritic(Policy):
    """The policy of PPO and A2C: `forward` acts, and `assess` re-evaluates what it did."""

    def __init__(self, spaces: Spaces, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.network = GraphNetwork(spaces.for_actor, settings) if settings.net.graph else Network(spaces, settings)
        # The value is in its units, so it goes wherever the weights go.
        self.return_normalizer = RobustNormalizer(()) if settings.robust_statistics else Normalizer(())
        self.state_names = [f"state_{index}" for index in range(len(self.network.state_widths))]
        if isinstance(self.network, Network):
            self.feature_width = self.network.policy_output.linear.in_features

    @property
    def inputs(self) -> Inputs:
        return self.network.inputs

    def initial_state(self, batch: int) -> State:
        return tuple(torch.zeros(batch, width, device=self.device) for width in self.network.state_widths)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        network, head = self.network, self.network.head
        if isinstance(network, GraphNetwork):
            network.check(observation)
        extras = {"episode_start": episode_start, **dict(zip(self.state_names, state, strict=True))}
        if explore and network.noise_width:
            extras["draw"] = torch.randn(len(episode_start), network.noise_width, device=episode_start.device)
        output = network(observation, state, episode_start[None], extras.get("draw"), explore)
        sample = head.sample(output.dist_params, explore)
        extras |= {
            "sample": sample,
            "log_probability": head.log_probability(output.dist_params, sample),
            "value": output.value,
        }
        return Decision(head.action(sample), extras, output.state)

    def assess(self, observation: Tensors, extras: Tensors, length: int = 1) -> Assessment:
        """Replay sequences of `length` steps, flattened from [time, sequence], with the state and noise that acted."""
        episode_start = extras["episode_start"].view(length, -1)
        state = tuple(each[: episode_start.shape[1]] for each in self.recorded_state(extras))
        dist_params, value, kl, _, features = self.network(observation, state, episode_start, extras.get("draw"), True)
        head = self.network.head
        return Assessment(head.log_probability(dist_params, extras["sample"]), value, kl, head, dist_params, features)

    def value(self, observation: Tensors, state: State = ()) -> Tensor:
        """Within an episode, and without noise."""
        any_part = next(iter(observation.values()))
        continues = torch.zeros(1, len(any_part), dtype=torch.bool, device=any_part.device)
        return self.network(observation, state, continues, None, False).value

    def recorded_state(self, extras: Tensors) -> State:
        """The state before each step."""
        return tuple(extras[name] for name in self.state_names)

    def adapt(self, observation: Tensors) -> None:
        """Update the normalisers and redraw the weights' noise: after an update, which must see those that acted."""
        self.network.adapt(observation)
