"""Noting a policy's episodes in the env's own units, and writing them as a `.npz` file or a Minari dataset."""

import re
import shutil
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Tuple

from rlrun.data.formats import ACTIONS, MASKS, METADATA, NEXT, OBSERVATIONS
from rlrun.data.loading import GRAPH_ARRAYS
from rlrun.envs.adapters.local import RecordedEnv
from rlrun.envs.graphs import padded
from rlrun.envs.interface import as_reward, layers
from rlrun.envs.parts import dotted, leaves
from rlrun.envs.spaces import MASK, Arrays, Spaces, stack
from rlrun.errors import RunError, UsageError, import_extra
from rlrun.runs.files import read_json, replacing, require_writable

NUMERIC = Box | Discrete | MultiDiscrete | MultiBinary
AUTHOR = "rlrun"


class Episode(NamedTuple):
    """By D4RL's names."""

    seen: Arrays  # [step + 1, ...]: the observations and masks
    done: Arrays  # [step, ...]: the actions, rewards and endings
    spaces: tuple[gym.Space[Any], gym.Space[Any]]


class Noting(gym.Wrapper[Any, Any, Any, Any]):
    """Notes each episode, with the parts that the policy ignores, as another may read them."""

    def __init__(self, env: gym.Env[Any, Any], spaces: Spaces) -> None:
        super().__init__(env)
        self.spaces = spaces

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.seen, self.done = [self._seen(observation, info)], list[Arrays]()
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken = dict(_arrays(ACTIONS, self.action_space, action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.seen.append(self._seen(observation, info))
        self.done.append(taken | {"rewards": np.array(as_reward(reward)), "terminals": np.array(bool(terminated))})
        return observation, reward, terminated, truncated, info

    def _seen(self, observation: Any, info: dict[str, Any]) -> Arrays:
        arrays, spaces = dict(_arrays(OBSERVATIONS, self.observation_space, observation)), self.spaces
        return arrays | ({MASKS: spaces.masks.read(observation, info, spaces.actions)} if spaces.masked else {})

    def episode(self) -> Episode:
        """An episode that has not terminated was cut, be it by the env or by the evaluation."""
        seen, done = stack(self.seen), stack(self.done)
        done["timeouts"] = (np.arange(len(self.done)) == len(self.done) - 1) & ~done["terminals"]
        return Episode(seen, done, (_numeric(self.observation_space), _numeric(self.action_space)))


def start_noting(env: RecordedEnv) -> None:
    """Before any other wrapper is added, so that it sees the actions of a rule."""
    if not any(isinstance(layer, Noting) for layer in layers(env.env)):
        env.env = Noting(env.env, env.spaces)


def noted_episode(env: RecordedEnv) -> Episode:
    return next(layer for layer in layers(env.env) if isinstance(layer, Noting)).episode()


def _arrays(root: str, space: gym.Space[Any], tree: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in leaves(space):
        value, name = tree, dotted(root, path)
        for key in path if isinstance(leaf, NUMERIC | Graph) else ():
            value = value[key]
        if isinstance(leaf, NUMERIC):
            yield name, np.array(value, leaf.dtype).reshape(leaf.shape)
        elif isinstance(leaf, Graph):
            links = np.array([] if value.edge_links is None else value.edge_links, np.int64).reshape(-1, 2)
            nodes, edges = _rows(value.nodes, leaf.node_space), _rows(value.edges, leaf.edge_space)
            arrays = nodes, edges, links, np.array(len(nodes)), np.array(len(links))
            yield from zip((f"{name}.{key}" for key in GRAPH_ARRAYS), arrays, strict=True)


def _rows(values: Any, space: Any) -> Any:
    return (
        np.zeros(0)
        if space is None
        else np.array([] if values is None else values, space.dtype).reshape(-1, *space.shape)
    )


def _numeric(space: Any) -> Any:
    """Without text and graphs. The rest keeps its names, so a Tuple that loses a part becomes a Dict."""
    if not isinstance(space, Dict | Tuple):
        return deepcopy(space) if isinstance(space, NUMERIC) else None
    children = {
        str(key): _numeric(each) for key, each in (space.items() if isinstance(space, Dict) else enumerate(space))
    }
    kept = [(key, each) for key, each in children.items() if each is not None]
    if isinstance(space, Tuple) and len(kept) == len(children):
        return Tuple(children.values())
    return Dict(kept) if kept else None


def check_can_write(path: Path, spaces: Spaces) -> None:
    """Before the episodes are played."""
    if spaces.roster:
        raise UsageError(f"record={path}: a game's moves can be recorded only as a .csv file.")
    if path.suffix == ".npz":
        return require_writable(path, "record")
    import_extra("minari", "minari", "a Minari dataset")
    if spaces.has_graphs:
        raise UsageError(f"record={path}: Minari can't store graphs. Use record={path}.npz")
    folder = path / "data"
    is_ours = (folder / METADATA).is_file() and read_json(folder / METADATA).get("recorded_by") == AUTHOR
    if folder.exists() and not is_ours:
        raise UsageError(f"record={path}: {folder} exists, and is no earlier recording. Choose another place.")
    require_writable(path / METADATA, "record")


def write(path: Path, episodes: Sequence[Episode], source: str) -> None:
    """`source` says in words whose episodes they are."""
    if path.suffix == ".npz":
        return _write_npz(path, episodes)
    try:
        with TemporaryDirectory(prefix=".partial-", dir=path.absolute()) as temporary:
            _write_minari(Path(temporary, "data"), path.resolve().name, episodes, source)
            if (path / "data").exists():
                shutil.move(path / "data", Path(temporary, "earlier"))
            shutil.move(Path(temporary, "data"), path / "data")
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}") from error


def _write_npz(path: Path, episodes: Sequence[Episode]) -> None:
    def joined(parts: list[Any]) -> Any:
        are_alike = len({each.shape[1:] for each in parts}) == 1  # Only graphs differ.
        return np.concatenate(parts) if are_alike else padded([row for each in parts for row in each])

    arrays = {name: joined([each.done[name] for each in episodes]) for name in episodes[0].done}
    for name in episodes[0].seen:
        arrays[name] = joined([each.seen[name][:-1] for each in episodes])
        arrays[NEXT + name] = joined([each.seen[name][1:] for each in episodes])
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


def _write_minari(folder: Path, name: str, episodes: Sequence[Episode], source: str) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    observations, actions = episodes[0].spaces
    storage = MinariStorage.new(folder, observations, actions, jpeg_encoding=False)  # JPEG would change the pixels.
    storage.update_episodes(
        EpisodeBuffer(
            observations=_nested(OBSERVATIONS, observations, seen),
            actions=_nested(ACTIONS, actions, done),
            rewards=done["rewards"],
            terminations=done["terminals"],
            truncations=done["timeouts"],
            infos={MASK: seen[MASKS].astype(np.int8)} if MASKS in seen else None,
        )
        for seen, done, _ in episodes
    )
    name = re.sub(r"[^\w-]", "-", name)
    about = {"dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0", "algorithm_name": source}
    storage.update_metadata(about | {"minari_version": minari.__version__, "recorded_by": AUTHOR})


def _nested(name: str, space: gym.Space[Any], arrays: Arrays) -> Any:
    if isinstance(space, Dict):
        return {key: _nested(f"{name}.{key}", each, arrays) for key, each in space.items()}
    if isinstance(space, Tuple):
        return tuple(_nested(f"{name}.{index}", each, arrays) for index, each in enumerate(space))
    return arrays[name]
