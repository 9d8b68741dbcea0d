"""Dreamer's policy: a world model that tracks the episode, and an actor that reads its features."""

import torch
from torch import Tensor, nn

from rlrun.algos.dreamer.heads import ClippedHead, CodeHead, OneHotHead, SquashedHead
from rlrun.algos.dreamer.settings import WorldModelSettings
from rlrun.algos.dreamer.twohot import TwoHot
from rlrun.algos.dreamer.world_model import WorldModel
from rlrun.envs.spaces import MASK, Spaces
from rlrun.nets.encoders import StackedMLP
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.nets.settings import NetSettings


class Values(StackedMLP):
    """A value network for each member of a pool."""

    def forward(self, features: Tensor) -> Tensor:
        """[time, member, batch, feature] -> [time, member, batch, output]"""
        outputs = self.outputs(features.transpose(0, 1).flatten(1, 2))
        return outputs.unflatten(1, (len(features), -1)).transpose(0, 1)


class Behaviours(nn.Module):
    """Pairs of an actor and a value network. In imagination, member i holds each action for `holds[i]` steps.

    With a `pool`, the actor also reads the distribution that each of the pool's members would act by.
    """

    def __init__(
        self, model: WorldModel, head: CodeHead, net: NetSettings, holds: list[int], pool: "Behaviours | None" = None
    ) -> None:
        super().__init__()
        self.head, self.holds, self.pool = head, holds, pool
        features, advice = model.features, len(pool.holds) * head.parameter_width if pool else 0
        self.actor = StackedMLP(
            len(holds), [features + advice, *net.hidden, head.width], net.activation, net.layer_norm
        )
        self.critic = Values(len(holds), [features, *net.hidden, model.scalar.width], net.activation, net.layer_norm)
        if isinstance(model.scalar, TwoHot):  # So the first values are 0.
            nn.init.zeros_(self.critic.weights[-1])
            nn.init.zeros_(self.critic.biases[-1])

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """[member, batch, feature] -> the parameters of each member's distribution"""
        if self.pool:
            with torch.no_grad():
                advice = self.pool(features.expand(len(self.pool.holds), -1, -1), mask)
            features = torch.cat([features, *advice.unsqueeze(1)], 2)
        return self.head(self.actor.outputs(features), mask)


class DreamerPolicy(Policy):
    """Its state is the model's features, and the code of the last action."""

    is_warming_up: Tensor  # while true, it explores uniformly

    def __init__(self, spaces: Spaces, settings: WorldModelSettings, pool_holds: list[int] | None = None) -> None:
        super().__init__()
        actions, net, self.noise = spaces.actions, settings.net, settings.exploration_noise
        continuous_head = ClippedHead if settings.uses_reinforce(spaces) else SquashedHead
        head = continuous_head(actions, settings.init_std) if actions.kind == "Box" else OneHotHead(actions)
        self.model = WorldModel(spaces, head.code_width, settings)
        pool = Behaviours(self.model, head, net, pool_holds) if pool_holds else None
        self.behaviour = Behaviours(self.model, head, net, [1], pool)
        self.register_buffer("is_warming_up", torch.tensor(True))

    def initial_state(self, batch: int) -> State:
        widths = self.model.features, self.behaviour.head.code_width
        return tuple(torch.zeros(batch, width, device=self.device) for width in widths)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        (features, code), head, mask = state, self.behaviour.head, observation.get(MASK)
        embedding, _ = self.model.embed(observation)
        observed, _ = self.model.dynamics.observe(features, code[None], embedding[None], episode_start[None], explore)
        features, dist_params = observed[0], self.behaviour(observed, mask)[0]
        sample = head.explore(dist_params, mask, self.noise, self.is_warming_up) if explore else head.mode(dist_params)
        return Decision(head.action(sample), {"sample": sample, "features": features}, (features, head.code(sample)))
