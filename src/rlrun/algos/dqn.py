"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling outputs, n-step returns and priorities."""

from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.contract import Context, means
from rlrun.algos.off_policy import OffPolicySettings, ReplayBuffer, TargetNetwork
from rlrun.algos.variants import UpdateRule, one_per_sample
from rlrun.config.schema import Additions, Positive, Share, Unused
from rlrun.envs.spaces import MASK, Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.policy import Tensors
from rlrun.nets.q_policy import QPolicy

MARGIN = 0.1  # of the mean size of Q, by which a demonstrated action is to lead


class DQNSettings(OffPolicySettings):
    """See conf/algo/dqn.yaml."""

    adjustable: ClassVar[frozenset[str]] = OffPolicySettings.adjustable | {
        "huber_delta",
        "double",
        "exploration_share",
        "epsilon_start",
        "epsilon_end",
        "temperature_start",
        "temperature_end",
    }

    double: bool
    dueling: bool
    huber_delta: Positive
    exploration: Literal["epsilon", "boltzmann"]
    exploration_share: Share
    epsilon_start: Share
    epsilon_end: Share
    temperature_start: Positive
    temperature_end: Positive

    def obstacle(self, spaces: Spaces) -> str | None:
        if spaces.actions.kind in ("Box", "Hybrid"):
            return "needs discrete actions"
        return super().obstacle(spaces)

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        yield from self.unused_without_vectors(spaces)
        other = "temperature" if self.exploration == "epsilon" else "epsilon"
        yield f"with algo.exploration={self.exploration}", [f"{other}_start", f"{other}_end"]
        if self.exploration == "boltzmann":
            yield "with algo.exploration=boltzmann", ["noise_repeat"]

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.double:
            yield "double Q-learning", "double=false"
        if self.dueling:
            yield "a dueling head", "dueling=false"
        if self.exploration == "boltzmann":
            yield "Boltzmann exploration", "exploration=epsilon"
        if self.exploration == "epsilon" and self.noise_repeat > 1:
            yield "held random actions", "noise_repeat=1"

    def exploration_level(self, progress: float) -> float:
        """Epsilon falls in a straight line, and the temperature geometrically."""
        done = progress / self.exploration_share if progress < self.exploration_share else 1.0
        if self.exploration == "epsilon":
            return (1 - done) * self.epsilon_start + done * self.epsilon_end
        return self.temperature_start ** (1 - done) * self.temperature_end**done


class DQN(UpdateRule):
    """Regresses Q(s, a) on a target network's bootstrap, over batches from the replay buffer."""

    Settings = DQNSettings
    saved = "buffer", "target", "optimizer"

    @staticmethod
    def make_policy(settings: DQNSettings, spaces: Spaces) -> QPolicy:
        return QPolicy(spaces, settings, settings.dueling, settings.exploration == "boltzmann", settings.noise_repeat)

    def __init__(self, settings: DQNSettings, policy: QPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        super().__init__(policy, context)
        self.buffer = ReplayBuffer(settings, policy.inputs, context)
        self.rows = self.buffer.rows
        self.target = TargetNetwork(policy.q)
        self.optimizer = context.make_optimizer([*policy.parameters(), *self.head.parameters()], settings)
        self.step = context.compiled_step(self.gradient_step)
        policy.exploration.fill_(settings.exploration_level(0))

    def next_value(self, q: Tensor, target_q: Tensor) -> Tensor:
        """V(s'), [batch], from the online and the target network's Q(s', .), each [batch, action].

        Without `algo.double`, both are the target network's. A masked action has a value of -1e9.
        """
        return target_q.gather(1, q.argmax(1, keepdim=True)).squeeze(1)

    def value_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Each sample's loss between Q(s, a) and its TD target. All three are [batch]."""
        return functional.huber_loss(q, target, reduction="none", delta=self.settings.huber_delta)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, policy, buffer = self.settings, self.policy, self.buffer
        lr, history = settings.learning_rate(progress), []
        for batch in buffer.batches_drawn_ahead(segment, progress):
            td_error, metrics = self.step(batch, lr)
            buffer.note_errors(batch, td_error)
            if buffer.is_due(settings.target_every):
                self.target.update(settings.tau)
            history.append(metrics)

        level = settings.exploration_level(progress)
        policy.exploration.fill_(level)
        exploration = "train/temperature" if policy.boltzmann else "train/epsilon"
        return {**means(history), **buffer.bonus.metrics, "train/lr": lr, exploration: level}

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Tensor, Tensors]:
        """Returns each sample's TD error, and metrics."""
        policy, target = self.policy, self.td_target(batch)
        features = policy.q.encoder(policy.inputs(batch.observation))
        scores = policy.q.scores(features)
        q = policy.value_of(scores, batch.sample)
        loss = (batch.weight * self.value_loss(q, target)).mean()
        metrics = {"loss/value": loss.detach(), "loss/mean_q": q.detach().mean()}
        if rows := self.buffer.data_rows:
            imitation = self.margin_loss(scores, batch, MARGIN * q.detach().abs().mean())[-rows:].mean()
            weight = self.buffer.imitation + self.settings.imitation_floor
            loss, metrics["loss/imitation"] = loss + weight * imitation, imitation.detach()
        if self.has_auxiliary_loss:
            loss, auxiliary = self.with_auxiliary_loss(loss, features, batch)
            metrics |= auxiliary
        return q.detach() - target, metrics | {"loss/grad_norm": self.optimizer.step(loss, lr)}

    def margin_loss(self, scores: Tensor, batch: Batch, margin: Tensor) -> Tensor:
        """By how much each sample's action falls short of leading all others by `margin` (Hester et al. 2018)."""
        q, chosen = self.policy.choices.arrange(scores, batch.observation.get(MASK)), batch.sample.unsqueeze(2)
        is_other = torch.arange(q.shape[2], device=q.device) != chosen
        return ((q + margin * is_other).amax(2, keepdim=True) - q.gather(2, chosen)).sum((1, 2))

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """r + discount * V(s'). Where an action has several choices, V is the sum of theirs."""
        policy, inputs = self.policy, self.policy.inputs(batch.next_observation)
        mask, (choices, actions) = batch.next_observation.get(MASK), policy.choices.grid
        target_q = policy.choices.arrange(self.target.network(inputs), mask).view(-1, actions)
        q = policy.choices.arrange(policy.q(inputs), mask).view(-1, actions) if self.settings.double else target_q
        value = one_per_sample(self.next_value(q, target_q), len(q))
        return batch.reward.addcmul(batch.discount, value if choices == 1 else value.view(-1, choices).sum(1))
