"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling outputs, n-step returns and priorities."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.off_policy import OffPolicySettings, StepFeed, TargetNetwork
from rlrun.config.schema import Positive, Share, Unused
from rlrun.envs.spaces import MASK, Spaces
from rlrun.experience.replay import Batch
from rlrun.experience.segment import Segment
from rlrun.nets.policy import Tensors
from rlrun.nets.q_policy import QPolicy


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

    def exploration_level(self, progress: float) -> float:
        """Epsilon falls in a straight line, and the temperature geometrically."""
        done = progress / self.exploration_share if progress < self.exploration_share else 1.0
        if self.exploration == "epsilon":
            return (1 - done) * self.epsilon_start + done * self.epsilon_end
        return self.temperature_start ** (1 - done) * self.temperature_end**done


class DQN:
    """Regresses Q(s, a) on a target network's bootstrap, over batches from the replay buffer."""

    Settings = DQNSettings

    @staticmethod
    def make_policy(settings: DQNSettings, spaces: Spaces) -> QPolicy:
        return QPolicy(spaces, settings, settings.dueling, settings.exploration == "boltzmann", settings.noise_repeat)

    def __init__(self, settings: DQNSettings, policy: QPolicy, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.feed = StepFeed(settings, policy.inputs, context)
        self.rows = self.feed.replay.rows
        self.target = TargetNetwork(policy.q)
        self.optimizer = context.make_optimizer(policy.parameters(), settings)
        self.step = context.compiled_step(self.gradient_step)
        policy.exploration.fill_(settings.exploration_level(0))

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        settings, policy = self.settings, self.policy
        lr, history = settings.learning_rate(progress), []
        for batch in self.feed.batches_drawn_ahead(segment, progress):
            td_error, metrics = self.step(batch, lr)
            self.feed.note_errors(batch, td_error)
            if self.feed.is_due(settings.target_every):
                self.target.update(settings.tau)
            history.append(metrics)

        level = settings.exploration_level(progress)
        policy.exploration.fill_(level)
        return {**means(history), "train/lr": lr, f"train/{'temperature' if policy.boltzmann else 'epsilon'}": level}

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Tensor, Tensors]:
        """Returns each sample's TD error, and metrics."""
        loss, value, target = self.loss(batch)
        norm = self.optimizer.step(loss, lr)
        return value - target, {"loss/value": loss.detach(), "loss/mean_q": value.mean(), "loss/grad_norm": norm}

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The Huber loss between Q(s, a) and its target, and those two."""
        policy, target = self.policy, self.value_target(batch)
        value = policy.value_of(policy.q(policy.inputs(batch.observation)), batch.sample)
        errors = functional.huber_loss(value, target, reduction="none", delta=self.settings.huber_delta)
        return (batch.weight * errors).mean(), value.detach(), target

    @torch.no_grad()
    def value_target(self, batch: Batch) -> Tensor:
        """r + discount * Q'(s', a'), where a' is the best allowed action by Q', or with double Q by Q."""
        policy, inputs = self.policy, self.policy.inputs(batch.next_observation)
        scores, mask = self.target.network(inputs), batch.next_observation.get(MASK)
        judged = policy.q(inputs) if self.settings.double else scores
        best = policy.choices.arrange(judged, mask).argmax(-1)
        return batch.reward.addcmul(batch.discount, policy.value_of(scores, best))

    def state_dict(self) -> dict[str, Any]:
        return states(self, "feed", "target", "optimizer")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
