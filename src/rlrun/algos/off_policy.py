"""What the learners with a replay buffer share: its settings, the pacing of updates, and target networks."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.optimizer import stable_views
from rlrun.config.schema import (
    AdamSettings,
    Additions,
    Count,
    Natural,
    NonNegative,
    Positive,
    Settings,
    Share,
    Unused,
)
from rlrun.envs.goals import has_goals
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.experience.dataset import Dataset, imitation_weight
from rlrun.experience.hindsight import HindsightReplay
from rlrun.experience.novelty import Measure, NoveltyBonus, can_measure
from rlrun.experience.replay import Batch, Replay, replay_bytes
from rlrun.experience.returns import RewardScale
from rlrun.experience.reward_limit import RewardLimit
from rlrun.experience.ring import Ids
from rlrun.experience.segment import Segment, flatten_time
from rlrun.nets.inputs import Inputs, has_vectors
from rlrun.nets.policy import CPU
from rlrun.nets.settings import PolicySettings
from rlrun.system.kernels import lerp_all

Module = TypeVar("Module", bound=nn.Module)

LONGEST_WARM_UP = 0.1  # of the schedule
REWARD_LIMIT = 300  # usual sizes. From about 1,000 on, a few such rewards in the buffer spoil the values around them.


class ReplaySettings(PolicySettings, AdamSettings):
    """The settings of every algorithm that has a replay buffer."""

    adjustable: ClassVar[frozenset[str]] = PolicySettings.adjustable | {
        "batch_size",
        "updates_per_step",
        "max_grad_norm",
    }

    replay_size: Count
    learning_starts: Natural
    updates_per_step: Positive
    batch_size: Count
    gamma: Share
    clip_rewards: bool

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers:
            raise ValueError(
                f"{self.name} learns from one replay buffer, so it can't have algo.workers. "
                "To step slow envs side by side, use env.workers"
            )
        return self

    @property
    def reward_limit(self) -> float | None:
        """The most that an outlying reward counts, in usual sizes."""
        return None

    def startup_note(self, spaces: Spaces, steps: int) -> str | None:
        if steps > self.learning_starts or self.can_be_offline:
            return None
        return f"Nothing will be learned: steps={steps} is within algo.learning_starts={self.learning_starts}."

    def stored_bytes(self, spaces: Spaces, settings: Settings) -> dict[str, int]:
        env = settings.env
        if self.can_be_offline:
            return {}
        # Enough for some step to be whole, however the envs' episodes end.
        if self.replay_size < (least := 2 * env.num_envs * (env.frame_stack + 1)):
            raise UsageError(f"algo.replay_size={self.replay_size} is too small: these envs need {least} or more.")
        return {"the replay buffer (algo.replay_size)": replay_bytes(spaces, env.frame_stack, self.replay_size)}


class OffPolicySettings(ReplaySettings):
    """See conf/algo/parts/off_policy.yaml."""

    adjustable: ClassVar[frozenset[str]] = ReplaySettings.adjustable | {
        "n_step",
        "tau",
        "target_every",
        "importance_exponent",
    }
    learns_from_data: ClassVar = "transitions"

    n_step: Count
    tau: Annotated[Positive, Field(le=1)]
    target_every: Count
    prioritized: bool
    priority_exponent: Share
    importance_exponent: Share
    hindsight: bool = False
    scale_rewards: bool = False
    novelty_bonus: NonNegative = 0.0
    novelty_measure: Measure = "neighbours"
    noise_repeat: Count = 1
    data_share: Annotated[Positive, Field(le=1)] = 0.5
    imitation_coef: NonNegative = 0.0
    imitation_updates: Count | None = None
    imitation_floor: NonNegative = 0.0

    @property
    def can_be_offline(self) -> bool:
        return self.data_share == 1

    @property
    def relabels_goals(self) -> bool:
        return self.hindsight

    @property
    def reward_limit(self) -> float | None:
        return REWARD_LIMIT if self.robust_statistics and self.scale_rewards else None

    def obstacle(self, spaces: Spaces) -> str | None:
        if self.hindsight and not has_goals(spaces):
            return "with algo.hindsight needs an achieved_goal and a desired_goal of one shape in a Dict observation"
        return super().obstacle(spaces)

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        if self.can_be_offline:
            exploring = "novelty_bonus", "noise_repeat", "exploration_noise", "learning_starts", "updates_per_step"
            yield "without env steps", [*exploring, "rollout_steps", "replay_size", "prioritized", "hindsight"]
        if not can_measure(self.novelty_measure, spaces):
            yield "on graphs, nor on images without algo.novelty_measure=elements", ["novelty_bonus"]
        if not self.prioritized:
            yield "without algo.prioritized=true", ["priority_exponent", "importance_exponent"]

    def additions(self, spaces: Spaces) -> Additions:
        yield from super().additions(spaces)
        if self.novelty_bonus and can_measure(self.novelty_measure, spaces):
            yield "a novelty bonus while rewards are sparse", "novelty_bonus=0"
        if self.n_step > 1:
            yield f"{self.n_step}-step returns", "n_step=1"
        if self.scale_rewards:
            yield "reward scaling", "scale_rewards=false"
        if self.prioritized:
            yield "prioritised replay", "prioritized=false"
        if self.hindsight:
            yield "hindsight replay", "hindsight=false"


class ReplayBuffer:
    """Stores segments, counts the gradient steps that they have earned, and gives a batch of transitions for each.

    With plain `ReplaySettings` it only stores and counts, and the algorithm samples `replay` in its own way.
    """

    def __init__(self, settings: ReplaySettings, inputs: Inputs, context: Context) -> None:
        self.settings: Any = settings
        self.inputs = inputs
        self.reward_limit = RewardLimit(settings.reward_limit, inputs if has_vectors(context.spaces) else None)
        self.reward_scale: RewardScale | None = None
        self.bonus, priority_exponent = NoveltyBonus(0), 0.0
        if isinstance(settings, OffPolicySettings):
            self.reward_scale = RewardScale() if settings.scale_rewards else None
            self.bonus = NoveltyBonus.of(settings.novelty_bonus, settings.novelty_measure, context.spaces)
            priority_exponent = settings.priority_exponent if settings.prioritized else 0
        sizes = context.spaces, settings.replay_size, context.num_envs, context.frame_stack, priority_exponent
        if context.goal_rules:
            self.replay: Replay = HindsightReplay(*sizes, rules=context.goal_rules, clips_rewards=settings.clip_rewards)
        else:
            self.replay = Replay(*sizes)
        self.rows = self.replay.rows
        self.errors: list[tuple[Ids, Tensor]] = []
        self.steps_to_fill, self.updates = settings.learning_starts, 0
        # Fractions, so that the count of updates doesn't depend on how the steps arrive.
        self.ratio, self.credit = Fraction(settings.updates_per_step).limit_denominator(10**9), Fraction(0)
        self.data, self.data_rows = context.data, 0  # The last so many rows of each batch are the data set's.
        if context.data and isinstance(settings, OffPolicySettings):
            self.data_rows, device = max(1, int(settings.data_share * settings.batch_size)), context.device
            self.imitation = torch.zeros((), device=device)  # the present weight of the imitation loss
            self._take_in(context.data, device)

    def _take_in(self, data: Dataset, device: torch.device) -> None:
        data.calibrate(self.inputs.update, device)
        for stretch in data.stretches():
            self._note_rewards(stretch.to(device))
        if self.settings.clip_rewards:
            self.data = replace(data, reward=data.reward.clip(-1, 1))

    def reward(self, segment: Segment) -> Tensor:
        return segment.reward.clamp(-1, 1) if self.settings.clip_rewards else segment.reward

    def store(self, segment: Segment) -> int:
        """Returns the number of updates that are due."""
        if not (steps := segment.reward.numel()):
            return 1  # There are no envs.
        self.replay.add(segment.on_host, self.reward(segment.on_host))
        self.inputs.update(flatten_time(segment.observation))
        self.bonus.update(segment)
        self._note_rewards(segment)
        filling = min(steps, self.steps_to_fill)
        self.steps_to_fill -= filling
        due, self.credit = divmod(self.credit + (steps - filling) * self.ratio, 1)
        return due

    def _note_rewards(self, segment: Segment) -> None:
        host, reward = segment.on_host, self.reward(segment.on_host)
        self.reward_limit.update(reward, host.terminated, host.truncated, segment)
        if self.reward_scale:
            self.reward_scale.update(self.reward_limit(reward))

    def counting(self, due: int) -> Iterator[None]:
        """Yields once for each of so many updates."""
        for _ in range(due):
            self.updates += 1
            yield

    def batches(self, segment: Segment, progress: float) -> Iterator[Batch]:
        """Store the segment, then give a batch for each update that is due."""
        settings, device = self.settings, segment.reward.device
        importance = settings.importance_exponent + progress * (1 - settings.importance_exponent)
        for _ in self.counting(self.store(segment)):
            yield self._scaled(self._sample(importance, device))
            if device == CPU:
                self._prioritise()
        self._prioritise()  # A GPU is waited for only here, after the segment's last update.

    def _sample(self, importance: float, device: torch.device) -> Batch:
        settings, own = self.settings, self.settings.batch_size - self.data_rows
        parts = [self.replay.sample(own, settings.n_step, settings.gamma, importance, device)] if own else []
        if not self.data:
            return parts[0]
        self.imitation.fill_(imitation_weight(settings.imitation_coef, settings.imitation_updates, self.updates))
        shown = self.data.transitions(self.data_rows, settings.n_step, settings.gamma, device)
        return joined(parts[0], shown) if parts else shown

    def batches_drawn_ahead(self, segment: Segment, progress: float) -> Iterator[Batch]:
        """Quicker, and the same as `batches` if the updates between them draw no random numbers."""
        settings, device = self.settings, segment.reward.device
        if settings.prioritized or settings.hindsight or self.data or not settings.has_built_in_encoder:
            yield from self.batches(segment, progress)
            return
        due = self.store(segment)
        for batch in self.replay.sample_many(due, settings.batch_size, settings.n_step, settings.gamma, device):
            self.updates += 1
            yield self._scaled(batch)

    def is_due(self, every: int) -> bool:
        return self.updates % every == 0

    def is_searching(self, progress: float) -> bool:
        """Whether rewards are still sparse, early in the run. An actor would then learn only to save effort."""
        return self.bonus.weight > 0 and progress < LONGEST_WARM_UP

    def note_errors(self, batch: Batch, error: Tensor) -> None:
        if self.settings.prioritized and (own := len(error) - self.data_rows):
            self.errors.append((batch.ids[:own], error.detach()[:own]))

    def _scaled(self, batch: Batch) -> Batch:
        """The buffer holds rewards as they came, since their limit and their scale move."""
        if self.reward_scale:
            batch = batch._replace(reward=self.reward_limit(batch.reward).div_(self.reward_scale.value))
        if self.bonus.weight:
            batch.reward.add_(self.bonus.novelty(self.inputs(batch.next_observation)), alpha=self.bonus.weight)
        return batch

    def _prioritise(self) -> None:
        if self.errors:
            ids, errors = zip(*self.errors, strict=True)
            self.replay.prioritise(np.concatenate(ids), torch.cat(errors))
            self.errors = []

    def state_dict(self) -> dict[str, Any]:
        counts = {"steps_to_fill": self.steps_to_fill, "updates": self.updates}
        state = states(self, "replay", "reward_limit") | counts | {"credit": self.credit.as_integer_ratio()}
        if self.reward_scale:
            state |= states(self, "reward_scale")
        return state | states(self, "bonus") if self.bonus.size else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        parts = "replay", "reward_limit", "reward_scale", "bonus"
        load_states(self, {part: state[part] for part in parts if part in state})
        self.updates, self.credit = state["updates"], Fraction(*state["credit"])
        if len(self.rows):  # Otherwise the buffer wasn't saved, and is filled again.
            self.steps_to_fill = state["steps_to_fill"]


def joined(first: Batch, second: Batch) -> Batch:
    def join(one: Any, other: Any) -> Any:
        if isinstance(one, dict):
            return {name: join(one[name], other[name]) for name in one}
        return torch.cat([one, other]) if isinstance(one, Tensor) else np.concatenate([one, other])

    return Batch(*map(join, first, second))


class TargetNetwork(Generic[Module]):
    """A copy of a network that trails its weights."""

    def __init__(self, online: Module) -> None:
        self.network = deepcopy(online).requires_grad_(False)
        self.weights = stable_views(self.network.parameters())
        self.online_weights = stable_views(online.parameters())

    def update(self, tau: float) -> None:
        """target <- (1 - tau) target + tau online"""
        lerp_all(self.weights, self.online_weights, tau)

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state)
