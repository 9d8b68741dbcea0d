import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from stored_runs import store, store_episodes


def test_runs_are_grouped_by_what_differs_and_ranked_within_their_env(cli):
    for seed, (slow, fast) in enumerate([(1, 2), (2, 4), (3, 6), (10, 8)]):
        store(f"slow{seed}", slow, seed, lr=0.1, gamma=0.9)
        store(f"fast{seed}", fast, seed, lr=0.2, gamma=0.9)
    store("other", -100, 0, env="Acrobot-v1", lr=0.1, gamma=0.5)
    store("crashed", None, 4, status="failed", lr=0.2, gamma=0.9)
    store("broken", 1, 5)
    Path("runs/broken/summary.json").write_text("{")

    report = json.loads(cli("compare", "runs", "runs/slow0", "--json").out)
    other, fast, slow = report["groups"]
    assert [(each["name"], each["seeds"], each["mean"], each["iqm"]) for each in (fast, slow)] == [
        ("algo.lr=0.2", 4, 5, 5),
        ("algo.lr=0.1", 4, 4, 2.5),
    ]
    assert (fast["p_beats_runner_up"], fast["steps"], fast["seconds"]) == (10.5 / 16, 200, 4)
    assert (other["env"], other["ci_low"], other["p_beats_runner_up"]) == ("Acrobot-v1", None, None)
    assert [each["status"] for each in report["unscored"]] == ["unreadable", "failed"]
    outcome = cli("compare", "runs")
    assert "runs/crashed" in outcome.out and report["verdicts"]["CartPole-v1"] in outcome.out
    assert "can't tell algo.lr=0.2 from algo.lr=0.1: the lead is 1 (" in outcome.out


def test_a_name_leaves_out_what_follows_from_the_preset(cli):
    store("a", 2, 0, lr=0.1)
    store("b", 1, 0, lr=0.2, preset="published")
    groups = json.loads(cli("compare", "runs", "--json").out)["groups"]
    assert [each["name"] for each in groups] == ["preset=tuned", "preset=published"]


def test_a_name_has_only_keys_that_its_algorithm_varies(cli):
    store("a", 4, 0, clip=0.1, lr=1)
    store("b", 3, 0, clip=0.2, lr=2)
    store("c", 2, 0, algo_name="sac", lr=3)
    store("d", 1, 0, algo_name="random")
    names = [each["name"] for each in json.loads(cli("compare", "runs", "--json").out)["groups"]]
    assert names == ["algo=ppo algo.clip=0.1 algo.lr=1", "algo=ppo algo.clip=0.2 algo.lr=2", "algo=sac", "algo=random"]


def test_a_different_task_is_shown_even_between_presets(cli):
    store("a", 2, 0)
    store("b", 1, 0, preset="published")
    config = Path("runs/b/config.yaml")
    config.write_text(config.read_text().replace("env:\n", "env:\n  kwargs: {g: .inf}\n"))
    report = json.loads(cli("compare", "runs", "--json").out, parse_constant=pytest.fail)
    assert report["groups"][1]["name"] == "preset=published env.kwargs.g=inf"
    assert "the groups differ in env.kwargs.g" in report["warnings"][-1]


def test_unreadable_runs_are_named_whatever_else_was_asked(cli):
    (store("a", 1, 0) / "summary.json").write_text("{")
    assert "summary.json, line 1: invalid JSON" in cli("compare", "runs", "on=stress", "algo=ppo").out


@pytest.mark.parametrize("damage", [{"episodes": [1]}, {"episodes": [{"return": "x"}]}, {"settings": None}])
def test_a_damaged_evaluation_costs_only_its_own_run(damage, cli):
    store_episodes("whole", [2, 4], 0)
    path = store_episodes("damaged", [5, 7], 1).path / "evaluations/final.json"
    stored = json.loads(path.read_text())
    stored["evaluations"][0] |= damage
    path.write_text(json.dumps(stored))
    report = json.loads(cli("compare", "runs", "--json").out)
    assert report["groups"][0]["scores"] == [3] and f"{path} is damaged" in report["unscored"][0]["reason"]


def test_piped_tables_have_no_trailing_spaces(cli):
    store("a", 2, 0)
    for out in (cli("compare", "runs").out, cli("list").out):
        assert out and " \n" not in out


def test_names_stay_text_in_every_format(cli):
    name = "<script>$\\x$[red]</script>"
    for seed in range(2):
        store(f"a{seed}", seed, seed, env="=1+1", note=name)
        store(f"b{seed}", -5, seed, env="=1+1", note="plain")
    assert name in cli("compare", "runs", "out=report.html").out
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("report.html").read_text())
    assert f"algo.note={name}" in texts and not {"script", "link"} & {tag for tag, _ in tags}
    assert {dict(attributes)["src"][:5] for tag, attributes in tags if tag == "img"} == {"data:"}

    cli("compare", "runs", "out=table.csv")
    best, worst = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert (best["env"], best["name"], worst["mean"]) == ("'=1+1", f"algo.note={name}", "-5.0")


@pytest.mark.parametrize(("name", "start"), [("a/curves.png", b"\x89PNG"), ("c.pdf", b"%PDF"), ("c.svg", b"<?xml")])
def test_the_figure_is_written_in_the_format_that_its_name_asks_for(name, start, cli):
    store("a", 1, 0)
    assert cli("compare", "runs", f"out={name}").status == 0 and Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected: rlrun compare"),
        (["nowhere"], "nowhere"),
        (["empty"], "no runs in empty"),
        (["runs", "out=x.docx"], "the name should end in"),
        (["runs", "output=x.html"], "Did you mean out?"),
        (["runs", "algo=sac"], "no run has algo=sac. They have: ppo."),
        (["runs", "seed=[0"], "can't be read as YAML"),
        (["runs", "on=stress"], "rlrun eval DIR name=stress"),
        (["runs", "metric=return,cots"], "metric=cots: no run has it"),
        (["runs", "labels={algo=pp: PPO}"], "Did you mean algo=ppo?"),
        (["runs", "labels=PPO"], "should be like"),
        (["runs", "rows=seeds"], "Add out=seeds.csv"),
        (["runs", "rows=episodes", "out=a.csv"], "1 run(s) have no stored episodes"),
        (["runs", "width=wide", "out=a.pdf"], "width"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, cli):
    store("a", 1, 0)
    Path("empty").mkdir()
    outcome = cli("compare", *arguments)
    assert outcome.status == 2 and message in outcome.err
