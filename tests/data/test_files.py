"""Recording data sets, and reading them as users save them."""

import json
import tracemalloc
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
from helpers import checkpoint, full, identical, settings_for, spaces_for, train

from rlrun.checks.data import inspect_env_and_data
from rlrun.data import formats
from rlrun.data.loading import to_dataset
from rlrun.errors import UsageError
from rlrun.nets.policy import CPU

LOGS = {
    "observations": np.float64([[0], [1], [2], [10], [11], [20]]),
    "actions": np.array([0, 1, 0, 1, 1, 0]),
    "rewards": np.float64([1, 2, 3, 4, 5, 6]),
    "terminals": np.array([0, 0, 1, 0, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 0, 1, 0], bool),
}


def saved(**changes):
    np.savez("logs.npz", **{name: each for name, each in (LOGS | changes).items() if each is not None})
    return "logs.npz"


def loaded(path, env, *overrides, with_outcomes=True):
    return to_dataset(formats.read(Path(path)), spaces_for(env, *overrides), with_outcomes)


def transitions(data, n_step=1):
    """All of them, as (observation, reward, discount, next observation)."""
    batch = data.transitions(300, n_step, 0.5, CPU)
    columns = batch.observation["observation"], batch.reward, batch.discount, batch.next_observation["observation"]
    return set(map(tuple, torch.column_stack([each.reshape(300, -1) for each in columns]).tolist()))


def test_without_next_observations_no_transition_spans_two_episodes():
    data = loaded(saved(), "Cue")
    assert transitions(data) == {(0, 1, 0.5, 1), (1, 2, 0.5, 2), (2, 3, 0, 2), (10, 4, 0.5, 11)}
    assert transitions(data, n_step=2) == {(0, 2, 0.25, 2), (1, 3.5, 0, 2), (2, 3, 0, 2), (10, 4, 0.5, 11)}
    assert loaded(saved(), "Cue", with_outcomes=False).steps == 6


def test_next_observations_bootstrap_a_time_limit_and_let_rows_come_in_any_order():
    arrays = LOGS | {"next_observations": LOGS["observations"] + 1}
    expected = transitions(loaded(saved(**arrays), "Cue"))
    assert {(11, 5, 0.5, 12), (20, 6, 0.5, 21), (2, 3, 0, 3)} < expected and len(expected) == 6
    backwards = loaded(saved(**{name: each[::-1] for name, each in arrays.items()}), "Cue")
    assert transitions(backwards, n_step=3) == expected


def test_other_shapes_and_types_of_the_same_numbers_read_alike():
    clean = loaded(saved(), "Cue")
    untidy = {name: each.astype(float).reshape(-1, 1) for name, each in LOGS.items()}
    untidy |= {"observations": np.int16(LOGS["observations"].ravel()), "notes": np.array([{}], object)}
    untidy |= {"truncations": untidy["timeouts"], "timeouts": None}
    assert identical(vars(loaded(saved(**untidy), "Cue")) | {"digest": 0}, vars(clean) | {"digest": 0})


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((6, 2))}, "observations has the shape (6, 2), and should have (6, 1)"),
        ({"observations": np.float64([0, 0, 0, np.nan, 0, 0])}, "observations[3, 0] is nan"),
        ({"rewards": np.float64([0, 1e300, 0, 0, 0, 0])}, "rewards[1] is 1e+300"),
        ({"actions": np.array([0, 1, 2, 0, 0, 0])}, "actions[2] is 2, outside its space (0 to 1)"),
        ({"actions": np.full(6, 0.5)}, "actions[0] is 0.5"),
        ({"actions": None, "action": LOGS["actions"]}, "actions is missing. Did you mean action?"),
        ({"rewards": np.zeros(5)}, "rewards has 5 rows, but actions has 6"),
        ({"terminals": np.full(6, 2)}, "terminals[0] is 2, and should be 0 or 1"),
        ({"observations": np.array([Payload()] * 6)}, "observations holds Python objects"),
        ({name: each[:0] for name, each in LOGS.items()}, "actions is empty"),
    ],
)
def test_faulty_arrays_are_refused_by_name_before_a_folder_is_made(changes, message, cli):
    outcome = cli("algo=bc", "env=tiny_envs:Cue-v0", "env.probe=false", f"data={saved(**changes)}", "out=run")
    assert outcome.status == 2 and message in outcome.err and not outcome.has_traceback
    assert [path.name for path in Path().iterdir()] == ["logs.npz"]


def test_what_only_some_methods_or_envs_need_is_asked_for_by_those():
    path = saved(rewards=None, terminals=None, timeouts=None)
    assert loaded(path, "Cue", with_outcomes=False).steps == 6
    with pytest.raises(UsageError, match="rewards is missing"):
        loaded(path, "Cue")
    with pytest.raises(UsageError, match="action_masks is missing"):
        loaded(path, "Masked", with_outcomes=False)
    with pytest.raises(UsageError, match=r"actions\[1\] is one that its row of action_masks forbids"):
        loaded(saved(action_masks=np.tile([1, 0, 1, 0], (6, 1))), "Masked")
    with pytest.raises(UsageError, match=r"actions\[0, 1\] is -80.0, outside its space \(-100 to -90\)"):
        loaded(saved(actions=np.tile([5.0, -80], (6, 1))), "Offside")


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Numbered", ["env.frame_stack=2"]),
        full("Masked", []),
        full("Nested", []),
        full("Marked", ["env.workers=1"]),
        full("Mission", ["env.ignore=[mission]"]),
        full("Dials", []),
        full("CartPole-v1", ["env.vectorized=true"]),
        full("Pong", ["env.time_limit=10", "env.image_size=32"]),
    ],
)
def test_both_formats_hold_the_episodes_that_were_scored(env, options, cli):
    run = train(env, "algo=random", "eval.episodes=1", *options)
    returns = [
        json.loads(cli("eval", run, "episodes=5", f"record={name}", "--json").out)["returns"]
        for name in ("sets/played-v1", "played.npz")
    ]
    dataset = minari.MinariDataset("sets/played-v1/data")
    assert [episode.rewards.sum() for episode in dataset.iterate_episodes()] == returns[0] == returns[1]
    assert (dataset.spec.version, dataset.total_steps) == (1, len(np.load("played.npz")["rewards"]))
    from_minari, from_npz = (vars(loaded(name, env, *options)) for name in ("sets/played-v1", "played.npz"))
    assert identical(from_minari | {"digest": 0}, from_npz | {"digest": 0})


@pytest.mark.full
def test_a_recording_has_the_envs_own_units_and_none_of_the_test_episodes(cli):
    run = train("Numbered", "algo=random")
    assert cli("eval", run, "record=logs.npz").is_clean and cli("eval", run, "record=test.csv").is_clean
    seeds, test_seeds = np.load("logs.npz")["observations"][:, 0], np.loadtxt("test.csv", delimiter=",", skiprows=1)
    assert len(set(seeds)) == 20 and not set(seeds) & set(np.float32(test_seeds[:, 2]))
    assert "the test episodes" in cli("eval", run, "record=logs.npz", "seed=0").warnings[0]

    ledger = "env=rules:Ledger-v0", "env.ignore=[note]", "algo=scripted", "algo.policy=rules:copy"
    assert cli("eval", train("Ledger", *ledger), "episodes=1", "record=ledger").status == 0
    (episode,) = minari.MinariDataset("ledger/data")
    assert episode.actions[0].dtype == np.float64 and (episode.actions[0] == episode.observations["price"][:-1]).all()
    assert episode.actions[1].tolist() == [1, 2, 3] and episode.terminations.tolist() == [False, False, True]


def test_a_minari_dataset_is_never_asked_for_its_env_nor_overwritten(cli):
    run = train("Cue", "algo=random")
    assert cli("eval", run, "record=set").status == cli("eval", run, "record=set", "episodes=3").status == 0
    Path("payload.py").write_text("open('imported', 'w')")
    file, spec = (
        Path("set/data/metadata.json"),
        {"id": "Cue-v0", "entry_point": "payload:Env", "additional_wrappers": []},
    )
    metadata = json.loads(file.read_text()) | {"env_spec": json.dumps(spec), "recorded_by": None}
    file.write_text(json.dumps(metadata))
    assert loaded("set", "Cue").steps == 3
    assert "is no earlier recording" in cli("eval", run, "record=set").err
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    assert "lacks the spaces" in cli("algo=bc", "data=set").err and not Path("imported").exists()


@pytest.mark.parametrize("frames", [full(1), 3])
def test_a_replay_buffer_that_has_wrapped_gives_the_transitions_that_were_played(frames):
    stacking = f"env.frame_stack={frames}"
    run = train("Numbered", "algo=dqn", stacking, "algo.replay_size=100", "algo.learning_starts=1000")
    assert checkpoint(run)["rows_added"] > 300
    batch = loaded(run, "Numbered", stacking).transitions(500, 2, 0.5, CPU)
    before, after = (
        each["observation"].reshape(500, frames, 2) for each in (batch.observation, batch.next_observation)
    )
    steps = after[:, -1, 1] - before[:, -1, 1]
    assert (before[..., 0] == after[..., 0]).all() and set(steps.tolist()) == {1, 2}
    assert (before[..., 1] == (before[:, -1:, 1] - torch.arange(frames).flip(0)).clamp(min=0)).all()
    assert ((batch.discount == 0.5**steps) | (batch.discount == 0)).all() and (batch.discount == 0).any()


@pytest.mark.full
def test_a_run_without_a_buffer_and_a_damaged_file_are_refused(cli):
    assert "has stored no replay buffer" in cli("algo=bc", f"data={train('Cue', 'algo=random')}").err
    Path("logs.npz").write_bytes(Path(saved()).read_bytes()[:300])
    assert "not a whole .npz file" in cli("algo=bc", "data=logs.npz").err


@pytest.mark.full
def test_reading_takes_little_more_memory_than_the_data():
    steps = 1_000_000
    observations = np.random.default_rng(0).random((steps, 8), np.float32)
    arrays = {"observations": observations, "actions": np.zeros(steps, np.int64), "rewards": observations[:, 0]}
    path = saved(**arrays, terminals=np.arange(steps) % 100 == 99, timeouts=None)
    settings = settings_for("Cue", "algo=bc", f"data={path}", "env=none")
    tracemalloc.start()
    assert inspect_env_and_data(settings).data.steps == steps
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * Path(path).stat().st_size
