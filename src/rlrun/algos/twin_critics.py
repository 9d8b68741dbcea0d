"""What TD3 and SAC share: their limits, and the critics' regression."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.off_policy import OffPolicySettings, StepFeed, TargetNetwork
from rlrun.config.schema import Count
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.nets.continuous import ContinuousPolicy
from rlrun.nets.policy import Tensors


class ContinuousSettings(OffPolicySettings):
    """The settings that TD3 and SAC share."""

    adjustable: ClassVar[frozenset[str]] = OffPolicySettings.adjustable | {"actor_every"}

    actor_every: Count

    def obstacle(self, spaces: Spaces) -> str | None:
        if spaces.actions.kind != "Box":
            return "needs continuous actions"
        return super().obstacle(spaces) if spaces.actions.is_bounded else "needs actions with bounds"


class CriticLearner:
    """Trains twin critics, and keeps their target networks."""

    def __init__(
        self,
        settings: ContinuousSettings,
        policy: ContinuousPolicy,
        feed: StepFeed,
        context: Context,
        next_value: Callable[[Batch], Tensor],
    ) -> None:
        self.settings, self.policy, self.feed, self.next_value = settings, policy, feed, next_value
        self.target = TargetNetwork(policy.critics)
        self.optimizer = context.make_optimizer(policy.critics.parameters(), settings)
        self.regress = context.compiled_step(self.gradient_step)

    def step(self, batch: Batch, lr: float) -> tuple[Tensor, Tensors]:
        """Regress both critics on r + discount * next_value. Returns the features for the actor, and metrics."""
        features, td_error, metrics = self.regress(batch, lr)
        self.feed.note_errors(batch, td_error)
        if self.feed.is_due(self.settings.target_every):
            self.target.update(self.settings.tau)
        return features, metrics

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Tensor, Tensor, Tensors]:
        loss, features, value, error = self.loss(batch, self.next_value(batch))
        self.optimizer.step(loss, lr)
        return features, error[0], {"loss/value": loss.detach(), "loss/mean_q": value.mean()}

    def loss(self, batch: Batch, next_value: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        critics = self.policy.critics
        features = critics.encoder(self.policy.inputs(batch.observation))
        value = critics.q(features, batch.sample)
        error = value - (batch.reward + batch.discount * next_value)
        return (batch.weight * error.square()).mean(), features.detach(), value.detach(), error.detach()

    def state_dict(self) -> dict[str, Any]:
        return states(self, "target", "optimizer")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
