"""Measuring a policy on envs of its own, in a way that leaves training untouched."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlrun.algos.baselines import BaselineSettings, RulePolicy
from rlrun.config.schema import Settings
from rlrun.data import writing
from rlrun.envs.adapters import make_one_env
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.adapters.vector_env import VectorEnvs
from rlrun.envs.atari import uses_vector_env
from rlrun.envs.batch import (
    FINAL_EVALUATION,
    PERIODIC_EVALUATION,
    Envs,
    Episode,
    Restarts,
    SeedKey,
    episode_seed,
    join,
)
from rlrun.envs.boundary import close_env
from rlrun.envs.playing import has_lasting_changes
from rlrun.envs.probe import Probe
from rlrun.envs.spaces import Arrays, Spaces, concatenate
from rlrun.envs.vector_env import has_spare_envs
from rlrun.errors import RunError
from rlrun.evaluation.batch import first_episodes
from rlrun.evaluation.games import WithOwnMemories, make_opponent, take_seats
from rlrun.evaluation.scores import episode_means, success_rate
from rlrun.evaluation.steps import PREVIEW_STEPS, Step, as_csv, noted_steps, prepare
from rlrun.nets.policy import Policy, State, to_tensors
from rlrun.runs import randomness
from rlrun.runs.console import SECONDS_BETWEEN_LINES
from rlrun.system.signals import StopRequest

log = logging.getLogger(__name__)

DEFAULT_MAX_STEPS = 10_000
LONGEST_SEARCH = 20 * DEFAULT_MAX_STEPS  # for an episode's end; what a whole evaluation takes if there is none
MOST_ENVS = 10
SMALL_BATCH_COST = 0.125  # of a step of training's batch, as a simulator of a few envs is mostly overhead


@dataclass(frozen=True)
class Evaluation:
    """The episodes of one evaluation."""

    episodes: list[Episode]
    cut: int  # episodes that reached `eval.max_steps`
    steps: list[list[Step]]  # those that were noted of each episode
    data: list[writing.Episode]  # the same whole, if a data set is being recorded

    def summary(self) -> dict[str, Any]:
        returns = [episode["return"] for episode in self.episodes]
        means = episode_means(self.episodes)
        return {
            "eval_return": fmean(returns),
            "eval_return_std": pstdev(returns),
            "eval_episodes": len(returns),
            "eval_episodes_cut": self.cut,
            "eval_success_rate": success_rate(means),
            "eval_metrics": means,
        }

    def preview(self) -> str | None:
        """The start of the first episode, as CSV."""
        return as_csv([self.steps[0][:PREVIEW_STEPS]], is_preview=True) if self.steps[0] else None


@dataclass
class _Slot:
    """One env working through its share of the episodes."""

    number: int
    remaining: list[SeedKey]  # the first is being played
    observation: Arrays = field(default_factory=dict)
    length: int = 0


class Evaluator:
    """Plays episodes on envs and seeds that training never uses.

    Test episodes (`FINAL_EVALUATION`) follow `eval.seed`, so all runs share them. Validation episodes follow `seed`.
    """

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        time_limit: int | None,
        stop: StopRequest | None = None,
        probe: Probe | None = None,
    ) -> None:
        self.settings, self.spaces, self.stop = settings, spaces, stop or StopRequest()
        self.time_limit, self.probe = time_limit, probe or Probe()
        self.env_settings = self.probe.separated(settings.eval_env)
        self.longest_episode = 0  # that training has seen end
        self.notes_every_step = False  # Otherwise only the start of the first test episode is noted.
        self.records_data = False
        self.render_mode: str | None = None
        self.envs: dict[int, Envs] = {}  # of one env each, so that those that are done needn't step
        self.copies: dict[int, SeedKey] = {}  # what each of them drew from when it was built
        self.copies_differ, self.depends_on_order = False, self.probe.depends_on_order
        self.restarts = Restarts(settings.env.max_restarts)
        self.opponent = make_opponent(settings.eval, spaces)

    @property
    def max_steps(self) -> int:
        usual = self.time_limit or DEFAULT_MAX_STEPS
        return self.settings.eval.max_steps or (2 * self.longest_episode if self.longest_episode > usual else usual)

    def step_cost(self, episodes: int) -> float:
        """Of a step in one of so many episodes, in steps of training."""
        batch_step = SMALL_BATCH_COST * self.settings.env.num_envs if self.probe.is_batch else 0
        return max(1, batch_step / max(1, episodes))

    def rendering(self, render_mode: str) -> "Evaluator":
        """One that plays the same episodes one after another, on an env that draws."""
        self.close()  # Of some envs, only one can be open.
        other = copy(self)
        other.render_mode, other.envs, other.copies = render_mode, {}, {}
        return other

    def run(
        self,
        policy: Policy,
        episodes: int,
        purpose: int = FINAL_EVALUATION,
        before_step: Callable[[], Any] | None = None,
    ) -> Evaluation:
        seed = self.settings.eval_seed if purpose == FINAL_EVALUATION else self.settings.seed
        finished: dict[SeedKey, Evaluation] = {}
        keys: list[SeedKey] = [(seed, purpose, episode) for episode in range(episodes)]
        if self.spaces.roster and policy.initial_state(1):
            policy = WithOwnMemories(policy, self.spaces.agents)
        if self.depends_on_order:  # A used copy would bring along what it has played.
            self.close()
        with randomness.isolated(episode_seed((seed, purpose), 0), policy.device):
            while len(finished) < episodes:
                try:
                    if self._can_play_in_batch(policy):
                        self._play_in_batch(policy, keys, finished)
                    else:
                        self._play(policy, keys, finished, before_step)
                    if self._has_left_traces(purpose):
                        self.depends_on_order, finished = True, {}
                        self.close()
                except Exception as error:
                    if not self.restarts.take(error):
                        raise
                    self.close()
        cut = sum(each.cut for each in finished.values())
        if cut and purpose in (PERIODIC_EVALUATION, FINAL_EVALUATION):
            message = "%d of %d evaluation episodes were cut at %d steps (eval.max_steps)."
            log.warning(message, cut, episodes, self.max_steps)
        played = [finished[key] for key in keys]
        data = [episode for each in played for episode in each.data]
        return Evaluation([each.episodes[0] for each in played], cut, [each.steps[0] for each in played], data)

    def _has_left_traces(self, purpose: int) -> bool:
        """Some state moves only under a good policy, as a level does that rises with success."""
        if self.depends_on_order or self.render_mode or not self.probe.constants:
            return False
        copies = list(self.envs.values())[: None if purpose == FINAL_EVALUATION else 1]  # A reset may be slow.
        return any(any(each.apply(has_lasting_changes, self.probe.constants)) for each in copies)

    def find_episode_length(self, policy: Policy, purpose: int) -> int:
        """For a baseline, which has no training to show that long episodes do end. 0 if that is of no use."""
        if self.time_limit or self.settings.eval.max_steps or self.settings.steps <= DEFAULT_MAX_STEPS:
            return 0
        self.time_limit = min(self.settings.steps, LONGEST_SEARCH)
        try:
            trial = self.run(policy, 1, purpose)
        finally:
            self.time_limit = None
        return 0 if trial.cut else int(trial.episodes[0]["length"])

    def obstacle(self, policy: Policy) -> str | None:
        """Why no env can be opened beside the only one that trains, as with a robot."""
        if self.probe.exists_once or self.envs or self.settings.env.num_envs > 1:
            return self.probe.exists_once
        first = self.settings.seed, PERIODIC_EVALUATION, 0
        with randomness.isolated(episode_seed(first[:2], 0), policy.device):
            try:
                self._open(_Slot(0, [first])).reset([first])
            except Exception as error:
                self.close()
                return f"{type(error).__name__}: {error}".strip().splitlines()[-1]
        return None

    def _can_play_in_batch(self, policy: Policy) -> bool:
        is_watched = self.render_mode or self.notes_every_step or self.records_data
        return self.probe.is_batch and not (is_watched or isinstance(policy, RulePolicy) or self.depends_on_order)

    def _play_in_batch(self, policy: Policy, keys: list[SeedKey], finished: dict[SeedKey, Evaluation]) -> None:
        """Adds an episode for each env of a new batch, which brings along no curriculum from an earlier one."""
        wanted, settings = [key for key in keys if key not in finished], self.env_settings
        count, explore = min(len(wanted), settings.num_envs), self.settings.eval.sample
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()  # A simulator seeds them all.
        with torch.random.fork_rng(gpus), closing(VectorEnvs(settings, self.spaces, count, wanted[0])) as envs:
            played = first_episodes(envs, policy, wanted[0], count, self.max_steps, explore, self.stop)
        if not played:
            raise RunError(f"no evaluation episode was whole within {2 * self.max_steps:,} steps")
        for key, (episode, is_cut) in zip(wanted, played, strict=False):
            finished[key] = Evaluation([episode], is_cut, [[]], [])

    def _play(
        self,
        policy: Policy,
        keys: list[SeedKey],
        finished: dict[SeedKey, Evaluation],
        before_step: Callable[[], Any] | None,
    ) -> None:
        """Adds the episodes that `finished` lacks. Each env has a fixed share: the first to end are the shortest."""
        env, wanted = self.env_settings, [key for key in keys if key not in finished]
        is_alone = self.render_mode or self.probe.exists_once or self.depends_on_order
        count = 1 if is_alone else min(len(wanted), env.workers or env.num_envs, MOST_ENVS)
        if self.spaces.batched and any(self._open(_Slot(0, wanted)).apply(has_spare_envs)):
            count = 1  # Each copy would be a whole vector env.
        running = [_Slot(number, wanted[number::count]) for number in range(count)]
        for slot in running:  # first, so that subprocesses start side by side
            self._open(slot)
        for slot in running:
            self._begin_episode(slot, policy)
        self.device = policy.device  # Finding it at each step would take a tenth of the time.
        state, episode_start = policy.initial_state(count), np.ones(count, bool)
        line_due = time.monotonic() + SECONDS_BETWEEN_LINES
        while running:
            self.stop.raise_if_requested()
            if before_step:
                before_step()
            if time.monotonic() > line_due:
                line_due = time.monotonic() + SECONDS_BETWEEN_LINES
                log.info("Evaluating: %d of %d episodes are done.", len(finished), len(keys))
            actions, state = self._act(policy, running, state, episode_start)
            for index, slot in enumerate(running):
                self.envs[slot.number].send(actions[index : index + 1])
            results = [self.envs[slot.number].receive() for slot in running]
            joined = join(results)

            episode_start = joined.terminated | joined.truncated
            for index, (slot, result) in enumerate(zip(running, results, strict=True)):
                slot.observation = result.observation
                slot.length += 1
                if result.episodes or self._is_cut(slot):
                    episode = result.episodes[0] if result.episodes else self.envs[slot.number].episodes_so_far()[0]
                    steps = self._in_env(slot, noted_steps) or []
                    data = [self._in_env(slot, writing.noted_episode)] if self.records_data else []
                    finished[slot.remaining.pop(0)] = Evaluation([episode], not result.episodes, [steps], data)
                    episode_start[index] = True
                    if slot.remaining:
                        self._begin_episode(slot, policy)
            playing = [index for index, slot in enumerate(running) if slot.remaining]
            if len(playing) < len(running):
                running, episode_start = [running[index] for index in playing], episode_start[playing]
                state = tuple(each[playing] for each in state)

    def _is_cut(self, slot: _Slot) -> bool:
        """A step of a parallel game is a move of each agent."""
        if slot.length < self.max_steps:
            return False
        return not self.spaces.roster or self.envs[slot.number].episodes_so_far()[0]["length"] >= self.max_steps

    def _act(
        self, policy: Policy, slots: list[_Slot], state: State, episode_start: NDArray[np.bool_]
    ) -> tuple[NDArray[Any], State]:
        explore, device = self.settings.eval.sample, self.device
        if explore and self._is_shared(slots[0].remaining[0]):
            if len(slots) > 1:  # One by one, so that an episode's draws don't depend on what is played beside it.
                rows = [
                    self._act(policy, [slot], tuple(each[[row]] for each in state), episode_start[[row]])
                    for row, slot in enumerate(slots)
                ]
                actions, states = zip(*rows, strict=True)
                return np.concatenate(actions), tuple(map(torch.cat, zip(*states, strict=True)))
            randomness.seed_torch(episode_seed(slots[0].remaining[0], 1 + slots[0].length), device)
        arrays = concatenate([slot.observation for slot in slots])
        self.spaces.monitor.check(arrays)
        with torch.no_grad():
            starts = torch.from_numpy(episode_start).to(device)
            action, _, state = policy(to_tensors(arrays, device), state, starts, explore=explore)
        return action.cpu().numpy(), state

    def _is_shared(self, episode: SeedKey) -> bool:
        """Whether every run plays it, whatever its seed and its number of envs."""
        return episode[1] == FINAL_EVALUATION and self.settings.eval.seed is not None

    def _begin_episode(self, slot: _Slot, policy: Policy) -> None:
        envs, episode = self._open(slot), slot.remaining[0]
        limit = PREVIEW_STEPS if episode[1:] == (FINAL_EVALUATION, 0) else 0
        limit = self.max_steps * self.spaces.agents if self.notes_every_step else limit
        images = {part.name for part in self.spaces.parts if part.kind == "image"}
        make_rule = policy.make_rule if isinstance(policy, RulePolicy) else None
        if self.records_data:
            self._in_env(slot, writing.start_noting)
        if self._in_env(slot, prepare, limit, images, make_rule):
            self.copies_differ = not self.probe.carries_state  # whose episodes must follow each other on one copy
        if self.spaces.roster:
            self._in_env(slot, take_seats, episode[-1], self.opponent)
        slot.observation, slot.length = envs.reset([episode]), 0

    def _open(self, slot: _Slot) -> Envs:
        """The env for its next episode. If copies differ by what they draw, each shared episode has its own."""
        episode, settings = slot.remaining[0], self.env_settings
        wanted = (*episode, 0) if self._is_shared(episode) else (self.settings.seed, FINAL_EVALUATION, slot.number)
        if slot.number in self.envs and self.copies_differ and self.copies[slot.number] != wanted:
            close_env(self.envs.pop(slot.number))
        if slot.number not in self.envs:
            self.copies[slot.number] = wanted
            needs_plain_env = (
                self.notes_every_step or self.records_data or isinstance(self.settings.algo, BaselineSettings)
            )
            if self.render_mode or (needs_plain_env and uses_vector_env(settings)):
                self.envs[slot.number] = LocalEnvs(settings, self.spaces, 1, render_mode=self.render_mode, first=wanted)
            else:
                self.envs[slot.number] = make_one_env(settings, self.spaces, wanted)
        return self.envs[slot.number]

    def _in_env(self, slot: _Slot, function: Callable[..., Any], *arguments: Any) -> Any:
        """None unless the slot has a plain Gymnasium env."""
        return next(iter(self.envs[slot.number].apply(function, *arguments)), None)

    def close(self) -> None:
        while self.envs:
            close_env(self.envs.popitem()[1])
