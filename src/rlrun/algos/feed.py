"""What the learners with a replay buffer share: its settings, and the pacing of updates."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import repeat
from typing import Any, ClassVar, Self, TypeVar

from pydantic import model_validator
from torch import Tensor

from rlrun.algos.contract import Context
from rlrun.config.schema import AdamSettings, Count, Natural, Positive, Settings, Share
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.experience.replay import Replay, replay_bytes
from rlrun.experience.segment import Segment, flatten_time
from rlrun.nets.inputs import Inputs
from rlrun.nets.settings import PolicySettings

Item = TypeVar("Item")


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

    def startup_note(self, spaces: Spaces, steps: int) -> str | None:
        if steps > self.learning_starts:
            return None
        return f"Nothing will be learned: steps={steps} is within algo.learning_starts={self.learning_starts}."

    def stored_bytes(self, spaces: Spaces, settings: Settings) -> dict[str, int]:
        env = settings.env
        # Enough for some step to be whole, however the envs' episodes end.
        if self.replay_size < (least := 2 * env.num_envs * (env.frame_stack + 1)):
            raise UsageError(f"algo.replay_size={self.replay_size} is too small: these envs need {least} or more.")
        return {"the replay buffer (algo.replay_size)": replay_bytes(spaces, env.frame_stack, self.replay_size)}


class Feed:
    """Stores segments, and counts the updates that they have earned."""

    def __init__(
        self,
        settings: ReplaySettings,
        inputs: Inputs,
        context: Context,
        priority_exponent: float = 0,
        make_replay: Callable[..., Replay] = Replay,
    ) -> None:
        self.inputs, self.clips_rewards = inputs, settings.clip_rewards
        self.replay = make_replay(
            context.spaces, settings.replay_size, context.num_envs, context.frame_stack, priority_exponent
        )
        self.steps_to_fill = settings.learning_starts
        self.updates = 0
        # Fractions, so that the count of updates doesn't depend on how the steps arrive.
        self.ratio, self.credit = Fraction(settings.updates_per_step).limit_denominator(10**9), Fraction(0)

    def reward(self, segment: Segment) -> Tensor:
        return segment.reward.clamp(-1, 1) if self.clips_rewards else segment.reward

    def due_updates(self, segment: Segment) -> Iterator[None]:
        """Store the segment, then yield once for each update that is due."""
        return self.counting(repeat(None, self.store(segment)))

    def store(self, segment: Segment) -> int:
        """Returns the number of updates that are due."""
        steps = segment.reward.numel()
        self.replay.add(segment.on_host, self.reward(segment.on_host))
        self.inputs.update(flatten_time(segment.observation))
        filling = min(steps, self.steps_to_fill)
        self.steps_to_fill -= filling
        due, self.credit = divmod(self.credit + (steps - filling) * self.ratio, 1)
        return due

    def counting(self, batches: Iterable[Item]) -> Iterator[Item]:
        for batch in batches:
            self.updates += 1
            yield batch

    def is_due(self, every: int) -> bool:
        return self.updates % every == 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "replay": self.replay.state_dict(),
            "steps_to_fill": self.steps_to_fill,
            "updates": self.updates,
            "credit": self.credit.as_integer_ratio(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self.updates, self.credit = state["updates"], Fraction(*state["credit"])
        if len(self.replay.rows):  # Otherwise the buffer wasn't saved, and is filled again.
            self.steps_to_fill = state["steps_to_fill"]
