"""Playing a policy in a batch of envs to gather segments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from rlrun.envs.batch import TRAINING, Envs, Episode, Transition, check_observation, check_transition
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.errors import RunError
from rlrun.experience.segment import Segment
from rlrun.nets.policy import CPU, Policy, State, Tensors, to_device, to_tensors
from rlrun.system.compiled import Compiled
from rlrun.system.cpu import one_thread
from rlrun.system.stopwatch import Seconds, Stopwatch

WORKERS_CHANGED = "the envs were divided among processes in another way"


class Collected(NamedTuple):
    """A segment, with what is logged about it."""

    segment: Segment  # on the CPU
    episodes: list[Episode]  # that ended in it
    metrics: dict[str, float]
    seconds: Seconds


class Source(Protocol):
    """Where segments come from."""

    @property
    def unfinished_steps(self) -> int: ...

    def start(self, restarts: int = 0) -> None:
        """Begin new episodes. Each count of `restarts` has its own seeds, so that none is played twice."""

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        """Play until a segment is ready to be taken. False after a pause, which loses no step."""

    def take(self) -> Collected: ...

    def state_dict(self) -> dict[str, Any]:
        """It includes `restarts`."""

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        """Put the envs back where they were. If that can't be done, start new episodes and say why."""

    def close(self) -> None: ...


@dataclass
class _Step:
    observation: Arrays
    episode_start: NDArray[np.bool_]
    state: State
    action: NDArray[Any]
    extras: Tensors
    result: Transition


class Collector:
    """A `Source` that plays in this process."""

    def __init__(self, envs: Envs, spaces: Spaces, policy: Policy, seed: int, first_env: int = 0) -> None:
        self.envs, self.spaces, self.policy, self.seed = envs, spaces, policy, seed
        self.indices = range(first_env, first_env + envs.num_envs)  # among all the envs of the run
        self.device, self.act = policy.device, Compiled(policy)
        self.unfinished: list[_Step] = []  # of the segment being gathered
        self.stopwatch = Stopwatch()

    @property
    def unfinished_steps(self) -> int:
        return len(self.unfinished) * self.envs.num_envs

    def start(self, restarts: int = 0) -> None:
        count = self.envs.num_envs
        self.restarts = restarts
        self.observation = self.envs.reset([(self.seed, TRAINING, index, restarts) for index in self.indices])
        check_observation(self.observation, self.spaces)
        self.episode_start = np.ones(count, bool)
        self.state = self.policy.initial_state(count)
        self.unfinished = []

    @one_thread()
    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        while len(self.unfinished) < length:
            if should_pause():
                return False
            self._step()
        return True

    def take(self) -> Collected:
        steps, self.unfinished = self.unfinished, []
        episodes = [episode for step in steps for episode in step.result.episodes]
        with self.stopwatch.timing("acting"):
            segment = self._assemble(steps)
        return Collected(segment, episodes, {}, self.stopwatch.take())

    def close(self) -> None:
        self.envs.close()

    def _step(self) -> None:
        with self.stopwatch.timing("acting"), torch.inference_mode():  # An env may train a network of its own.
            observation = to_tensors(self.observation, self.device)
            episode_start = to_device(torch.from_numpy(self.episode_start), self.device)
            decision = self.act(observation, self.state, episode_start, explore=True)
            action = decision.action.cpu().numpy()
        if action.dtype.kind == "f" and not np.isfinite(action).all():
            raise RunError("the policy's action is not finite")
        with self.stopwatch.timing("env"):
            self.envs.send(action)
            result = self.envs.receive()
            check_transition(result, self.spaces)
        self.unfinished.append(_Step(self.observation, self.episode_start, self.state, action, decision.extras, result))
        self.observation, self.state = result.observation, decision.state
        self.episode_start = result.terminated | result.truncated

    def _assemble(self, steps: list[_Step]) -> Segment:
        def over_time(arrays: list[NDArray[Any]]) -> torch.Tensor:
            return torch.from_numpy(np.array(arrays))

        def on_host(state: State) -> State:
            return tuple(each.to(CPU, copy=True) for each in state)  # Autograd refuses what inference mode made.

        finals = [final for step in steps for final in step.result.final_observations]
        no_finals = {name: array[:0] for name, array in self.observation.items()}
        return Segment(
            observation=to_tensors(stack([step.observation for step in steps]), CPU),
            action=over_time([step.action for step in steps]),
            reward=over_time([step.result.reward for step in steps]),
            terminated=over_time([step.result.terminated for step in steps]),
            truncated=over_time([step.result.truncated for step in steps]),
            episode_start=over_time([step.episode_start for step in steps]),
            extras={name: torch.stack([step.extras[name] for step in steps]).cpu() for name in steps[0].extras},
            first_state=on_host(steps[0].state),
            last_state=on_host(self.state),
            final_observation=to_tensors(stack(finals) if finals else no_finals, CPU),
            last_observation=to_tensors(self.observation, CPU),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "restarts": self.restarts,
            "histories": self.envs.histories(),
            "observation": self.observation,
            "episode_start": self.episode_start,
            "state": self.state,
            "unfinished": [vars(step) | {"result": vars(step.result)} for step in self.unfinished],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        if obstacle := self._replay(saved):
            self.start(saved["restarts"] + 1)
            return obstacle
        self.restarts, self.observation = saved["restarts"], saved["observation"]
        self.episode_start, self.state = saved["episode_start"], saved["state"]
        self.unfinished = [_Step(**step | {"result": Transition(**step["result"])}) for step in saved["unfinished"]]
        return None

    def _replay(self, saved: dict[str, Any]) -> str | None:
        if "histories" not in saved:
            return WORKERS_CHANGED
        if reasons := [history for history in saved["histories"] if isinstance(history, str)]:
            return reasons[0]
        for index, reached in enumerate(self.envs.restore(saved["histories"])):
            stored = {name: batch[index] for name, batch in saved["observation"].items()}
            # Stacking pads a graph as the stored batch did.
            if reached is None or not all(np.array_equal(*pair) for pair in stack([reached, stored]).values()):
                return "the env is not deterministic: the same seed and actions led to another state"
        return None
