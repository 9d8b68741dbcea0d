"""A run whose text files are cut short or gone, or whose lock was left behind, is refused with the file's name."""

import errno
import fcntl
from pathlib import Path

import pytest
from helpers import small, summary, train

import rlrun


def test_a_config_that_is_cut_anywhere_is_refused_by_name_and_left_as_it_is(cli):
    run = train("Drift", "steps=64")
    file = run / "config.yaml"
    whole = file.read_text().rstrip()
    for end in [
        *range(0, len(whole), 97),
        len(whole) - 5,
        len(whole) - 6,
    ]:  # The last word's first letter means the same.
        file.write_text(whole[:end])
        outcome = cli("resume", run, "steps=128")
        assert outcome.status == 2 and str(file) in outcome.err, whole[:end]
        assert file.read_text() == whole[:end]


@pytest.mark.full
@pytest.mark.parametrize("content", [None, "{}", ""])
def test_a_missing_or_empty_summary_is_named_and_the_rest_of_its_sweep_goes_on(content, cli):
    sweep = rlrun.train(["-m", *small("Drift", "steps=64", "schedule_steps=128"), "seed=1,2"])
    file = sweep / "seed=1/summary.json"
    file.unlink() if content is None else file.write_text(content)
    for command in (["resume", file.parent], ["eval", file.parent], [*small("Drift"), f"out='{file.parent}'"]):
        outcome = cli(*command)
        assert outcome.status == 2 and "summary.json" in outcome.err and not outcome.has_traceback
    outcome = cli("resume", sweep, "steps=128")
    assert outcome.status == 1 and "seed=1" in outcome.err and "summary.json" in outcome.err
    assert summary(sweep / "seed=2")["step"] == 128


@pytest.mark.filterwarnings("ignore:flock")
def test_without_flock_the_lock_of_a_run_killed_on_another_node_can_be_removed(cli, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    run = train("Drift", "steps=64")
    (run / ".lock").write_text("12345\nanother-node\n")
    outcome = cli("resume", run, "steps=128")
    assert outcome.status == 2 and "is in use" in outcome.err
    Path(outcome.err.rpartition("delete ")[2].strip()).unlink()
    assert cli("resume", run, "steps=128").status == 0
