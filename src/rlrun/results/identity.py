"""What tells runs of equal settings apart: their code, their data, and their history. Nothing here loads torch.

Each difference becomes a setting of the runs, such as `code.my_env.py`, so that groups are formed and named as ever.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from rlrun.compose.migration import GENERATIONS
from rlrun.compose.named_code import named_code
from rlrun.compose.trust import stored_code
from rlrun.config import keys
from rlrun.envs import probe
from rlrun.errors import UsageError, did_you_mean
from rlrun.results.stored import read_config
from rlrun.runs.folder import RunFolder
from rlrun.runs.sources import meaning, short_hash, stored_source, with_imports

KINDS = {
    "code": "their code differs",
    "given": "the env or the callbacks that were given from Python differ",
    "resumed": "a resume changed them along the way",
    "task": "the env behaves differently",
    "init_from": "they were fine-tuned from different experiments",
}


class Run(Protocol):
    """What is needed of a stored run."""

    folder: RunFolder
    seed: int
    summary: dict[str, Any]
    settings: dict[str, Any]
    is_older: bool


def tell_apart(env: str, runs: Sequence[Run], pool: Sequence[str] = ()) -> list[str]:
    """Add what differs to the settings of one env's runs, and say why. `pool` names differences to overlook."""
    _overlook_idle_safeguards(runs)
    known = {
        raw: each.summary["code_meanings"][name]
        for each in runs
        for name, raw in each.summary.get("code", {}).items()
        if name in each.summary.get("code_meanings", {})
    }
    traits = [traits_of(run.folder, run.summary, run.settings, known) for run in runs]
    for key in [
        key for key in traits[0] if all(each.get(key) == run.seed for each, run in zip(traits, runs, strict=True))
    ]:
        traits = [each | {key: None} for each in traits]  # It is the seed under another name.
    origins = {key: _name_origins(runs, key) for key in keys.PATHS}
    twins = [repr(sorted(run.settings.items())) for run in runs]
    differing = [key for key in dict.fromkeys(key for each in traits for key in each) if _differs(key, traits, twins)]
    tasks, task_reason = _tasks(runs)
    explained = [repr([_env_settings(run), *map(each.get, differing)]) for run, each in zip(runs, traits, strict=True)]
    if _splits(tasks, explained):
        differing.append("task")
        traits = [each | {"task": task} for each, task in zip(traits, tasks, strict=True)]
    differing = [key for key in differing if not keys.is_under(key, pool)]
    for number, (run, each) in enumerate(zip(runs, traits, strict=True)):
        run.settings |= {key: each[key] for key in differing if key in each}
        run.settings |= {key: names[number] for key, names in origins.items() if key in run.settings}
        for key in [key for key in run.settings if keys.is_under(key, pool) and key != "env.id"]:
            del run.settings[key]
    return [*_explanations(env, runs, differing, task_reason), *_changes_between_releases(env, runs)]


def _across_releases(runs: Sequence[Run]) -> Iterator[tuple[list[Run], list[Run]]]:
    """The older and the newer runs of each algorithm that has both."""
    for algo in dict.fromkeys(run.settings.get("algo.name") for run in runs):
        own = [run for run in runs if run.settings.get("algo.name") == algo]
        older, newer = [run for run in own if run.is_older], [run for run in own if not run.is_older]
        if older and newer:
            yield older, newer


def _overlook_idle_safeguards(runs: Sequence[Run]) -> None:
    """It is no difference that an older run lacks a safeguard which never acted in any newer run."""
    for older, newer in _across_releases(runs):
        idle = [set(run.summary["idle_safeguards"]) for run in newer if "idle_safeguards" in run.summary]
        for key in set.intersection(*idle) if idle else ():
            for run in older:
                if key in run.settings and all(each.settings.get(key) for each in newer):
                    run.settings[key] = True


def _changes_between_releases(env: str, runs: Sequence[Run]) -> Iterator[str]:
    changed = dict.fromkeys([*(each.key for added in GENERATIONS for each in added), "algo.gamma", "algo.entropy_coef"])
    for sides in _across_releases(runs):
        values = {key: [{repr(run.settings.get(key)) for run in side} for side in sides] for key in changed}
        if named := [key for key, (older, newer) in values.items() if older.isdisjoint(newer)]:
            yield (
                f"{env}: runs of an earlier release, such as {sides[0][0].folder.path}, are kept apart because they "
                f"may have learned differently: the default or the meaning of {', '.join(named)} has changed since. "
                f"To pool them, add pool={','.join(named)}."
            )


def _differs(key: str, traits: list[dict[str, Any]], twins: list[str]) -> bool:
    values = [each.get(key) for each in traits]
    if key.startswith("code."):  # A file that only some runs imported is no difference.
        return len(set(values) - {None}) > 1
    return _splits(values, twins)


def _splits(values: list[Any], groups: list[str]) -> bool:
    return len(set(zip(groups, map(repr, values), strict=True))) > len(set(groups))


def pooled_keys(named: list[str], runs: Sequence[Run]) -> list[str]:
    """From the values of `pool=`."""
    if named in (["true"], ["false"]):
        return list(KINDS) if named == ["true"] else []
    known = {*KINDS, *(key for run in runs for key in run.settings)}
    for key in named:
        if key.partition(".")[0] not in KINDS and not any(keys.is_under(each, [key]) for each in known):
            raise UsageError(f"pool={key}: give true, a setting, or {', '.join(KINDS)}.{did_you_mean(key, known)}")
    return named


def traits_of(
    folder: RunFolder, summary: dict[str, Any], settings: dict[str, Any], known: dict[str, str] | None = None
) -> dict[str, Any]:
    """`known` gives the meanings of files by their hashes, for older runs that stored none."""
    meanings = summary.get("code_meanings")
    if meanings is None:
        modules = [each.module for key, value in settings.items() for each in named_code(value, key)]
        sources = with_imports(modules, partial(stored_source, stored_code(folder.path, summary)))
        hashes = summary.get("code", {})
        meanings = {each.name: (known or {}).get(hashes.get(each.name)) or meaning(each.content) for each in sources}
    traits = {f"code.{name}": each for name, each in meanings.items()}
    traits |= {f"given.{key}": each for key, each in summary.get("given", {}).items()}

    now, history = settings | traits, dict[str, dict[int, Any]]()
    for stretch in summary.get("stretches", []):
        for key, old in stretch.get("replaced", {}).items() if stretch["step"] else ():
            history.setdefault(key, {}).setdefault(stretch["step"], old)
    for key, before in history.items():
        following = [*list(before.values())[1:], now.get(key)]
        pairs = zip(before.items(), following, strict=True)
        if steps := [f"{keys.spell(old)} until step {step}" for (step, old), new in pairs if old != new]:
            traits[f"resumed.{key}"] = ", ".join(steps)
    if summary.get("code_changed_at") and not any(key.startswith("code.") for key in history):
        traits["resumed.code"] = f"edited at {keys.spell(summary['code_changed_at'])}"
    return traits


def experiment_of(folder: RunFolder, ancestors: tuple[Path, ...] = ()) -> str:
    """A hash that the seeds of one experiment share, also under later versions with more settings."""
    summary, settings = folder.summary(), keys.learning_settings(read_config(folder))
    facts = settings | traits_of(folder, summary, settings)
    facts["init_from"] = _origin(summary, settings, (*ancestors, folder.path))
    facts |= summary.get("digests", {})
    facts["seed"], facts["stopped_at"] = None, None if summary["status"] == "finished" else summary["step"]
    old_values = {each.key: each.old_value for generation in GENERATIONS for each in generation}
    telling = {key: value for key, value in facts.items() if value != old_values.get(key)}
    return short_hash(repr(sorted(telling.items())).encode())


def _origin(summary: dict[str, Any], settings: dict[str, Any], ancestors: tuple[Path, ...] = ()) -> str | None:
    """An older run knows only the path that it started from."""
    path = settings.get("init_from")
    if path and "init_from_experiment" not in summary and Path(path) not in ancestors:
        with suppress(UsageError):
            return experiment_of(RunFolder.open(path), ancestors)
    return summary.get("init_from_experiment", path)


def _name_origins(runs: Sequence[Run], key: str) -> list[str | None]:
    """Put what each run's path led to in its place: an experiment, a data set or a teacher. Returns names for them."""
    paths: dict[str, set[str]] = {}
    for run in runs:
        digest = run.summary.get("digests", {}).get(key, run.settings.get(key))
        if origin := _origin(run.summary, run.settings) if key == "init_from" else digest:
            paths.setdefault(origin, set()).add(run.settings[key])
            run.settings[key] = origin
    others = " and its other seeds" if key == "init_from" else " and its copies"
    names = {origin: min(each) + (others if len(each) > 1 else "") for origin, each in paths.items()}
    taken = list(names.values())  # A folder may have held one experiment after another.
    names = {origin: f"{name} ({origin})" if taken.count(name) > 1 else name for origin, name in names.items()}
    return [names.get(run.settings.get(key, "")) for run in runs]


def _tasks(runs: Sequence[Run]) -> tuple[list[int], str | None]:
    """Number the envs of equal settings that their probes tell apart, and say how two of them differ."""
    versions: dict[str, list[list[Any]]] = {}
    reason, numbers = None, []
    for run in runs:
        probes, seen = (
            [run.summary.get("probe"), run.summary.get("eval_probe")],
            versions.setdefault(_env_settings(run), []),
        )
        differences = [next(filter(None, map(probe.difference, earlier, probes)), None) for earlier in seen]
        reason = reason or next(filter(None, differences), None)
        if all(differences) and any(probes):
            seen.append(probes)
        numbers.append(differences.index(None) + 1 if None in differences else max(1, len(seen)))
    return numbers, reason


def _env_settings(run: Run) -> str:
    about_env = {key: value for key, value in run.settings.items() if keys.is_under(key, ["env", "eval.env"])}
    return repr(sorted((about_env | {"env.num_envs": None}).items()))


def _explanations(env: str, runs: Sequence[Run], differing: list[str], task_reason: str | None) -> Iterator[str]:
    for kind, words in KINDS.items():
        if named := [key for key in differing if keys.is_under(key, [kind])]:
            sides: dict[str, list[str]] = {}
            for run in runs:
                sides.setdefault(repr([run.settings.get(key) for key in named]), []).append(str(run.folder.path))
            against = ", against ".join(
                f"{first} and {len(rest)} more" if rest else first for first, *rest in sides.values()
            )
            detail = task_reason if kind == "task" else ", ".join(key.partition(".")[2] for key in named)
            yield f"{env}: runs are kept apart because {words} ({detail}): {against}. To pool them, add pool={kind}."
