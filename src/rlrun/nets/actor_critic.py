"""A stochastic policy with a value function."""

from typing import NamedTuple

from torch import Tensor, nn

from rlrun.config.schema import NetSettings, Target
from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.encoders import build_encoder, initialised
from rlrun.nets.heads import build_head
from rlrun.nets.inputs import Inputs
from rlrun.nets.policy import Decision, Policy, State, Tensors


class Assessment(NamedTuple):
    """How the present policy sees earlier samples. Each is [batch]."""

    log_probability: Tensor
    entropy: Tensor
    overshoot: Tensor
    value: Tensor


class ActorCritic(Policy):
    def __init__(
        self, spaces: Spaces, encoder: Target, net: NetSettings, normalize: bool, init_log_std: float = 0.0
    ) -> None:
        super().__init__()
        shared = spaces.has_images if net.shared is None else net.shared
        self.inputs = Inputs(spaces, normalize)
        self.encoder, features = build_encoder(encoder, self.inputs.shapes, net)
        self.value_encoder = None if shared else build_encoder(encoder, self.inputs.shapes, net)[0]
        self.head = build_head(features, spaces.actions, init_log_std)
        self.value_head = initialised(nn.Linear(features, 1), gain=1.0)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        parameters, value = self._run(observation)
        sample = self.head.sample(parameters, explore)
        extras = {
            "sample": sample,
            "log_probability": self.head.log_probability(parameters, sample),
            "value": value,
        }
        return Decision(self.head.action(sample), extras, state)

    def assess(self, observation: Tensors, sample: Tensor) -> Assessment:
        parameters, value = self._run(observation)
        head = self.head
        return Assessment(
            head.log_probability(parameters, sample), head.entropy(parameters), head.overshoot(parameters), value
        )

    def value(self, observation: Tensors) -> Tensor:
        return self._run(observation)[1]

    def _run(self, observation: Tensors) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(observation)
        features = self.encoder(inputs)
        value_features = features if self.value_encoder is None else self.value_encoder(inputs)
        return self.head(features, observation.get(MASK)), self.value_head(value_features).squeeze(1)
