"""A search's trials, and what Optuna makes of them.

They are kept in sweep.json, which is replaced whole, so a kill at any moment loses none. Optuna's study is rebuilt
from them, and `study.db` is a copy for Optuna's own tools.
"""

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, Literal, TypedDict
from urllib.parse import quote

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from rlrun.config import keys
from rlrun.evaluation.scores import Criterion
from rlrun.runs.files import replacing
from rlrun.sweeps.search import Search, distributions, params_for, values_for

STUDY_FILE, STUDY_NAME = "study.db", "rlrun"
TRIALS_BEFORE_PRUNING = 3

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Trial(TypedDict):
    """One setting. Its number is its place in the list."""

    params: dict[str, Any]  # as Optuna has them
    state: Literal["RUNNING", "COMPLETE", "PRUNED", "FAIL"]
    scores: list[float]  # after each stage that it has finished: the mean over the seeds


def values_of_trial(search: Search, number: int) -> dict[str, Any]:
    if number == 0 and search.get("starts_with_defaults"):
        return {}
    return values_for(search["space"], search["trials"][number]["params"])


def propose(search: Search) -> Trial:
    if not search["trials"] and search.get("starts_with_defaults"):
        return Trial(params=params_for(search["space"], keys.flatten(search["config"])), state="RUNNING", scores=[])
    study, options = _study(search), search["options"]
    # Seeded by the trial's number, so that a resumed search asks what an unbroken one would.
    seed = (options["seed"] * 100_003 + len(search["trials"])) % 2**32
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=options["n_startup_trials"], constant_liar=True
        )
    return Trial(params=study.ask(distributions(search["space"])).params, state="RUNNING", scores=[])


def should_prune(search: Search, number: int) -> bool:
    """Whether its latest score is worse than the median of the completed trials at the same stage.

    Optuna's median pruner takes a trial's best score so far, which spares one that has collapsed.
    """
    scores, rank = search["trials"][number]["scores"], Criterion.of(search["config"]).rank
    completed = [trial["scores"] for trial in search["trials"] if trial["state"] == "COMPLETE"]
    peers = [each[len(scores) - 1] for each in completed if len(each) > len(scores)]
    return len(peers) >= TRIALS_BEFORE_PRUNING and rank(scores[-1]) > rank(median(peers))


def ranking(search: Search) -> list[int]:
    """The trials' numbers, with the completed ones first and the best of them first."""
    trials, criterion = search["trials"], Criterion.of(search["config"])
    scores = [trial["scores"][-1] if trial["state"] == "COMPLETE" else None for trial in trials]
    return sorted(range(len(trials)), key=lambda number: criterion.rank(scores[number]))


def write_study_file(search: Search, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _study(search, _url(Path(scratch)))
        with replacing(folder / STUDY_FILE) as file:
            file.write(Path(scratch, STUDY_FILE).read_bytes())


def read_study_file(search: Search, folder: Path) -> list[Trial]:
    """For a search from before sweep.json held the trials. If a kill left the file half made, there were none."""
    stored = []
    if (folder / STUDY_FILE).is_file():
        with suppress(KeyError, AssertionError, SQLAlchemyError, optuna.exceptions.OptunaError):
            stored = optuna.load_study(study_name=STUDY_NAME, storage=_url(folder)).trials
    trials: list[Any] = [
        {"params": each.params, "state": each.state.name, "scores": [] if each.value is None else [each.value]}
        for each in stored
    ]
    # A kill while a trial was being drawn left it without some of its values.
    return [trial for trial in trials if len(trial["params"]) == len(search["space"])]


def _study(search: Search, storage: str | None = None) -> optuna.Study:
    direction = StudyDirection.MAXIMIZE if Criterion.of(search["config"]).goal == "max" else StudyDirection.MINIMIZE
    study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction=direction)
    dimensions = distributions(search["space"])
    for trial in search["trials"]:
        frozen = optuna.trial.create_trial(
            state=TrialState[trial["state"]],
            value=trial["scores"][-1] if trial["state"] == "COMPLETE" else None,
            params=trial["params"],
            distributions={key: dimensions[key] for key in trial["params"]},
            intermediate_values=dict(enumerate(trial["scores"])) if search["options"].get("prune") else {},
        )
        study.add_trial(frozen)
    return study


def _url(folder: Path) -> str:
    return f"sqlite:///{quote(str(folder.absolute() / STUDY_FILE))}"
