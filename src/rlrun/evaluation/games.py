"""Evaluating in a game, where one env is one row and each of its steps is one agent's move."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.agent import SavedPolicy
from rlrun.algos.baselines import MakeRule, RandomRule, RulePolicy, scripted
from rlrun.config.schema import EvalSettings
from rlrun.envs.adapters.local import RecordedEnv
from rlrun.envs.roster import AGENT_PART
from rlrun.envs.spaces import Spaces, stack
from rlrun.errors import UsageError
from rlrun.evaluation.steps import PlayedEnv, SeededRule
from rlrun.nets.policy import CPU, Decision, Policy, State, Tensors, to_tensors
from rlrun.runs import randomness


def make_opponent(settings: EvalSettings, spaces: Spaces) -> MakeRule | None:
    """What plays the other seats, unless the policy plays them all."""
    if (name := settings.opponent) is None:
        return None
    if spaces.agents == 1:
        raise UsageError(f"eval.opponent={name} needs a PettingZoo env with several agents.")
    if name == "random":
        return partial(RandomRule, spaces)
    if not Path(name).expanduser().exists():
        if ":" in name:
            return scripted(name, "eval.opponent", spaces)
        raise UsageError(f"eval.opponent={name} should be random, a run's folder, or my_module:rule.")
    saved = SavedPolicy(name, needs_env=False)
    saved.spaces.for_actor.require_same(spaces.for_actor, f"eval.opponent={name} can't play this game")
    if isinstance(saved.policy, RulePolicy):
        return saved.policy.make_rule
    return partial(_TrainedRule, saved.policy, saved.spaces.for_actor, settings.sample)


def scoring_note(settings: EvalSettings, spaces: Spaces) -> str | None:
    if not spaces.roster:
        return None
    seats = "plays all agents, and scores their mean return"
    if settings.opponent:
        seats = f"plays each seat in turn against eval.opponent={settings.opponent}"
    actions = "samples its actions (eval.sample=true)" if settings.sample else "takes its most likely actions"
    risk = (
        " Where a game hides information, that is easy to exploit." if settings.opponent and not settings.sample else ""
    )
    return f"In evaluation the policy {seats}. It {actions}.{risk}"


class _TrainedRule:
    """Another run's policy, in one seat for one episode."""

    def __init__(self, policy: Policy, spaces: Spaces, sample: bool, seat: int) -> None:
        self.policy, self.spaces, self.sample, self.seat = policy, spaces, sample, seat
        self.state, self.episode_start = policy.initial_state(1), torch.ones(1, dtype=torch.bool)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        roster = self.spaces.roster
        assert roster
        tensors = to_tensors(stack([self.spaces.encode(*roster.view(self.seat, observation, info))]), CPU)
        with torch.random.fork_rng([]):
            randomness.seed_torch(np.random.randint(2**31), CPU)  # A rule's own generator is NumPy's.
            action, _, self.state = self.policy(tensors, self.state, self.episode_start, explore=self.sample)
        self.episode_start = torch.zeros_like(self.episode_start)
        return roster.own_action(self.seat, self.spaces.decode(action.numpy()[0]))


def take_seats(env: RecordedEnv, episode: int, opponent: MakeRule | None) -> None:
    """After `steps.prepare`. Against an opponent, the policy has the next seat in each episode."""
    game, played = env.game, env.env
    assert game and isinstance(played, PlayedEnv)
    game.scored_seat = episode % len(game.agents) if opponent else None
    rules: dict[int, Callable[..., Any]] = {}

    def choose(action: Any) -> Any:
        seat = game.mover
        make_rule = played.make_rule if game.scored_seat in (None, seat) else opponent
        if make_rule is None:
            return action
        if seat not in rules:
            rules[seat] = SeededRule(partial(make_rule, seat), played.seed * len(game.agents) + seat)
        return game.roster.common_action(seat, rules[seat](*game.waiting[seat]))

    played.choose = choose


class WithOwnMemories(Policy):
    """Gives each agent of a game a memory of its own. The last tensor of its state flags those who have yet to move."""

    def __init__(self, policy: Policy, agents: int) -> None:
        super().__init__()
        self.policy, self.agents = policy, agents

    def initial_state(self, batch: int) -> State:
        memories = (each.unflatten(0, (batch, -1)).clone() for each in self.policy.initial_state(batch * self.agents))
        return *memories, torch.ones(batch, self.agents, dtype=torch.bool, device=self.device)

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        movers = torch.arange(len(episode_start), device=episode_start.device), observation[AGENT_PART]
        memories, is_new = state[:-1], state[-1] | episode_start[:, None]
        decision = self.policy(observation, tuple(each[movers] for each in memories), is_new[movers], explore)
        memories = tuple(each.index_put(movers, new) for each, new in zip(memories, decision.state, strict=True))
        is_new[movers] = False
        return decision._replace(state=(*memories, is_new))
