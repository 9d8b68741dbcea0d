"""What DQN, TD3 and SAC share: settings, the pacing of updates on a replay buffer, and target networks."""

from collections.abc import Iterator
from copy import deepcopy
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import Field, model_validator
from torch import nn

from rlrun.algos.contract import Context
from rlrun.config.schema import AdamSettings, Count, Natural, Positive, Settings, Share
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.experience.replay import Batch, Replay, replay_bytes
from rlrun.experience.segment import Segment, flatten_time
from rlrun.nets.inputs import Inputs
from rlrun.nets.settings import PolicySettings

Module = TypeVar("Module", bound=nn.Module)


class OffPolicySettings(PolicySettings, AdamSettings):
    adjustable: ClassVar[frozenset[str]] = PolicySettings.adjustable | {
        *("batch_size", "updates_per_step", "n_step", "tau", "target_every", "importance_exponent", "max_grad_norm")
    }

    replay_size: Count
    learning_starts: Natural
    updates_per_step: Positive
    batch_size: Count
    gamma: Share
    n_step: Count
    tau: Annotated[Positive, Field(le=1)]
    target_every: Count
    prioritized: bool
    priority_exponent: Share
    importance_exponent: Share
    clip_rewards: bool

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers:
            raise ValueError(
                f"{self.name} learns from one replay buffer, so it can't have algo.workers. "
                "To step slow envs side by side, use env.workers"
            )
        return self

    def remark(self, spaces: Spaces, steps: int) -> str | None:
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
    """Stores segments, and gives a batch for each update that they have earned."""

    def __init__(self, settings: OffPolicySettings, inputs: Inputs, context: Context) -> None:
        self.settings, self.inputs = settings, inputs
        exponent = settings.priority_exponent if settings.prioritized else 0
        self.replay = Replay(context.spaces, settings.replay_size, context.num_envs, context.frame_stack, exponent)
        self.steps_to_fill = settings.learning_starts
        self.updates = 0
        # Fractions, so that the count of updates doesn't depend on how the steps arrive.
        self.ratio, self.credit = Fraction(settings.updates_per_step).limit_denominator(10**9), Fraction(0)

    def batches(self, segment: Segment, progress: float) -> Iterator[Batch]:
        settings, steps = self.settings, segment.reward.numel()
        self.replay.add(segment, segment.reward.clamp(-1, 1) if settings.clip_rewards else segment.reward)
        self.inputs.update(flatten_time(segment.observation))
        filling = min(steps, self.steps_to_fill)
        self.steps_to_fill -= filling
        due, self.credit = divmod(self.credit + (steps - filling) * self.ratio, 1)
        importance = settings.importance_exponent + progress * (1 - settings.importance_exponent)
        for _ in range(due):
            self.updates += 1
            yield self.replay.sample(
                settings.batch_size, settings.n_step, settings.gamma, importance, segment.reward.device
            )

    def is_turn(self, every: int) -> bool:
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


class Follower(Generic[Module]):
    """A target network."""

    def __init__(self, online: Module) -> None:
        self.network = deepcopy(online).requires_grad_(False)
        self.weights = [each.detach() for each in self.network.parameters()]
        self.online_weights = [each.detach() for each in online.parameters()]

    def follow(self, tau: float) -> None:
        """target <- (1 - tau) target + tau online"""
        torch._foreach_lerp_(self.weights, self.online_weights, tau)

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state)
