"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.off_policy import StepFeed, TargetNetwork
from rlrun.algos.twin_critics import ContinuousSettings, CriticLearner
from rlrun.config.schema import NonNegative, Unused
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.continuous import ContinuousPolicy
from rlrun.nets.modular import arrange_body
from rlrun.nets.policy import Tensors
from rlrun.nets.settings import Limb, ModularSettings

SATURATION = 3.0  # Beyond this input, tanh is so flat that the critic could hardly draw the action back.


class TD3Settings(ContinuousSettings):
    """See conf/algo/td3.yaml."""

    adjustable: ClassVar[frozenset[str]] = ContinuousSettings.adjustable | {
        "exploration_noise",
        "target_noise",
        "target_noise_clip",
        "bounds_coef",
    }

    exploration_noise: NonNegative
    target_noise: NonNegative
    target_noise_clip: NonNegative
    bounds_coef: NonNegative


class TD3:
    """A deterministic actor with twin critics, target-action smoothing and delayed actor updates."""

    Settings: ClassVar[type[TD3Settings]] = TD3Settings

    @staticmethod
    def make_policy(settings: TD3Settings, spaces: Spaces) -> ContinuousPolicy:
        return ContinuousPolicy(spaces, settings, settings.exploration_noise, noise_repeat=settings.noise_repeat)

    def __init__(self, settings: TD3Settings, policy: ContinuousPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.feed = StepFeed(settings, policy.inputs, context)
        self.rows = self.feed.replay.rows
        self.critics = CriticLearner(settings, policy, self.feed, context, self.next_value)
        self.target_actor = TargetNetwork(policy.actor)
        self.optimizer = context.make_optimizer(policy.actor.parameters(), settings)
        self.improve_actor = context.compiled_step(self.actor_step)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, policy = self.settings, self.policy
        lr, history = settings.learning_rate(progress), []
        for batch in self.feed.batches(segment, progress):
            features, metrics = self.critics.step(batch, lr)
            if self.feed.is_due(settings.actor_every):
                metrics |= self.improve_actor(features, lr)
            if self.feed.is_due(settings.target_every):
                self.target_actor.update(settings.tau)
            history.append(metrics)
        policy.advance_warm_up(bool(history), self.feed.is_searching(progress))
        return {**means(history), "train/lr": lr}

    def actor_step(self, features: Tensor, lr: float) -> Tensors:
        loss, overshoot = self.actor_loss(features)
        self.optimizer.step(loss + self.settings.bounds_coef * overshoot, lr)
        return {"loss/policy": loss.detach()}

    def actor_loss(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """-Q1(s, actor(s)), and how deep the actor is in tanh's flat ends."""
        outputs = self.policy.actor(features)
        loss = -self.policy.critics.q(features, outputs.tanh(), count=1).mean()
        return loss, (outputs.abs() - SATURATION).relu().square().sum(1).mean()

    @torch.no_grad()
    def next_value(self, batch: Batch) -> Tensor:
        """The lower of the target critics' values, at the target actor's action plus clipped noise."""
        critics, limit = self.critics.target.network, self.settings.target_noise_clip
        features = critics.encoder(self.policy.inputs(batch.next_observation))
        action = self.target_actor.network(features).tanh()
        noise = (self.settings.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        return critics.q(features, (action + noise).clamp(-1, 1)).amin(0)

    def state_dict(self) -> dict[str, Any]:
        return states(self, "feed", "critics", "target_actor", "optimizer")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)


class ModularTD3Settings(TD3Settings):
    """See conf/algo/td3_smp.yaml."""

    body: list[Limb]
    modular: ModularSettings

    def obstacle(self, spaces: Spaces) -> str | None:
        is_one_vector = [(part.kind, len(part.shape)) for part in spaces.parts] == [("vector", 1)]
        return super().obstacle(spaces) or (
            None if is_one_vector else "needs an observation that is one flat Box, unstacked"
        )

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        if self.modular.critics == "modular":
            yield "with algo.modular.critics=modular", ["net.hidden", "net.activation"]


class ModularTD3(TD3):
    """The same update, for the shared modular policy."""

    Settings = ModularTD3Settings

    @staticmethod
    def make_policy(settings: TD3Settings, spaces: Spaces) -> ContinuousPolicy:
        assert isinstance(settings, ModularTD3Settings)
        body = arrange_body(settings.body, settings.modular, spaces)
        return ContinuousPolicy(
            spaces, settings, settings.exploration_noise, (body, settings.modular), settings.noise_repeat
        )
