"""The types and limits of Dreamer's settings. Values and explanations are in conf/algo/."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from rlrun.algos.off_policy import ReplaySettings
from rlrun.config.schema import (
    Additions,
    Count,
    NonNegative,
    Positive,
    Section,
    Share,
    Unused,
)
from rlrun.envs.spaces import Spaces
from rlrun.nets.settings import NetSettings, PolicySettings

REWARD_LIMIT = 20  # usual sizes, which outweighs an imagined trajectory. More would drown the model's other losses.


class WorldModelNet(NetSettings):
    """The `algo.net` section of Dreamer."""

    gru: Count
    latent: Count
    classes: Annotated[Count, Field(ge=2)] | None = None


class WorldModelSettings(PolicySettings):
    """The settings that Dreamer's policy is built from."""

    net: WorldModelNet
    normalize_rewards: bool
    symlog_inputs: bool = False
    bins: Annotated[Count, Field(ge=2)] | None = None
    bin_limit: Annotated[Positive, Field(le=40)] = 20.0
    actor_gradient: Literal["dynamics", "reinforce", "auto"] = "dynamics"
    init_std: Positive
    exploration_noise: NonNegative

    def uses_reinforce(self, spaces: Spaces) -> bool:
        return self.actor_gradient == "reinforce" or (self.actor_gradient == "auto" and spaces.actions.kind != "Box")


class DreamerSettings(WorldModelSettings, ReplaySettings):
    """See conf/algo/dreamer.yaml."""

    adjustable: ClassVar[frozenset[str]] = ReplaySettings.adjustable | {
        "sequence_length",
        "horizon",
        "imagined_share",
        "actor_lr",
        "value_lr",
        "gae_lambda",
        "exploration_noise",
        "free_nats",
        "kl_coef",
        "prior_coef",
        "image_weight",
        "reward_coef",
        "continuation_coef",
        "entropy_coef",
        "tau",
    }

    sequence_length: Annotated[Count, Field(ge=2)]
    free_nats: NonNegative
    free_nats_per_state: bool = False
    kl_coef: NonNegative
    prior_coef: Positive
    image_weight: Positive | None
    reward_coef: Positive
    continuation_coef: Positive
    horizon: Count
    imagined_share: Annotated[Positive, Field(le=1)]
    actor_lr: Positive
    value_lr: Positive
    tau: Annotated[Positive, Field(le=1)]
    gae_lambda: Share
    entropy_coef: NonNegative
    gradient_limit: Positive | None = None
    scale_returns: bool = False
    slow_value_coef: NonNegative | None = None

    @field_validator("gamma")
    @classmethod
    def _check_gamma(cls, gamma: float) -> float:
        if not gamma:
            raise ValueError("should be above 0: an action's reward arrives with the next state, and is discounted")
        return gamma

    @property
    def reward_limit(self) -> float | None:
        return REWARD_LIMIT if self.robust_statistics and self.normalize_rewards else None

    @property
    def imagined_starts(self) -> int:
        return math.ceil(self.imagined_share * self.batch_size * self.sequence_length)

    @property
    def members(self) -> int:
        """The most actors that imagine at once."""
        return 1

    def obstacle(self, spaces: Spaces) -> str | None:
        if spaces.actions.kind == "Hybrid":
            return "needs actions that are all discrete or all continuous"
        return super().obstacle(spaces) if spaces.actions.is_bounded else "needs actions with bounds"

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        if not spaces.has_images:
            yield "without images", ["image_weight"]
        if spaces.actions.kind != "Box":
            yield "on discrete actions", ["init_std"]
        elif self.actor_gradient == "reinforce":
            yield "with algo.actor_gradient=reinforce", ["init_std"]
        if self.uses_reinforce(spaces):
            yield "where the actor learns by REINFORCE", ["gradient_limit"]
        if not self.bins:
            yield "without algo.bins", ["bin_limit"]

    def additions(self, spaces: Spaces) -> Additions:
        """A categorical latent marks DreamerV3, whose paper has some of what the first one's lacks."""
        yield from super().additions(spaces)
        if self.image_weight and spaces.has_images:
            yield "a cap on the images' loss", "image_weight=null"
        if self.gradient_limit and not self.uses_reinforce(spaces):
            yield "clipping of the actions' gradients", "gradient_limit=null"
        if self.imagined_share < 1:
            yield "imagination from only some states", "imagined_share=1"
        if self.net.classes:
            if not self.uses_reinforce(spaces):
                yield "the actor's gradient through the dynamics", "actor_gradient=reinforce"
            return
        if self.prior_coef != self.kl_coef:
            yield "KL balancing", f"kl_coef={self.prior_coef}"
        if self.tau < 1:
            yield "a slow target for the value", "tau=1"
        if self.entropy_coef:
            yield "an entropy bonus", "entropy_coef=0"

    def working_bytes(self, spaces: Spaces) -> dict[str, int]:
        widths = 2 * self.net.gru + self.net.latent * (self.net.classes or 1) + sum(self.net.hidden) + (self.bins or 0)
        state = 4 * 8 * widths  # with what backprop keeps
        observed = state + 4 * 16 * sum(math.prod(part.shape) for part in spaces.parts)
        return {
            "a batch (algo.batch_size x algo.sequence_length)": self.batch_size * self.sequence_length * observed,
            "imagination (the batch x algo.horizon)": self.members * self.imagined_starts * self.horizon * state,
        }


class Pool(Section):
    """The size of the pool of actors, and how often it is updated."""

    members: Count
    updates: Count


class PoolSettings(DreamerSettings):
    """See conf/algo/dreamer_pool.yaml."""

    adjustable: ClassVar[frozenset[str]] = DreamerSettings.adjustable | {"pool.updates"}

    pool: Pool

    @property
    def members(self) -> int:
        return self.pool.members
