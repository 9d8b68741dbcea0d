"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import ClassVar

import torch
from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.algos.off_policy import TargetNetwork
from rlrun.algos.twin_critics import ContinuousSettings, TwinCriticRule
from rlrun.algos.variants import one_per_sample
from rlrun.config.schema import Additions, NonNegative, Unused
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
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

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.bounds_coef:
            yield "a penalty on saturated actions", "bounds_coef=0"


class TD3(TwinCriticRule):
    """A deterministic actor with twin critics, target-action smoothing and delayed actor updates."""

    Settings: ClassVar[type[TD3Settings]] = TD3Settings
    settings: TD3Settings
    saved = "buffer", "critics", "target_actor", "optimizer"

    @staticmethod
    def make_policy(settings: TD3Settings, spaces: Spaces) -> ContinuousPolicy:
        return ContinuousPolicy(spaces, settings, settings.exploration_noise, noise_repeat=settings.noise_repeat)

    def __init__(self, settings: TD3Settings, policy: ContinuousPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.target_actor = TargetNetwork(policy.actor)
        self.optimizer = context.make_optimizer(policy.actor.parameters(), settings)

    def policy_loss(self, q: Tensor, action: Tensor, replayed_action: Tensor) -> Tensor:
        """`q` [batch] is the first critic's value of the actor's `action`. Actions are [batch, width], from -1 to 1."""
        return -q.mean()

    def next_value(self, target_q: Tensor) -> Tensor:
        """V(s'), [batch], from both target critics' Q(s', a'), [critic, batch]."""
        return target_q.amin(0)

    def actor_step(self, features: Tensor, replayed_action: Tensor, lr: float) -> Tensors:
        outputs = self.policy.actor(features)
        action = outputs.tanh()
        q = self.policy.critics.q(features, action, count=1).squeeze(0)
        loss, metrics = self.with_imitation(self.policy_loss(q, action, replayed_action), q, outputs, replayed_action)
        saturation = (outputs.abs() - SATURATION).relu().square().sum(1).mean()
        self.optimizer.step(loss + self.settings.bounds_coef * saturation, lr)
        return metrics

    def bootstrap(self, batch: Batch) -> Tensor:
        """At the target actor's action plus clipped noise."""
        critics, limit = self.critics.target.network, self.settings.target_noise_clip
        features = critics.features(self.policy.inputs, batch.next_observation)
        action = self.target_actor.network(features).tanh()
        noise = (self.settings.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        target_q = critics.q(features, (action + noise).clamp(-1, 1))
        return one_per_sample(self.next_value(target_q), len(action))

    def update_targets(self) -> None:
        super().update_targets()
        self.target_actor.update(self.settings.tau)


class ModularTD3Settings(TD3Settings):
    """See conf/algo/td3_smp.yaml."""

    body: list[Limb]
    modular: ModularSettings

    def obstacle(self, spaces: Spaces) -> str | None:
        is_one_vector = [(part.kind, len(part.shape)) for part in spaces.parts] == [("vector", 1)]
        own = None if is_one_vector else "needs an observation that is one flat Box, unstacked"
        return super().obstacle(spaces) or own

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
