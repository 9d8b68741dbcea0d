"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.off_policy import StepFeed
from rlrun.algos.twin_critics import ContinuousSettings, CriticLearner
from rlrun.config.schema import Positive, Real
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.continuous import ContinuousPolicy, squashed_sample
from rlrun.nets.policy import Tensors


class SACSettings(ContinuousSettings):
    """See conf/algo/sac.yaml."""

    adjustable: ClassVar[frozenset[str]] = ContinuousSettings.adjustable | {"target_entropy"}

    temperature_start: Positive
    target_entropy: Real


class SAC:
    """A tanh-Gaussian actor that maximises the twin critics' value plus its own entropy."""

    Settings = SACSettings

    @staticmethod
    def make_policy(settings: SACSettings, spaces: Spaces) -> ContinuousPolicy:
        return ContinuousPolicy(spaces, settings, noise=None, noise_repeat=settings.noise_repeat)

    def __init__(self, settings: SACSettings, policy: ContinuousPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.feed = StepFeed(settings, policy.inputs, context)
        self.rows = self.feed.replay.rows
        self.critics = CriticLearner(settings, policy, self.feed, context, self.next_value)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature_start), device=policy.device))
        # The two losses share no weight, so one step of Adam serves both.
        self.optimizer = context.make_optimizer([*policy.actor.parameters(), self.log_temperature], settings)
        self.improve_actor = context.compiled_step(self.actor_step)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, policy = self.settings, self.policy
        lr, history = settings.learning_rate(progress), []
        for batch in self.feed.batches(segment, progress):
            features, metrics = self.critics.step(batch, lr)
            if self.feed.is_due(settings.actor_every):
                metrics |= self.improve_actor(features, lr)
            history.append(metrics)
        policy.advance_warm_up(bool(history), self.feed.is_searching(progress))
        return {**means(history), "train/lr": lr}

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp()

    def actor_step(self, features: Tensor, lr: float) -> Tensors:
        """One gradient step of the actor and the temperature."""
        temperature = self.temperature
        loss, entropy = self.actor_loss(features, temperature)
        surplus = entropy - self.settings.target_entropy * self.policy.bounds.width
        self.optimizer.step(loss + self.log_temperature * surplus, lr)
        return {"loss/policy": loss.detach(), "loss/entropy": entropy, "train/temperature": temperature}

    def actor_loss(self, features: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """temperature * log pi(a | s) - min Q(s, a) at a fresh action, and the entropy."""
        action, log_density = squashed_sample(self.policy.actor(features))
        loss = (temperature * log_density - self.policy.critics.q(features, action).amin(0)).mean()
        return loss, -log_density.detach().mean()

    @torch.no_grad()
    def next_value(self, batch: Batch) -> Tensor:
        """The lower of the target critics' values at a fresh action, plus the entropy bonus."""
        critics = self.critics.target.network
        features = critics.encoder(self.policy.inputs(batch.next_observation))
        action, log_density = squashed_sample(self.policy.actor(features))
        return critics.q(features, action).amin(0) - self.temperature * log_density

    def state_dict(self) -> dict[str, Any]:
        return states(self, "feed", "critics", "optimizer") | {"log_temperature": self.log_temperature}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self.log_temperature.data.copy_(state.pop("log_temperature"))
        load_states(self, state)
