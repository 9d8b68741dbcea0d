"""The network of an actor-critic that observes graphs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import MASK, Part, Spaces
from rlrun.errors import RunError, UsageError
from rlrun.nets.actions import FORBIDDEN
from rlrun.nets.encoders import build_encoder, initialised, mlp
from rlrun.nets.heads import build_head
from rlrun.nets.inputs import Inputs
from rlrun.nets.network import Output
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import State, Tensors, shapes_may_vary
from rlrun.nets.robust_normalizer import RobustNormalizer
from rlrun.nets.settings import ActorCriticSettings, GraphSettings

MAX_SHARE = 0.75  # in pooling over nodes; the mean has the rest
SIMILARITY_GAIN = 100  # Cosines differ by tenths, and a weight moves by about the learning rate in a step.

MakeNormalizer = Callable[[int, str], nn.Module]  # for so many features, of that name


class Slots(NamedTuple):
    """The slots of a padded batch that are computed, as rows: the real ones where shapes may vary, and else all."""

    is_real: Tensor  # [graph, slot]
    places: Tensor  # [row], among the flattened slots

    @staticmethod
    def of(is_real: Tensor) -> "Slots":
        flat = is_real.flatten()
        places = flat.nonzero()[:, 0] if shapes_may_vary(flat) else torch.arange(len(flat), device=flat.device)
        return Slots(is_real, places)

    def rows(self, padded: Tensor) -> Tensor:
        """[graph, slot, ...] -> [row, ...]"""
        return padded.flatten(0, 1).index_select(0, self.places)

    def padded(self, rows: Tensor, fill: float) -> Tensor:
        """[row, width] -> [graph, slot, width]"""
        slots = rows.new_zeros(self.is_real.numel(), rows.shape[1]).index_copy(0, self.places, rows)
        return slots.view(*self.is_real.shape, rows.shape[1]).masked_fill(~self.is_real[..., None], fill)

    def pooled(self, rows: Tensor) -> Tensor:
        """[row, width] -> [graph, width]"""
        mean = self.padded(rows, 0).sum(1) / self.is_real.sum(1, keepdim=True)
        return MAX_SHARE * self.padded(rows, -torch.inf).amax(1) + (1 - MAX_SHARE) * mean


class MessagePassing(nn.Module):
    """Gives each node a state. A batch runs as one graph of many components."""

    def __init__(self, part: Part, settings: GraphSettings, normalizer: MakeNormalizer, similarities: int = 0) -> None:
        super().__init__()
        self.name, self.rounds = part.name, settings.rounds
        (node_width, edge_width), units, message_units = part.shape, settings.units, settings.message_units
        self.uses_edges = edge_width > 0 if settings.edge_features is None else settings.edge_features
        if self.uses_edges and not edge_width:
            raise UsageError(f"algo.net.graph.edge_features=true, but the edges of {part.name} have no features.")
        self.node_normalizer = normalizer(node_width, f"{part.name}.nodes")
        self.edge_normalizer = normalizer(edge_width, f"{part.name}.edges") if self.uses_edges else nn.Identity()
        self.node_input = mlp([node_width, units], "relu")
        self.from_similarity = initialised(nn.Linear(similarities, units, bias=False), 4) if similarities else None
        self.edge_input = mlp([edge_width, message_units], "relu") if self.uses_edges else nn.Identity()
        self.message = mlp([2 * units + message_units if self.uses_edges else units, message_units], "relu")
        self.combine = mlp([units + message_units, units], "relu")

    def embed(self, nodes: Tensor) -> Tensor:
        return self.node_input(self.node_normalizer(nodes))

    def similarity(self, observation: Tensors, goals: list[Tensor]) -> Tensor:
        """The cosine of each node's features with each goal, [graph, slot, goal]."""
        nodes = observation[f"{self.name}.nodes"].float()
        directions = functional.normalize(torch.stack(goals, 2), dim=1)
        return nodes @ directions / nodes.norm(dim=2, keepdim=True).clamp(min=1e-12)

    def forward(self, observation: Tensors, similarity: Tensor | None = None) -> tuple[Slots, Tensor]:
        """The nodes' slots, and their states [row, units]."""
        nodes, links = (Slots.of(observation[f"{self.name}.{flags}"]) for flags in ("is_node", "is_link"))
        graphs, slots = nodes.is_real.shape
        first_rows = torch.searchsorted(nodes.places, slots * torch.arange(graphs, device=nodes.places.device))
        source, destination = links.rows(observation[f"{self.name}.links"] + first_rows[:, None, None]).unbind(1)
        is_link = links.rows(links.is_real)[:, None]

        states = self.embed(nodes.rows(observation[f"{self.name}.nodes"]))
        if self.from_similarity and similarity is not None:
            states = states + self.from_similarity(nodes.rows(similarity))
        messages = self.edge_input(self.edge_normalizer(links.rows(observation[f"{self.name}.edges"])))
        for _ in range(self.rounds):
            if self.uses_edges:
                ends = [states.index_select(0, end) for end in (source, destination)]
                messages = self.message(torch.cat([*ends, messages], 1))
            else:
                messages = self.message(states).index_select(0, source)
            sent = messages if shapes_may_vary(messages) else messages * is_link
            received = sent.new_zeros(len(states), sent.shape[1]).index_add(0, destination, sent)
            states = self.combine(torch.cat([states, received], 1))
        return nodes, states

    def adapt(self, observation: Tensors) -> None:
        for normalizer, values, flags in (
            (self.node_normalizer, "nodes", "is_node"),
            (self.edge_normalizer, "edges", "is_link"),
        ):
            if isinstance(normalizer, Normalizer):
                normalizer.update(*(observation[f"{self.name}.{part}"].flatten(0, 1) for part in (values, flags)))


class GraphNetwork(nn.Module):
    """Scores each node of the first graph, in the light of the rest of the observation.

    A vector as wide as a node's features is a goal: it goes through the nodes' input layer. Further graphs
    are pooled, and all else goes through the encoder.
    """

    def __init__(self, spaces: Spaces, settings: ActorCriticSettings) -> None:
        super().__init__()
        graph = settings.net.graph
        assert graph is not None

        def normalizer(width: int, name: str) -> nn.Module:
            if not settings.normalize_observations:
                return nn.Identity()
            return (
                RobustNormalizer((width,), name, is_padded=True) if settings.robust_statistics else Normalizer((width,))
            )

        self.state_widths: list[int] = []
        self.noise_width = 0
        parts = [part for part in spaces.parts if part.kind == "graph"]
        goals = [part for part in spaces.parts if part.kind == "vector" and part.shape == parts[0].shape[:1]]
        self.goals, similarities = [part.name for part in goals], len(goals) if graph.goal_similarity else 0
        self.graphs = nn.ModuleList(
            MessagePassing(part, graph, normalizer, similarities if part is parts[0] else 0) for part in parts
        )
        self.similarity_weight = nn.Parameter(torch.zeros(similarities)) if similarities else None
        others = tuple(part for part in spaces.parts if part not in parts + goals)
        self.inputs = Inputs.of(replace(spaces, parts=others), settings)
        self.encoder, features = None, 0
        if self.inputs.parts:
            self.encoder, features = build_encoder(settings.encoder, self.inputs, settings.net)

        self.node_actions = spaces.node_actions if graph.node_actions is None else graph.node_actions
        if self.node_actions and spaces.actions.kind != "Discrete":
            raise UsageError(f"algo.net.graph.node_actions=true needs Discrete actions, not {spaces.actions.kind}.")
        self.head = build_head(spaces.actions, settings.init_log_std)
        # One layer for the policy and one for the value. What all of a graph's nodes share is computed once.
        self.from_node = initialised(nn.Linear((1 + len(goals)) * graph.units, 2 * graph.units))
        context = (len(goals) + len(parts) - 1) * graph.units + features
        self.from_context = initialised(nn.Linear(context, 2 * graph.units, bias=False), 1.0) if context else None
        self.policy_output = initialised(nn.Linear(graph.units, 1 if self.node_actions else self.head.width), 0.01)
        self.value_output = initialised(nn.Linear(graph.units, 1), gain=1.0)

    def forward(
        self, observation: Tensors, state: State, episode_start: Tensor, draw: Tensor | None, explore: bool
    ) -> Output:
        similarity = self._similarity(observation)
        nodes, hidden = self._node_features(observation, similarity)
        for_policy, for_value = hidden.chunk(2, 1)
        value = nodes.pooled(self.value_output(for_value)).squeeze(1)
        mask = observation.get(MASK)
        if not self.node_actions:
            return Output(self.head(self.policy_output(nodes.pooled(for_policy)), mask), value)

        logits = nodes.padded(self.policy_output(for_policy), FORBIDDEN).squeeze(2)
        if similarity is not None and self.similarity_weight is not None:
            logits = logits + SIMILARITY_GAIN * similarity @ self.similarity_weight
        if mask is not None:
            logits = logits.masked_fill(~mask[:, : logits.shape[1]], FORBIDDEN)
        return Output(logits.log_softmax(1)[:, None], value)

    def check(self, observation: Tensors) -> None:
        """Before acting."""
        if self.node_actions:
            _check_actions_are_nodes(
                observation[f"{self.graphs[0].name}.is_node"], observation.get(MASK), self.head.width
            )

    def _similarity(self, observation: Tensors) -> Tensor | None:
        first = self.graphs[0]
        assert isinstance(first, MessagePassing)
        if self.similarity_weight is None:
            return None
        return first.similarity(observation, [observation[name].float() for name in self.goals])

    def _node_features(self, observation: Tensors, similarity: Tensor | None) -> tuple[Slots, Tensor]:
        first, *others = self.graphs
        assert isinstance(first, MessagePassing)
        nodes, states = first(observation, similarity)
        owner = nodes.places // nodes.is_real.shape[1]
        goals = [first.embed(observation[name].float()) for name in self.goals]
        # The product lets one layer see how well a node matches a goal.
        hidden = self.from_node(torch.cat([states, *(states * goal.index_select(0, owner) for goal in goals)], 1))
        if self.from_context:
            context = [*goals, *(Slots.pooled(*graph(observation)) for graph in others)]
            context += [self.encoder(self.inputs(observation))] if self.encoder else []
            hidden = hidden + self.from_context(torch.cat(context, 1)).index_select(0, owner)
        return nodes, functional.relu(hidden)

    def adapt(self, observation: Tensors) -> None:
        self.inputs.update(observation)
        for graph in self.graphs:
            assert isinstance(graph, MessagePassing)
            graph.adapt(observation)


def _check_actions_are_nodes(is_node: Tensor, mask: Tensor | None, actions: int) -> None:
    way_out = "If actions don't pick nodes, set algo.net.graph.node_actions=false"
    if is_node.shape[1] > actions:
        raise RunError(f"a graph has {is_node.shape[1]} nodes, but there are only {actions} actions. {way_out}")
    if mask is not None:
        beyond = mask.sum(1) > (mask[:, : is_node.shape[1]] & is_node).sum(1)
        if (beyond & ~mask.all(1)).any():  # A mask that allows everything stands for none.
            raise RunError(f"the env's action_mask allows an action that has no node. {way_out}")
