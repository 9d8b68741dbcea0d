"""What TD3 and SAC share: their limits, the order of their updates, and the critics' regression."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.off_policy import OffPolicySettings, ReplayBuffer, TargetNetwork
from rlrun.algos.optimizer import Optimizer
from rlrun.algos.variants import UpdateRule
from rlrun.config.schema import Count
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.continuous import ContinuousPolicy, Critics, TwinCritics
from rlrun.nets.policy import Tensors


class ContinuousSettings(OffPolicySettings):
    """The settings that TD3 and SAC share."""

    adjustable: ClassVar[frozenset[str]] = OffPolicySettings.adjustable | {"actor_every"}

    actor_every: Count

    def obstacle(self, spaces: Spaces) -> str | None:
        if spaces.actions.kind != "Box":
            return "needs continuous actions"
        return super().obstacle(spaces) if spaces.actions.is_bounded else "needs actions with bounds"


class CriticTraining:
    """The twin critics' target networks, and the optimiser of the critics and of any auxiliary head."""

    def __init__(self, target: TargetNetwork[Critics], optimizer: Optimizer) -> None:
        self.target, self.optimizer = target, optimizer

    def state_dict(self) -> dict[str, Any]:
        return states(self, "target", "optimizer")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)


class TwinCriticRule(UpdateRule):
    """The base of TD3 and SAC. Each batch trains the critics, and every `actor_every` batches the actor."""

    def __init__(self, settings: ContinuousSettings, policy: ContinuousPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        super().__init__(policy, context)
        self.buffer = ReplayBuffer(settings, policy.inputs, context)
        self.rows = self.buffer.rows
        optimizer = context.make_optimizer([*policy.critics.parameters(), *self.head.parameters()], settings)
        self.critics = CriticTraining(TargetNetwork(policy.critics), optimizer)
        self.improve_critics = context.compiled_step(self.critic_step)
        self.improve_actor = context.compiled_step(self.actor_step)
        # One call for all, unless some batches skip a part: the critics' step would then be compiled twice.
        is_uniform = settings.actor_every == settings.target_every == 1
        self.step = context.compiled_step(self.gradient_step) if is_uniform else self.gradient_step

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, buffer = self.settings, self.buffer
        lr, history = settings.learning_rate(progress), []
        for batch in buffer.batches(segment, progress):
            td_error, metrics = self.step(
                batch, lr, buffer.is_due(settings.actor_every), buffer.is_due(settings.target_every)
            )
            buffer.note_errors(batch, td_error)
            history.append(metrics)
        self.policy.advance_warm_up(bool(history), buffer.is_searching(progress))
        return {**means(history), **buffer.bonus.metrics, "train/lr": lr}

    def gradient_step(self, batch: Batch, lr: float, trains_actor: bool, moves_targets: bool) -> tuple[Tensor, Tensors]:
        """Returns each sample's TD error, and metrics."""
        features, td_error, metrics = self.improve_critics(batch, lr)
        if trains_actor:
            metrics |= self.improve_actor(features, batch.sample, lr)
        if moves_targets:
            self.update_targets()
        return td_error, metrics

    def critic_step(self, batch: Batch, lr: float) -> tuple[Tensor, Tensor, Tensors]:
        """Regress both critics on r + discount * V(s'). Returns the encoder's features, the TD errors and metrics."""
        critics = self.policy.critics
        with torch.no_grad():
            target = batch.reward + batch.discount * self.bootstrap(batch)
        features = critics.features(self.policy.inputs, batch.observation)
        q = critics.q(features, batch.sample)
        td_error = q - target
        loss = (batch.weight * td_error.square()).mean()
        metrics = {"loss/value": loss.detach(), "loss/mean_q": q.detach().mean()}
        if self.has_auxiliary_loss:
            assert isinstance(critics.q, TwinCritics)
            loss, auxiliary = self.with_auxiliary_loss(loss, critics.q.last_hidden(features, batch.sample), batch)
            metrics |= auxiliary
        self.critics.optimizer.step(loss, lr)
        return features.detach(), td_error.detach()[0], metrics

    def with_imitation(
        self, loss: Tensor, q: Tensor, outputs: Tensor, replayed_action: Tensor
    ) -> tuple[Tensor, Tensors]:
        """Add the squared distance from the data set's actions, in units of |Q| as in TD3+BC. Returns metrics too."""
        metrics = {"loss/policy": loss.detach()}
        if not (rows := self.buffer.data_rows):
            return loss, metrics
        distance = (outputs[-rows:, : self.policy.bounds.width].tanh() - replayed_action[-rows:]).square().mean()
        weight = self.buffer.imitation * q.detach().abs().mean() + self.settings.imitation_floor
        return loss + weight * distance, metrics | {"loss/imitation": distance.detach()}

    def update_targets(self) -> None:
        self.critics.target.update(self.settings.tau)

    def bootstrap(self, batch: Batch) -> Tensor:
        """V(s'), by the target critics."""
        raise NotImplementedError

    def actor_step(self, features: Tensor, replayed_action: Tensor, lr: float) -> Tensors:
        raise NotImplementedError
