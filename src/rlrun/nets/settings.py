"""The types and limits of the networks' settings. Values and explanations are in conf/algo/."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rlrun.config.schema import AlgoSettings, Count, Natural, Real, Section, Target, Unused
from rlrun.envs.spaces import Spaces


class NetSettings(Section):
    """The sizes of the encoder. See conf/algo/parts/learner.yaml."""

    hidden: list[Count]
    activation: Literal["tanh", "relu", "elu", "leaky_relu", "silu"]
    convs: list[tuple[Count, Count, Count]]
    conv_activation: Literal["relu", "leaky_relu"]
    conv_padding: Natural
    image_features: Count
    image_layer_norm: bool = False
    layer_norm: bool = False
    grid_convs: list[tuple[Count, Count, Count]] | None = None


class PolicySettings(AlgoSettings):
    """Of an algorithm whose policy reads observations through an encoder."""

    normalize_observations: bool
    guard_constant_features: bool = True
    robust_statistics: bool = True
    net: NetSettings
    encoder: Target

    @property
    def has_built_in_encoder(self) -> bool:
        return self.encoder.target.startswith("rlrun.")

    def unused(self, spaces: Spaces) -> Unused:
        has_grids = any(part.is_grid for part in spaces.parts)
        if not has_grids:
            yield "without a grid among the observations", ["net.grid_convs"]
        if self.has_built_in_encoder and not (spaces.has_images or (has_grids and self.net.grid_convs is not None)):
            names = "convs", "conv_activation", "conv_padding", "image_features", "image_layer_norm"
            yield "without images", [f"net.{name}" for name in names]
        if all(part.kind == "categories" for part in spaces.parts):
            yield "on discrete observations", ["normalize_observations"]

    def unused_without_vectors(self, spaces: Spaces) -> Unused:
        """Where the hidden layers are the encoder's."""
        has_convs = self.net.grid_convs is not None
        is_vector = (part.kind not in ("image", "graph") and not (has_convs and part.is_grid) for part in spaces.parts)
        if self.encoder.target == "rlrun.nets.encoders.Encoder" and not any(is_vector):
            yield "without vectors among the observations", ["net.hidden", "net.activation", "net.layer_norm"]


class GraphSettings(Section):
    """See conf/algo/ppo_gnn.yaml."""

    units: Count
    message_units: Count
    rounds: Natural
    edge_features: bool | None
    node_actions: bool | None
    goal_similarity: bool = False


class ActorCriticNet(NetSettings):
    """The `algo.net` section of an actor-critic."""

    shared: bool | None
    lstm: Count | None
    lstm_bypass: bool
    branches: Count | None
    crelu: bool
    graph: GraphSettings | None


class ActorCriticSettings(PolicySettings):
    """See conf/algo/parts/actor_critic.yaml."""

    net: ActorCriticNet
    init_log_std: Real
    noise: Literal["none", "fixed", "full", "hierarchical", "weights"]
    noise_log_precision: Real

    def obstacle(self, spaces: Spaces) -> str | None:
        if self.net.graph:
            return None if spaces.has_graphs else "needs a Graph among the observations"
        return super().obstacle(spaces)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        net = self.net
        if net.graph and (net.lstm or net.branches or self.noise != "none"):
            raise ValueError(
                "a graph network can't have algo.net.lstm, algo.net.branches or algo.noise: "
                "they need one fixed row of features, and it has a row for each node"
            )
        if self.noise not in ("none", "weights") and not net.branches:
            raise ValueError(f"algo.noise={self.noise} acts on the branches. Add algo.net.branches=256")
        if net.lstm_bypass and not net.lstm:
            raise ValueError("algo.net.lstm_bypass needs an LSTM. Set it to false, or add algo.net.lstm=128")
        if net.crelu and not net.branches:
            raise ValueError("algo.net.crelu acts on the branches. Add algo.net.branches=256")
        if net.shared is False and (net.lstm or net.branches):
            raise ValueError(
                "algo.net.shared=false can't go with algo.net.lstm or algo.net.branches, which serve both outputs"
            )
        return self


class Limb(Section):
    """One entry of `algo.body`."""

    name: str
    parent: str | None = None
    type: Natural = 0
    observations: list[Natural] = Field(default_factory=list)
    action: Natural | None = None


class ModularSettings(Section):
    """The `algo.modular` section. See conf/algo/td3_smp.yaml."""

    hidden: list[Count]
    message_units: Count
    limb_width: Count
    limb_types: Count
    child_slots: Count
    critics: Literal["plain", "modular"]

    @field_validator("message_units")
    @classmethod
    def _check_message(cls, units: int) -> int:
        if units < 2:
            raise ValueError("should be 2 or more: normalising a single number would erase it")
        return units
