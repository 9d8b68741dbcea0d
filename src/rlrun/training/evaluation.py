"""Measuring a policy on envs of its own, in a way that leaves training untouched."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch

from rlrun.config.schema import Settings
from rlrun.envs.batch import (
    FINAL_EVALUATION,
    Envs,
    Episode,
    check_observation,
    check_transition,
    episode_seed,
    join,
    summarise,
)
from rlrun.envs.build import EnvFacts
from rlrun.envs.factory import make_envs
from rlrun.envs.spaces import Arrays, concatenate
from rlrun.nets.policy import Policy, to_tensors
from rlrun.runs import randomness
from rlrun.runs.scores import episode_means, success_rate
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

    def __init__(self, settings: Settings, facts: EnvFacts, stop: StopRequest | None = None) -> None:
        self.settings, self.spaces, self.stop = settings, facts.spaces, stop or StopRequest()
        self.max_steps = settings.eval.max_steps or facts.time_limit or DEFAULT_MAX_STEPS
        self.envs: list[Envs] = []  # of one env each, so that those that are done needn't step

    def run(self, policy: Policy, episodes: int, purpose: int = FINAL_EVALUATION) -> Evaluation:
        env = self.settings.env
        count = min(episodes, env.workers or env.num_envs, MOST_ENVS)
        with randomness.isolated(episode_seed((self.settings.seed, purpose), 0), policy.device):
            self.envs += [make_envs(env, self.spaces, 1) for _ in range(count - len(self.envs))]
            return self.play(policy, self.envs[:count], episodes, purpose)

    def play(
        self,
        policy: Policy,
        envs: list[Envs],
        episodes: int,
        purpose: int,
        before_step: Callable[[], Any] | None = None,
    ) -> Evaluation:
        """Episode N has its own seed and env. Taking the first to finish would favour short episodes."""

        def first_observation(one_env: Envs, episode: int) -> Arrays:
            observation = one_env.reset([(self.settings.seed, purpose, episode)])
            check_observation(observation, self.spaces)
            return observation

        running = [
            _EvalEnv(one_env, list(range(index, episodes, len(envs))), first_observation(one_env, index))
            for index, one_env in enumerate(envs)
        ]
        finished: dict[int, Episode] = {}
        cut, device = 0, policy.device
        state, episode_start = policy.initial_state(len(running)), np.ones(len(running), bool)
        while running:
            self.stop.raise_if_requested()
            if before_step:
                before_step()
            observation = to_tensors(concatenate([env.observation for env in running]), device)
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
            check_transition(joined, self.spaces)

            episode_start = joined.terminated | joined.truncated
            for index, (env, result) in enumerate(zip(running, results, strict=True)):
                env.observation = result.observation
                env.total_reward += float(result.reward[0])
                env.length += 1
                if result.episodes or env.length >= self.max_steps:
                    cut += not result.episodes
                    episode = result.episodes[0] if result.episodes else summarise(env.total_reward, env.length, {})
                    finished[env.remaining.pop(0)] = episode
                    env.total_reward, env.length, episode_start[index] = 0.0, 0, True
                    if env.remaining:
                        env.observation = first_observation(env.envs, env.remaining[0])
            playing = [index for index, env in enumerate(running) if env.remaining]
            if len(playing) < len(running):
                running, episode_start = [running[index] for index in playing], episode_start[playing]
                state = tuple(each[playing] for each in state)
        if cut:
            log.warning(
                "%d of %d evaluation episodes were cut at %d steps (eval.max_steps).",
                cut,
                episodes,
                self.max_steps,
            )
        return Evaluation([finished[index] for index in range(episodes)], cut)

    def close(self) -> None:
        for envs in self.envs:
            envs.close()
