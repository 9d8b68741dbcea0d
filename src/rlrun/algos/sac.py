"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlrun.algos.contract import Context
from rlrun.algos.twin_critics import ContinuousSettings, TwinCriticRule
from rlrun.algos.variants import one_per_sample
from rlrun.config.schema import Additions, Positive, Real
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.nets.continuous import ContinuousPolicy, squashed_sample
from rlrun.nets.policy import Tensors


class SACSettings(ContinuousSettings):
    """See conf/algo/sac.yaml."""

    adjustable: ClassVar[frozenset[str]] = ContinuousSettings.adjustable | {"target_entropy"}

    temperature_start: Positive
    target_entropy: Real

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.actor_every > 1:
            yield "delayed actor updates", "actor_every=1"


class SAC(TwinCriticRule):
    """A tanh-Gaussian actor that maximises the twin critics' value plus its own entropy."""

    Settings = SACSettings
    settings: SACSettings
    saved = "buffer", "critics", "optimizer"

    @staticmethod
    def make_policy(settings: SACSettings, spaces: Spaces) -> ContinuousPolicy:
        return ContinuousPolicy(spaces, settings, noise=None, noise_repeat=settings.noise_repeat)

    def __init__(self, settings: SACSettings, policy: ContinuousPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature_start), device=policy.device))
        # The two losses share no weight, so one step of Adam serves both.
        self.optimizer = context.make_optimizer([*policy.actor.parameters(), self.log_temperature], settings)

    def policy_loss(self, q: Tensor, log_probability: Tensor, temperature: Tensor) -> Tensor:
        """From both critics' values [critic, batch] of a fresh action, and its log-probability [batch]."""
        return (temperature * log_probability - q.amin(0)).mean()

    def next_value(self, target_q: Tensor, log_probability: Tensor, temperature: Tensor) -> Tensor:
        """V(s'), [batch], from the same for the target critics at the next observation."""
        return target_q.amin(0) - temperature * log_probability

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp()

    def actor_step(self, features: Tensor, replayed_action: Tensor, lr: float) -> Tensors:
        """One gradient step of the actor and the temperature."""
        temperature = self.temperature
        outputs = self.policy.actor(features)
        action, log_probability = squashed_sample(outputs)
        q = self.policy.critics.q(features, action)
        loss, metrics = self.with_imitation(
            self.policy_loss(q, log_probability, temperature), q, outputs, replayed_action
        )
        entropy = -log_probability.detach().mean()
        surplus = entropy - self.settings.target_entropy * self.policy.bounds.width
        self.optimizer.step(loss + self.log_temperature * surplus, lr)
        return metrics | {"loss/entropy": entropy, "train/temperature": temperature}

    def bootstrap(self, batch: Batch) -> Tensor:
        critics = self.critics.target.network
        features = critics.features(self.policy.inputs, batch.next_observation)
        action, log_probability = squashed_sample(self.policy.actor(features))
        value = self.next_value(critics.q(features, action), log_probability, self.temperature)
        return one_per_sample(value, len(action))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"log_temperature": self.log_temperature}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self.log_temperature.data.copy_(state.pop("log_temperature"))
        super().load_state_dict(state)
