"""What DQN, TD3 and SAC share: batches of single steps, and target networks."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rlrun.algos.contract import Context, states
from rlrun.algos.feed import Feed, ReplaySettings
from rlrun.algos.optimizer import stable_views
from rlrun.config.schema import AlgoSettings, Count, NonNegative, Positive, Share, Unused
from rlrun.envs.goals import has_goals
from rlrun.envs.spaces import Spaces
from rlrun.experience.hindsight import HindsightReplay
from rlrun.experience.novelty import NoveltyBonus, novelty
from rlrun.experience.replay import Batch, Replay
from rlrun.experience.reward_scale import RewardScale
from rlrun.experience.ring import Ids, Ring
from rlrun.experience.segment import Segment
from rlrun.nets.inputs import VECTOR, Inputs, has_vectors
from rlrun.nets.policy import CPU

Module = TypeVar("Module", bound=nn.Module)

LONGEST_WARM_UP = 0.1  # of the schedule


class OffPolicySettings(ReplaySettings):
    """See conf/algo/parts/off_policy.yaml."""

    adjustable: ClassVar[frozenset[str]] = ReplaySettings.adjustable | {
        "n_step",
        "tau",
        "target_every",
        "importance_exponent",
    }

    n_step: Count
    tau: Annotated[Positive, Field(le=1)]
    target_every: Count
    prioritized: bool
    priority_exponent: Share
    importance_exponent: Share
    hindsight: bool = False
    scale_rewards: bool = False
    novelty_bonus: NonNegative = 0.0
    noise_repeat: Count = 1

    def obstacle(self, spaces: Spaces) -> str | None:
        if self.hindsight and not has_goals(spaces):
            return "with algo.hindsight needs an achieved_goal and a desired_goal of one shape in a Dict observation"
        return super().obstacle(spaces)

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        if not has_vectors(spaces):
            yield "on images and graphs", ["novelty_bonus"]
        if not self.prioritized:
            yield "without algo.prioritized=true", ["priority_exponent", "importance_exponent"]


def uses_hindsight(settings: AlgoSettings) -> bool:
    return isinstance(settings, OffPolicySettings) and settings.hindsight


class StepFeed(Feed):
    """A `Feed` of n-step transitions, drawn uniformly or by priority."""

    def __init__(self, settings: OffPolicySettings, inputs: Inputs, context: Context) -> None:
        make_replay: Callable[..., Replay] = Replay
        if context.goal_rules:
            make_replay = partial(HindsightReplay, rules=context.goal_rules, clips_rewards=settings.clip_rewards)
        priority_exponent = settings.priority_exponent if settings.prioritized else 0
        super().__init__(settings, inputs, context, priority_exponent, make_replay)
        self.settings = settings
        self.errors: list[tuple[Ids, Tensor]] = []
        self.reward_scale = RewardScale()
        self.bonus = NoveltyBonus(settings.novelty_bonus if has_vectors(context.spaces) else 0)

    def store(self, segment: Segment) -> int:
        if self.settings.scale_rewards:
            self.reward_scale.update(self.reward(segment.on_host))
        self.bonus.update(segment)
        return super().store(segment)

    def batches(self, segment: Segment, progress: float) -> Iterator[Batch]:
        """Store the segment, then give a batch for each update that is due."""
        settings, device = self.settings, segment.reward.device
        importance = settings.importance_exponent + progress * (1 - settings.importance_exponent)
        for _ in self.due_updates(segment):
            yield self._scaled(
                self.replay.sample(settings.batch_size, settings.n_step, settings.gamma, importance, device)
            )
            if device == CPU:
                self._prioritise()
        self._prioritise()  # A GPU is waited for only here, after the segment's last update.

    def batches_drawn_ahead(self, segment: Segment, progress: float) -> Iterator[Batch]:
        """Quicker, and the same as `batches` if the updates between them draw no random numbers."""
        settings, device = self.settings, segment.reward.device
        if settings.prioritized or settings.hindsight or not settings.has_built_in_encoder:
            return self.batches(segment, progress)
        due = self.store(segment)
        batches = self.replay.sample_many(due, settings.batch_size, settings.n_step, settings.gamma, device)
        return self.counting(map(self._scaled, batches))

    def is_searching(self, progress: float) -> bool:
        """Whether rewards still say nothing, early in the run. An actor would then learn only to save effort."""
        return self.bonus.weight > 0 and progress < LONGEST_WARM_UP

    def note_errors(self, batch: Batch, error: Tensor) -> None:
        if self.settings.prioritized:
            self.errors.append((batch.ids, error.detach()))

    def _scaled(self, batch: Batch) -> Batch:
        """The buffer holds rewards as they came, since the scale moves."""
        if self.settings.scale_rewards:
            batch.reward.div_(self.reward_scale.value)
        if self.bonus.weight:
            batch.reward.add_(novelty(self.inputs(batch.next_observation)[VECTOR]), alpha=self.bonus.weight)
        return batch

    def _prioritise(self) -> None:
        if self.errors:
            ids, errors = zip(*self.errors, strict=True)
            self.replay.prioritise(np.concatenate(ids), torch.cat(errors))
            self.errors = []

    def state_dict(self) -> dict[str, Any]:
        scale = states(self, "reward_scale") if self.settings.scale_rewards else {}
        return super().state_dict() | scale | (states(self, "bonus") if self.bonus.size else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.settings.scale_rewards:
            self.reward_scale.load_state_dict(state["reward_scale"])
        if self.bonus.size:
            self.bonus.load_state_dict(state["bonus"])


class ReplayBuffer(StepFeed):
    """For users' algorithms, which may count on `rows`, `batches`, `note_errors`, `updates` and the state."""

    @property
    def rows(self) -> Ring:
        return self.replay.rows


class TargetNetwork(Generic[Module]):
    """A copy of a network that trails its weights."""

    def __init__(self, online: Module) -> None:
        self.network = deepcopy(online).requires_grad_(False)
        self.weights = stable_views(self.network.parameters())
        self.online_weights = stable_views(online.parameters())

    def update(self, tau: float) -> None:
        """target <- (1 - tau) target + tau online"""
        torch._foreach_lerp_(self.weights, self.online_weights, tau)

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state)
