"""Algorithms that learn nothing: a run of theirs is an evaluation of a fixed rule."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rlrun.config.schema import AlgoSettings, Count, Positive, Unused
from rlrun.envs.actions import LARGEST_RANGE, Actions
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError, UsageError
from rlrun.nets.policy import Decision, Policy, State, Tensors
from rlrun.system.imports import import_target

Rule = Callable[[Any, dict[str, Any]], Any]  # from the env's own observation and info to its own action
MakeRule = Callable[..., Rule]  # In a game, it is given the seat of the agent that the rule is to play.


class RulePolicy(Policy):
    """A rule reads what the env gave and not tensors, so it acts beside the env. `forward` gives a placeholder."""

    placeholder: Tensor

    def __init__(self, spaces: Spaces, make_rule: MakeRule) -> None:
        super().__init__()
        self.make_rule = make_rule  # for each episode, in the process that has the env
        self.register_buffer("placeholder", torch.zeros(spaces.actions.shape), persistent=False)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        return Decision(self.placeholder.expand(len(episode_start), *self.placeholder.shape), {}, state)

    @property
    def device(self) -> torch.device:
        return self.placeholder.device


class BaselineSettings(AlgoSettings):
    """See conf/algo/random.yaml."""

    rollout_steps: Count = Field(1, exclude=True)
    lr: Positive = Field(1.0, exclude=True)

    def obstacle(self, spaces: Spaces) -> None:
        return None

    def unused(self, spaces: Spaces) -> Unused:
        yield "on a baseline", ["anneal_lr_to", "workers"]


class ScriptedSettings(BaselineSettings):
    """See conf/algo/scripted.yaml."""

    policy: str | None


class Random:
    """Uniform among the allowed values of each choice and within bounds, and normal where there are none."""

    Settings = BaselineSettings

    @staticmethod
    def make_policy(settings: BaselineSettings, spaces: Spaces) -> Policy:
        return RulePolicy(spaces, partial(RandomRule, spaces))


class Scripted:
    """A function or class of the user's."""

    Settings = ScriptedSettings

    @staticmethod
    def make_policy(settings: ScriptedSettings, spaces: Spaces) -> Policy:
        if not settings.policy:
            raise UsageError("algo=scripted needs a rule. Add algo.policy=my_module:rule")
        return RulePolicy(spaces, scripted(settings.policy, "algo.policy", spaces))


class RandomRule:
    """Draws from NumPy's global generator."""

    def __init__(self, spaces: Spaces, seat: int = 0) -> None:
        self.spaces, self.seat, actions = spaces, seat, spaces.actions
        self.sizes = [] if actions.kind == "Box" else actions.sizes
        self.low, self.high = np.array(actions.low, float), np.array(actions.high, float)
        self.is_integer = np.array(actions.is_integer)
        self.is_bounded = self.high < self.low + LARGEST_RANGE

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        spaces, low, high = self.spaces, self.low, self.high
        has_low, has_high = low > -LARGEST_RANGE / 2, high < LARGEST_RANGE / 2
        is_bounded, noise = self.is_bounded, np.random.randn(len(low))
        row = np.where(has_low, low + abs(noise), np.where(has_high, high - abs(noise), noise))
        row[is_bounded] = np.random.uniform(low[is_bounded], (high + self.is_integer)[is_bounded])
        if roster := spaces.roster:
            observation, info = roster.view(self.seat, observation, info)
        if spaces.masked:
            mask = spaces.masks.read(observation, info, spaces.actions)
            for index, allowed in enumerate(np.split(mask, np.cumsum(self.sizes)[:-1])):
                row[index] = low[index] + np.random.choice(np.flatnonzero(allowed))
        action = spaces.decode(np.where(self.is_integer, np.floor(row), row).reshape(spaces.actions.shape))
        return roster.own_action(self.seat, action) if roster else action


class ScriptedRule:
    """For one episode. The user's rule is also given `info`, and in a game the agent's `name`, if it asks for them."""

    def __init__(self, path: str, key: str, spaces: Spaces, seat: int = 0) -> None:
        self.path, self.actions, self.act = path, spaces.actions, import_target(path, key)
        if isinstance(self.act, type):
            rule = self.act()
            if hasattr(rule, "reset"):
                rule.reset()
            self.act = rule.act
        parameters = inspect.signature(self.act).parameters
        self.takes_info = "info" in parameters
        if spaces.roster:
            agent = spaces.roster.seats[seat]
            self.actions = agent.actions
            if "name" in parameters:
                self.act = partial(self.act, name=agent.name)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        action = self.act(observation, info=info) if self.takes_info else self.act(observation)
        try:
            return _conformed(action, self.actions)
        except (LookupError, TypeError, ValueError):
            raise RunError(f"{self.path} returned {action!r:.200}, but the env's actions are {self.actions}") from None


def scripted(path: str, key: str, spaces: Spaces) -> MakeRule:
    """For the rule that this key names."""
    rule = import_target(path, key)
    if isinstance(rule, type) and not hasattr(rule, "act"):
        raise UsageError(f"{key}: the class {path} needs a method act(observation).")
    signature = inspect.signature(rule)
    arguments = [] if isinstance(rule, type) else ["observation"]
    offered = ("info", "name") if spaces.roster else ("info",)
    try:
        signature.bind(*arguments, **{name: None for name in signature.parameters if name in offered})
    except TypeError as error:
        raise UsageError(
            f"{key}: {path}: {error}.\n"
            "A function takes the observation, and perhaps `info`. A class is built without arguments."
        ) from None
    return partial(ScriptedRule, path, key, spaces)


def _conformed(action: Any, actions: Actions) -> Any:
    """In the space's own types. Numbers are clipped to their bounds, as a trained policy's are."""
    if actions.children:
        parts = {key: _conformed(action[key], child) for key, child in actions.items()}
        return parts if actions.keys else tuple(parts.values())
    given = np.asarray(action, float).reshape(actions.shape)
    clipped = np.clip(given, *np.reshape([actions.low, actions.high], (2, *actions.shape)))
    nearest = clipped.round() if actions.is_integer[0] else clipped
    if not np.isfinite(given).all() or (actions.kind != "Box" and (nearest != given).any()):
        raise ValueError
    return actions.decode(np.asarray(nearest))
