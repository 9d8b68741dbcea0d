"""Reading `.npz` files, Minari datasets and runs' replay buffers. Nothing in them is unpickled or imported."""

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.envs.parts import dotted
from rlrun.envs.spaces import MASK, Arrays, Spaces
from rlrun.errors import UsageError, import_extra, message_of
from rlrun.experience.ring import Ids
from rlrun.nets.actions import action_rows
from rlrun.runs import checkpoints
from rlrun.runs.folder import RunFolder
from rlrun.system.machine import memory_limit

OBSERVATIONS, ACTIONS, MASKS, NEXT = "observations", "actions", "action_masks", "next_"
KNOWN = OBSERVATIONS, ACTIONS, MASKS, NEXT + OBSERVATIONS, NEXT + MASKS, "rewards", "terminals", "timeouts"
SYNONYMS = {"terminations": "terminals", "terminated": "terminals", "truncations": "timeouts", "truncated": "timeouts"}
METADATA = "metadata.json"


@dataclass
class Recording:
    """A data set as it is stored: D4RL's arrays, with a row for each step, and `observations.KEY` for a part."""

    arrays: Arrays
    digest: str
    finals: Arrays = field(default_factory=dict)  # a row for each episode, in place of the `next_` arrays
    spaces: Spaces | tuple[gym.Space[Any], gym.Space[Any]] | None = None  # if it says which it has
    has_clipped_rewards: bool = False
    unknown: list[str] = field(default_factory=list)  # the names of other arrays, which were not read


def read(path: Path) -> Recording:
    minari = next((each for each in (path / "data", path) if (each / METADATA).is_file()), None)
    try:
        if path.is_file():
            return _read_npz(path)
        if minari:
            return _read_minari(minari)
        if RunFolder(path).holds_run():
            return _read_replay(RunFolder.open(path))
    except UsageError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        raise UsageError(f"it can't be read: {message_of(error)}") from error
    problem = "this folder holds no data set" if path.exists() else "there is no such file or folder"
    raise UsageError(f"{problem}. Give a .npz file, a Minari dataset's folder, or a run with a replay buffer.")


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Of a Dict's or a Tuple's value, by dotted names."""
    if isinstance(value, Mapping | tuple) and not isinstance(value, gym.spaces.GraphInstance):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from named_leaves(f"{name}.{key}", child)
    else:
        yield name, value


def _digest(*files: Path) -> str:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _require_memory(size: int) -> None:
    if size > (limit := memory_limit()):
        raise UsageError(f"it needs {size / 1e9:,.1f} GB of memory, and the limit here is {limit / 1e9:,.1f} GB.")


def _read_npz(path: Path) -> Recording:
    if not zipfile.is_zipfile(path):
        raise UsageError("it is not a whole .npz file. numpy.savez writes one.")
    recording = Recording({}, _digest(path))
    with np.load(path, allow_pickle=False) as file:
        names = {key: SYNONYMS.get(key, key.replace("/", ".")) for key in file}
        recording.unknown = [key for key, name in names.items() if name.partition(".")[0] not in KNOWN]
        wanted = {key: name for key, name in names.items() if key not in recording.unknown}
        _require_memory(sum(each.file_size for each in file.zip.infolist() if each.filename[:-4] in wanted))
        for key, name in wanted.items():
            try:
                recording.arrays[name] = file[key]
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise UsageError(
                    f"{key} holds Python objects, which would have to be unpickled.\n"
                    f"Save numbers, and each part of a Dict or Tuple as an array of its own: {name}.KEY"
                ) from None
    return recording


def _read_minari(folder: Path) -> Recording:
    storages = import_extra("minari.dataset.minari_storage", "minari", "a Minari dataset").MinariStorage
    if not storages.read_raw_metadata(folder).keys() >= {"observation_space", "action_space"}:
        raise UsageError(f"its {METADATA} lacks the spaces, and rlrun won't import the env that it names to find them.")
    storage = storages.read(folder)
    steps, episodes, filled = storage.total_steps, storage.total_episodes, 0
    digest = _digest(*sorted(each for each in folder.rglob("[!.]*") if each.is_file()))
    recording = Recording({}, digest, spaces=(storage.observation_space, storage.action_space))
    arrays, finals = recording.arrays, recording.finals
    for number, episode in enumerate(storage.get_episodes(range(episodes))):
        length = len(episode["rewards"])
        is_last = np.arange(length) == length - 1
        terminals = is_last & episode["terminations"].astype(bool)
        seen = dict(named_leaves(OBSERVATIONS, episode["observations"]))
        seen |= {MASKS: infos[MASK]} if MASK in (infos := episode.get("infos") or {}) else {}
        seen = {name: each for name, each in seen.items() if isinstance(each, np.ndarray)}  # Text comes in lists.
        own = dict(named_leaves(ACTIONS, episode["actions"])) | {name: each[:-1] for name, each in seen.items()}
        own |= {"rewards": episode["rewards"], "terminals": terminals, "timeouts": is_last & ~terminals}
        if not arrays:
            _require_memory(steps * sum(each[:1].nbytes for each in own.values()))
            arrays |= {name: np.zeros((steps, *each.shape[1:]), each.dtype) for name, each in own.items()}
            finals |= {name: np.zeros((episodes, *each.shape[1:]), each.dtype) for name, each in seen.items()}
        for name, column in arrays.items():
            if (shape := np.shape(own.get(name, ()))) != (length, *column.shape[1:]) or filled + length > steps:
                raise UsageError(f"episode {number}'s {name} have the shape {shape}, which doesn't fit the rest.")
            arrays[name] = column.astype(np.result_type(column, own[name]), copy=False)  # The first may be all ints.
            arrays[name][filled : filled + length] = own[name]
        for name, column in finals.items():
            finals[name] = column.astype(arrays[name].dtype, copy=False)
            finals[name][number] = seen[name][-1]
        filled += length
    if filled != steps:
        raise UsageError(f"its {METADATA} counts {steps:,} steps, but its episodes have {filled:,}.")
    return recording


class Stacks:
    """Stands in for an array of frame stacks, and holds each frame once."""

    def __init__(self, frames: NDArray[Any], rows: Ids) -> None:
        self.frames, self.rows = frames, rows
        self.shape, self.dtype = (*rows.shape, *frames.shape[1:]), frames.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return self.frames[self.rows[index]]


def _read_replay(run: RunFolder) -> Recording:
    """See `experience.replay` for the rows."""
    store = checkpoints.Checkpoints(run.checkpoints)
    checkpoint = store.latest(with_rows=True)
    if not checkpoint or not (shards := checkpoint["pieces"]):
        raise UsageError(
            f"this run has stored no replay buffer.\nTo record its policy: rlrun eval {run.path} record=episodes.npz"
        )
    files, spaces = list(map(store.shards.path, shards)), Spaces.from_dict(checkpoint["spaces"])
    _require_memory(sum(each.stat().st_size for each in files))
    oldest, columns = shards[0][0], dict[str, Any]()
    for (start, stop), file in zip(shards, files, strict=True):
        for name, rows in checkpoints.read(file)["columns"].items():
            if name not in columns:
                columns[name] = np.empty((shards[-1][1] - oldest, *rows.shape[1:]), rows.dtype)
            columns[name][start - oldest : stop - oldest] = rows

    earlier = columns.pop("earlier") - oldest
    steps, is_last = _in_episodes(earlier)
    before, terminals = earlier[steps], columns["terminated"][steps]
    after = np.column_stack([before[is_last, 1:], steps[is_last]])
    arrays = {"rewards": columns["reward"][steps], "terminals": terminals, "timeouts": is_last & ~terminals}
    rows = action_rows(spaces.actions, columns.pop("sample")[steps])
    for path, (leaf, place) in spaces.actions.columns.items():
        arrays[dotted(ACTIONS, path)] = rows[:, place].reshape(-1, *leaf.shape)
    finals = {}
    for part in spaces.parts:
        name, frames = dotted(OBSERVATIONS, part.path), columns.pop(part.name)
        arrays[name] = frames[before[:, 0]] if before.shape[1] == 1 else Stacks(frames, before)
        finals[name] = frames[after].reshape(-1, *part.shape)
    if spaces.masked:
        arrays[MASKS], finals[MASKS] = columns[MASK][before[:, -1]], columns[MASK][after[:, -1]]
    return Recording(arrays, _digest(*files), finals, spaces, bool(run.config()["algo"].get("clip_rewards")))


def _in_episodes(earlier: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """The rows that are whole steps, episode by episode, and which of them is its episode's last."""
    is_step = earlier[:, 0] >= 0
    root = np.where(is_step, earlier[:, -1], np.arange(len(earlier)))
    while not np.array_equal(further := root[root], root):  # Each round looks twice as far back.
        root = further
    steps = np.flatnonzero(is_step)[root[is_step].argsort(stable=True)]
    return steps, np.diff(root[steps], append=-1) != 0
