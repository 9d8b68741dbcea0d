"""`teacher=RUN`: another run's policy labels the states that the student reaches."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlrun.agent import SavedPolicy
from rlrun.algos.baselines import RulePolicy
from rlrun.algos.bc import LABEL
from rlrun.compose.named_code import named_code
from rlrun.config.schema import EnvSettings, Settings
from rlrun.envs.adapters import make_envs
from rlrun.envs.adapters.local import LocalEnvs, RecordedEnv
from rlrun.envs.atari import uses_vector_env
from rlrun.envs.batch import TRAINING, Envs
from rlrun.envs.interface import layers
from rlrun.envs.make import trial_copy
from rlrun.envs.parts import Part, describe_parts
from rlrun.envs.spaces import MASK, Spaces, stack
from rlrun.errors import UsageError
from rlrun.evaluation.steps import SeededRule
from rlrun.experience.collector import Collector
from rlrun.experience.source import EnvStates
from rlrun.nets.actions import samples_of
from rlrun.nets.policy import Decision, Policy, State, Tensors, to_device, to_tensors
from rlrun.runs.sources import imported_source, meaning, with_imports
from rlrun.system.imports import import_target


class Teacher:
    """A run's last policy, and where in the student's env it finds its observations.

    `depth` counts the wrappers that lie outside them. It is None if they are among the student's own parts.
    """

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self.name = f"teacher={settings.teacher}"
        saved = SavedPolicy(str(settings.teacher), needs_env=False)
        self.policy, self.spaces, self.env = saved.policy, saved.spaces.for_actor, saved.stored.env
        self.make_rule = saved.policy.make_rule if isinstance(saved.policy, RulePolicy) else None
        algo = saved.stored.algo
        modules = [each.module for each in named_code(algo.to_dict(), "algo")]
        code = [meaning(each.content) for each in with_imports(modules, imported_source)]
        digest = hashlib.sha256(repr([algo.name, getattr(algo, "policy", None), code]).encode())
        for weights in self.policy.state_dict().values():
            digest.update(weights.numpy().tobytes())
        self.digest = digest.hexdigest()[:16]

        masked = self.spaces.masked or spaces.masked  # A student's masks bind a teacher that had none, too.
        replace(spaces, actions=self.spaces.actions, masked=masked).require_same(spaces, self.name)
        lacking = {each.target for each in self.env.wrappers} - {each.target for each in settings.env.wrappers}
        if lacking and self.env.id == settings.env.id:  # They may change the units, and keep the shapes.
            raise UsageError(
                f"{self.name} sees its env through {', '.join(sorted(lacking))}. Add that to env.wrappers."
            )
        is_at_hand = not self.make_rule and _outline(self.spaces.parts) <= _outline(spaces.parts)
        is_same_env = (self.env.id, self.env.wrappers) == (settings.env.id, settings.env.wrappers)
        if spaces.roster and not is_at_hand:
            raise UsageError(f"{self.name}: in a game, the teacher must be a network that has the same observations.")
        self.depth, self.note = None, None
        if not (is_at_hand and (is_same_env or spaces.roster)):
            depth, self.note = self._find(settings.env)
            self.depth = None if is_at_hand and not depth else depth

    def _find(self, env: EnvSettings) -> tuple[int, str | None]:
        """The outermost layer that has its parts: best with their bounds, and within the student's own wrappers."""
        others = [import_target(each.target, "env.wrappers") for each in env.wrappers if each not in self.env.wrappers]
        with trial_copy(env) as (made, _):
            all_layers, ranks = list(layers(made)), {}
            for depth, layer in enumerate(all_layers):
                with suppress(UsageError):  # It lacks a part that the teacher ignored, or has one that can't be read.
                    parts = describe_parts(layer.observation_space, self.env.ignore)
                    if _outline(self.spaces.parts) <= _outline(parts) and layer.action_space == made.action_space:
                        has_other_bounds = not _outline(self.spaces.parts, True) <= _outline(parts, True)
                        ranks[depth] = sum(type(each) in others for each in all_layers[depth:]), has_other_bounds, depth
        if not ranks:
            wanted = ", ".join(f"{part.name} {list(part.sizes or part.shape)}" for part in self.spaces.parts)
            raise UsageError(
                f"{self.name} reads {wanted}, which neither this env nor any env within its wrappers gives.\n"
                "Give the student the teacher's env, and hide parts with env.ignore, env.wrappers or env.pixels."
            )
        depth = min(ranks.values())[-1]
        outside = type(all_layers[depth - 1]).__name__
        return depth, f"The teacher reads the observations from within the wrapper {outside}." if depth else None


def _outline(parts: tuple[Part, ...], with_bounds: bool = False) -> set[Any]:
    return {(part.path, part.shape, part.sizes, part.starts, with_bounds and (part.low, part.high)) for part in parts}


class Tap(gym.Wrapper[Any, Any, Any, Any]):
    """Has an `answer` for each observation: a rule's action, or else a copy of the parts that a network reads.

    A resume replays the episode through it, which restores a rule's memory too.
    """

    def __init__(self, env: gym.Env[Any, Any], spaces: Spaces, make_rule: Callable[[], Any] | None) -> None:
        super().__init__(env)
        self.spaces, self.make_rule = spaces, make_rule

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.rule = self.make_rule and SeededRule(self.make_rule, seed or 0)
        self._see(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not (terminated or truncated):
            self._see(observation, info)
        return observation, reward, terminated, truncated, info

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        if not self.rule:
            self.answer = self.spaces.encode_parts(observation)
            return
        action = self.rule(observation, info)
        parts = [np.ravel(reduce(getitem, path, action)) for path in self.spaces.actions.columns]
        self.answer = {LABEL: np.concatenate(parts)}


def _insert_tap(env: RecordedEnv, depth: int, spaces: Spaces, make_rule: Callable[[], Any] | None) -> None:
    outer = [env, *layers(env.env)][depth]
    outer.env = Tap(outer.env, spaces, make_rule)


def _answer(env: RecordedEnv) -> Any:
    return next(layer for layer in layers(env.env) if isinstance(layer, Tap)).answer


class TaughtCollector(Collector):
    """Records the teacher's action beside each of the student's. The teacher's memory travels as `noise`."""

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, teacher: Teacher, threads: int) -> None:
        self.teacher = teacher
        build = partial(self._build, settings, spaces, threads)
        super().__init__(build(), spaces, policy, settings.seed, 0, build, settings.env.max_restarts)
        teacher.policy.to(self.device)
        self.student, self.act = self.act, self._act_and_label  # type: ignore[assignment]

    def _build(self, settings: Settings, spaces: Spaces, threads: int) -> Envs:
        env, teacher, first = settings.env, self.teacher, (settings.seed, TRAINING, 0)
        history = settings.checkpoint.max_replay_steps
        if teacher.depth is None:
            return make_envs(env, spaces, env.num_envs, threads, history, first)
        if uses_vector_env(env):  # Only a plain env has layers.
            envs: Envs = LocalEnvs(env, spaces, env.num_envs, history, first=first)
        else:
            envs = make_envs(env, replace(spaces, batched=False), env.num_envs, threads, history, first)
        envs.apply(_insert_tap, teacher.depth, teacher.spaces, teacher.make_rule)
        return envs

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        super().start(restarts, env_states)
        self.noise = self.teacher.policy.initial_state(self.envs.num_envs)

    def _act_and_label(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        teacher, own = self.teacher, len(self.state)
        decision, memory = self.student(observation, state[:own], episode_start, explore=explore), state[own:]
        if teacher.depth is not None:
            mask = {MASK: observation[MASK]} if MASK in observation else {}
            observation = to_tensors(stack(self.envs.apply(_answer)), self.device) | mask
        if teacher.make_rule:
            action = observation[LABEL]
        else:
            action, _, memory = teacher.policy(observation, memory, episode_start, explore=False)
        label = torch.from_numpy(samples_of(self.spaces.actions, action.cpu().numpy().reshape(len(action), -1)))
        extras = decision.extras | {LABEL: to_device(label, self.device)}
        return Decision(decision.action, extras, (*decision.state, *memory))
