"""Measuring a policy on envs of its own, in a way that leaves training untouched."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch

from rlrun.config.schema import Settings
from rlrun.envs.adapters import make_one_env
from rlrun.envs.batch import (
    FINAL_EVALUATION,
    PERIODIC_EVALUATION,
    Envs,
    Episode,
    Restarts,
    SeedKey,
    check_observation,
    check_step,
    episode_seed,
    join,
    summarise,
)
from rlrun.envs.env_calls import close_env
from rlrun.envs.spaces import Arrays, Spaces, concatenate
from rlrun.evaluation.scores import episode_means, success_rate
from rlrun.nets.policy import Policy, to_tensors
from rlrun.runs import randomness
from rlrun.runs.console import SECONDS_BETWEEN_LINES
from rlrun.system.signals import StopRequest

log = logging.getLogger(__name__)

DEFAULT_MAX_STEPS = 10_000
MOST_ENVS = 10


@dataclass(frozen=True)
class Evaluation:
    """The episodes of one evaluation."""

    episodes: list[Episode]
    cut: int  # episodes that reached `eval.max_steps`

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


@dataclass
class _EvalEnv:
    """One env working through its share of the episodes."""

    envs: Envs
    remaining: list[int]  # the first is being played
    observation: Arrays
    total_reward: float = 0.0
    length: int = 0


class Evaluator:
    """Runs evaluation episodes on envs and seeds that training never uses."""

    def __init__(
        self, settings: Settings, spaces: Spaces, time_limit: int | None, stop: StopRequest | None = None
    ) -> None:
        self.settings, self.spaces, self.stop = settings, spaces, stop or StopRequest()
        self.max_steps = settings.eval.max_steps or time_limit or DEFAULT_MAX_STEPS
        self.envs: list[Envs] = []  # of one env each, so that those that are done needn't step
        self.restarts = Restarts(settings.env.max_restarts)

    def run(self, policy: Policy, episodes: int, purpose: int = FINAL_EVALUATION) -> Evaluation:
        env = self.settings.eval_env
        count = min(episodes, env.workers or env.num_envs, MOST_ENVS)
        finished: dict[int, Evaluation] = {}
        with randomness.isolated(episode_seed((self.settings.eval_seed, purpose), 0), policy.device):
            while True:
                try:
                    while len(self.envs) < count:
                        self.envs.append(make_one_env(env, self.spaces, self.copy(len(self.envs))))
                    return self.play(policy, self.envs[:count], episodes, purpose, finished=finished)
                except Exception as error:
                    if not self.restarts.take(error):
                        raise
                    self.close()

    def copy(self, number: int) -> SeedKey:
        """What its env with that number draws when it is built."""
        return self.settings.eval_seed, FINAL_EVALUATION, number

    def obstacle(self, policy: Policy) -> str | None:
        """Why no env can be opened beside the only one that trains, as with a robot."""
        if self.envs or self.settings.env.num_envs > 1:
            return None
        with randomness.isolated(episode_seed((self.settings.eval_seed, PERIODIC_EVALUATION), 0), policy.device):
            try:
                self.envs.append(make_one_env(self.settings.eval_env, self.spaces, self.copy(0)))
                self.envs[0].reset([(self.settings.eval_seed, PERIODIC_EVALUATION, 0)])
            except Exception as error:
                self.close()
                return f"{type(error).__name__}: {error}".strip().splitlines()[-1]
        return None

    def play(
        self,
        policy: Policy,
        envs: list[Envs],
        episodes: int,
        purpose: int,
        before_step: Callable[[], Any] | None = None,
        finished: dict[int, Evaluation] | None = None,
    ) -> Evaluation:
        """Episode N has its own seed and env. Taking the first to finish would favour short episodes.

        Episodes are added to `finished` one by one, and those that it has are not played again.
        """

        def first_observation(one_env: Envs, episode: int) -> Arrays:
            observation = one_env.reset([(self.settings.eval_seed, purpose, episode)])
            check_observation(observation, self.spaces)
            return observation

        finished, device = {} if finished is None else finished, policy.device
        wanted = [episode for episode in range(episodes) if episode not in finished]
        running = [
            _EvalEnv(one_env, wanted[index :: len(envs)], first_observation(one_env, wanted[index]))
            for index, one_env in enumerate(envs[: len(wanted)])
        ]
        state, episode_start = policy.initial_state(len(running)), np.ones(len(running), bool)
        line_due = time.monotonic() + SECONDS_BETWEEN_LINES
        while running:
            self.stop.raise_if_requested()
            if before_step:
                before_step()
            if time.monotonic() > line_due:
                line_due = time.monotonic() + SECONDS_BETWEEN_LINES
                log.info("Evaluating: %d of %d episodes are done.", len(finished), episodes)
            arrays = concatenate([env.observation for env in running])
            self.spaces.monitor.check(arrays)
            observation = to_tensors(arrays, device)
            with torch.no_grad():
                action, _, state = policy(
                    observation,
                    state,
                    torch.from_numpy(episode_start).to(device),
                    explore=self.settings.eval.sample,
                )
            actions = action.cpu().numpy()
            for index, env in enumerate(running):
                env.envs.send(actions[index : index + 1])
            results = [env.envs.receive() for env in running]
            joined = join(results)
            check_step(joined, self.spaces)

            episode_start = joined.terminated | joined.truncated
            for index, (env, result) in enumerate(zip(running, results, strict=True)):
                env.observation = result.observation
                env.total_reward += float(result.reward[0])
                env.length += 1
                if result.episodes or env.length >= self.max_steps:
                    episode = result.episodes[0] if result.episodes else summarise(env.total_reward, env.length, {})
                    finished[env.remaining.pop(0)] = Evaluation([episode], cut=not result.episodes)
                    env.total_reward, env.length, episode_start[index] = 0.0, 0, True
                    if env.remaining:
                        env.observation = first_observation(env.envs, env.remaining[0])
            playing = [index for index, env in enumerate(running) if env.remaining]
            if len(playing) < len(running):
                running, episode_start = [running[index] for index in playing], episode_start[playing]
                state = tuple(each[playing] for each in state)
        if cut := sum(each.cut for each in finished.values()):
            log.warning(
                "%d of %d evaluation episodes were cut at %d steps (eval.max_steps).",
                cut,
                episodes,
                self.max_steps,
            )
        return Evaluation([finished[index].episodes[0] for index in range(episodes)], cut)

    def close(self) -> None:
        while self.envs:
            close_env(self.envs.pop())
