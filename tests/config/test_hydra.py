"""What Hydra's tutorials teach works, and means what it does there."""

import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import hydra
import pytest
import yaml
from helpers import ROOT, SMALL, TESTS, full, summary
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import rlrun
from rlrun.compose.library import Sources
from rlrun.compose.mapping import as_sources
from rlrun.compose.migration import GENERATIONS, migrate
from rlrun.compose.plan import compose
from rlrun.config.keys import flatten
from rlrun.config.reading import read_yaml, to_yaml
from rlrun.runs.sweep_folder import Sweep

TINY = ["env=tiny_envs:Cue-v0", *SMALL, "steps=64", "algo.epochs=1"]
GLOBAL = "# @package _global_\n"


def write(**files):
    for name, text in files.items():
        path = Path("mine", *name.split("__")).with_suffix(".yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.fixture
def shown(cli):
    def show(arguments, part="job"):
        outcome = cli(*arguments.split(), "--cfg", part)
        assert outcome.status == 0, outcome.err
        return yaml.safe_load(outcome.out)

    return show


@pytest.fixture
def planned(cli, monkeypatch):
    """The sweep that a command would run."""
    monkeypatch.setattr("rlrun.sweeps.start._run", lambda sweep, *_: sweep.save())

    def plan(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.err
        (file,) = Path().rglob("sweep.json")
        return Sweep.open(file.parent)

    return plan


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ("defaults: [config, _self_]\nenv: Pong\nalgo: dqn", ""),
        ("defaults: [{algo: dqn}, {env: Pong}, _self_]", ""),
        full("defaults: [config, {env: Pong}, _self_, {override algo: dqn}]", ""),
        full("defaults: [base, _self_]\nenv: Pong\nalgo: {name: dqn}", ""),
        full("defaults: [_self_, {algo: sac}, {env: Pendulum}, {experiment: null}]", "experiment=x"),
        full("defaults: [base, {experiment: x}]", ""),
        ("env: CartPole", "+experiment=x"),
        full("env: {id: CartPole}", "experiment=x"),
        ("defaults: [{env: Acrobot}, {algo: sac}]", "env=Pong algo=dqn"),
        full("defaults:\n  - env: ???\nalgo: dqn", "env=Pong"),
        ("env: {id: CartPole}", "env=game algo.name=dqn"),
        full("", "+experiment=x"),
    ],
)
def test_every_way_to_choose_gives_the_same_preprocessing_and_presets(config, arguments, shown):
    write(
        main=config,
        base="algo: sac\nenv: {id: Pendulum}",
        env__game="id: Pong",
        experiment__x=f"{GLOBAL}defaults:\n  - override /algo: dqn\n  - override /env: Pong",
    )
    settings = shown(f"-cd mine -cn main {arguments}")
    assert settings == shown("algo=dqn env=Pong") and settings["env"]["frame_stack"] == 4


def test_another_option_of_a_group_replaces_the_first_ones_keys(shown):
    write(
        config="defaults: [{env: a}, _self_]\nenv: {time_limit: 7}",
        env__a="id: Pendulum\nkwargs: {g: 3}",
        env__b="id: Acrobot\nnum_envs: 3\ntime_limit: 1",
    )
    assert shown("-cp mine env=b") == shown("env=Acrobot env.num_envs=3 env.time_limit=7")
    assert shown("-cp mine env=CartPole")["env"]["kwargs"] == {}


def test_an_env_file_on_the_command_line_overrules_a_plain_config(shown):
    write(plain=to_yaml(shown("env=CartPole")), env__b="id: Acrobot\nnum_envs: 3")
    env = shown("-cd mine -cn plain env=b")["env"]
    assert (env["id"], env["num_envs"]) == ("Acrobot-v1", 3)


@pytest.mark.parametrize("name", ["mine/Pong-v0", "mine/CartPole-v1", "Pendulum-v9"])
def test_a_strangers_env_gets_no_preset_of_its_namesake(name, shown, monkeypatch):
    Path("namesake.py").write_text(f"import gymnasium, tiny_envs\ngymnasium.register('{name}', tiny_envs.Cue)")
    monkeypatch.delitem(sys.modules, "namesake", raising=False)
    try:
        assert shown(f"env=namesake:{name}") == shown(f"env=namesake:{name} preset=none") | {"preset": "tuned"}
    finally:
        del sys.modules["gymnasium"].registry[name]


def test_deleting_a_key_takes_back_the_users_value_or_nulls_a_default(shown, cli):
    write(
        config="env: {id: Pendulum, kwargs: {g: 3}}\nalgo: {lr: 0.5}\ndefaults: [_self_, {extra: a}]", extra__a="b: 1"
    )
    deleted = shown("-cp mine ~env.kwargs.g ~algo.lr ~algo.max_grad_norm ~extra")
    assert deleted == shown("env=Pendulum algo.max_grad_norm=null")
    assert "Did you mean env.kwargs.g?" in cli("-cp", "mine", "~extra", "~env.kwargs.gg").err


def test_an_item_of_a_list_can_be_set(shown):
    assert shown("env=CartPole algo.net.hidden.1=5")["algo"]["net"]["hidden"] == [64, 5]


def test_a_mapping_of_values_adds_to_the_choice(shown):
    assert shown("algo=dqn env=Pong algo={lr:1} env={num_envs:3}") == shown(
        "algo=dqn env=Pong algo.lr=1 env.num_envs=3"
    )


def test_the_search_path_adds_folders(shown):
    write(config="defaults: [{env: b}]\nhydra: {searchpath: [file://mine/more]}", more__env__b="id: Acrobot")
    assert shown("-cp mine") == shown("hydra.searchpath=[mine/more] env=b") == shown("env=Acrobot")


def test_cfg_shows_hydras_part_and_single_packages(shown, cli):
    assert shown("env=Pong -p algo.net") == shown("env=Pong")["algo"]["net"]
    assert cli("env=Pong", "-c", "job", "-p", "env.frame_stack").out == "4\n"
    assert shown("env=Pong hydra/launcher=joblib", "hydra")["hydra"]["launcher"]["n_jobs"] == -1
    both = shown("env=Pong hydra.run.dir=x/${env.id} hydra.job.name=${algo.name} --resolve", "all")
    assert (both["out"], both["hydra"]["run"]["dir"], both["hydra"]["job"]["name"]) == ("x/Pong", "x/Pong", "ppo")


@pytest.mark.full
def test_info_and_completion_come_from_hydra():
    write(experiment__quick=GLOBAL)
    queries = ["rlrun algo=ppo_l", "rlrun env=Acro", "rlrun algo=sac algo.target_en", "rlrun -cd mine +experiment=q"]
    code = f"""
import os, sys
from rlrun.cli import main
for os.environ["COMP_LINE"] in {[*queries, "rlrun eval ru"]}:
    assert main(["-sc", "query=bash"]) == 0
assert main(["-sc", "install=bash"]) == main(["env=Pong", "algo=ppo_lstm", "steps=5", "--info", "defaults"]) == 0
assert main(["--info"]) == 0 and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[:4] == ["algo=ppo_lstm", "env=Acrobot-v1", "algo.target_entropy=", "+experiment=quick"]
    assert all(text in done.stdout for text in ("hydra_bash_completion", "algo/ppo_lstm", "family/atari"))


def test_hydras_folder_and_resolvers_name_the_run(cli):
    where = "env.kwargs.where=${hydra:runtime.output_dir}", "wandb.group=${hydra:runtime.choices.env}-${now:%Y}"
    assert cli(*TINY, "hydra.run.dir=é ${algo.name}/${now:%Y}", *where).status == 0
    run = Path(f"é ppo/{datetime.now():%Y}").absolute()
    config = read_yaml(run / "config.yaml")
    assert (config["env"]["kwargs"]["where"], config["wandb"]["group"]) == (str(run), f"tiny_envs:Cue-v0-{run.name}")
    assert list(Path().iterdir()) == [Path("é ppo")]


def test_the_sweep_example_is_a_multirun_with_its_launcher_and_folder(planned):
    sweep = planned("-cn", ROOT / "examples/sweep.yaml", "seed=5,6")
    assert [job.folder for job in sweep.jobs] == [
        f"algo.lr={lr},seed={seed}" for lr in (0.001, 0.0003) for seed in (5, 6)
    ]
    assert sweep.launcher == ["hydra/launcher=joblib", "++hydra.launcher.n_jobs=2"]
    assert sweep.path.name.startswith(f"rates-{datetime.now():%Y}") and sweep.jobs[0].config["steps"] == 50_000


@pytest.mark.full
def test_glob_sweeps_a_group_into_hydras_subdirs(planned):
    folders = "hydra.sweep.dir=all", "hydra.sweep.subdir=${hydra.job.num}_${algo.name}"
    sweep = planned(
        "-m", "env=CartPole", "algo=glob(ppo*,exclude=[ppo_gnn,ppo_async])", *folders, "wandb.group=${now:%f}"
    )
    assert (sweep.path, [job.folder for job in sweep.jobs]) == (Path("all"), ["0_ppo", "1_ppo_lstm"])
    assert len({job.config["wandb"]["group"] for job in sweep.jobs}) == 1


HYDRA_CALLBACK = """
from pathlib import Path
from hydra.experimental.callback import Callback

class Diary(Callback):
    def __getattribute__(self, name):
        def note(config, job_return=None, **_):
            with Path("events").open("a") as file:
                print(name, *[config.seed, job_return.return_value] if job_return else [], file=file)
        return note if name.startswith("on_") else super().__getattribute__(name)
"""


@pytest.mark.full
def test_hydras_callbacks_hear_of_runs_and_sweeps_but_not_of_refusals(cli):
    Path("diary.py").write_text(HYDRA_CALLBACK)
    write(config="hydra: {callbacks: {diary: {_target_: diary.Diary}}}")
    arguments = "-cp", "mine", *TINY, "env=tiny_envs:Constant-v0"
    assert cli(*arguments, "algo=sac").status == cli(*arguments, "env.workers=99").status == 2
    assert cli(*arguments).status == cli(*arguments, "-m", "seed=1,2").status == 0
    assert Path("events").read_text().splitlines() == [
        *("on_run_start", "on_job_start", "on_job_end 0 5.0", "on_run_end 0 5.0", "on_multirun_start"),
        *("on_job_start", "on_job_end 1 5.0", "on_job_start", "on_job_end 2 5.0", "on_multirun_end"),
    ]


def test_a_mapping_is_read_as_the_command_line_is(shown):
    nested = {"algo": {"name": "dqn", "net": {"hidden": (3, 4)}}, "env": "Pong", "out": Path("x")}
    dotted = {"algo": "dqn", "algo.net.hidden": [3, 4], "env.id": "Pong", "out": "x"}
    expected = shown("algo=dqn env=Pong algo.net.hidden=[3,4] out=x")
    for mapping in (nested, dotted, OmegaConf.create(dotted), expected):
        assert compose({}, as_sources(mapping)).settings.to_dict() == expected


def test_a_users_own_hydra_app_hands_over_its_config(monkeypatch):
    app = "defaults: [config, _self_]\nenv: {num_envs: 8}\nhydra: {searchpath: [pkg://rlrun.conf], output_subdir: null}"
    write(app=app)
    overrides = "algo=ppo_lstm env.id=CartPoleNoVel-v1 steps=1 algo.gamma=auto algo.epochs=1 eval.episodes=0 out=run"
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    monkeypatch.setattr(sys, "argv", ["app.py", *overrides.split(), *quiet])

    @hydra.main(config_path=str(Path("mine").absolute()), config_name="app", version_base="1.3")
    def main(config):
        own = GlobalHydra.instance().hydra
        rlrun.train(config)
        assert GlobalHydra.instance().hydra is own

    main()
    config = flatten(read_yaml(Path("run/config.yaml")))
    # The preset gives the rollout's length. Its gamma and number of envs yield to the user's, which equal the defaults.
    wanted = {"algo.name": "ppo_lstm", "algo.rollout_steps": 32, "algo.gamma": "auto", "env.num_envs": 8}
    assert wanted.items() <= config.items() and summary("run")["status"] == "finished"


def test_asking_train_for_the_config_trains_nothing():
    with pytest.raises(ValueError, match="--cfg trains nothing"):
        rlrun.train([*TINY, "--cfg", "job"])
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", "env=CartPole +experiment=quik", "Did you mean quick?"),
        ("defaults: [{algo: pp}]", "env=CartPole", "Did you mean ppo?"),
        ("defaults: [{env: CartPol}]", "", "Did you mean CartPole-v1?"),
        ("defaults: [config]", "env=CartPole", "circle"),
        ("hydra: {mode: MULTI}", "env=CartPole", "MULTI"),
        ("", "env=CartPole hydra.run.dri=x", "Did you mean hydra.run.dir?"),
        ("", "env=CartPole hydra.run.dir=x out=y", "both name the folder"),
        ("", "env=CartPole out=${hydra:nothing.here}x ~seed", "seed=null"),
        ("", "env=CartPole ~algo", "every run needs one"),
        ("", "env=CartPole -m algo=glob(z*)", "gives no values"),
        ("", "env=CartPole -m seed=range(1,1e9)", "the limit is 20,000"),
        ("", "env=CartPole -m seed=range(200) steps=range(1,200)", "the limit is 20,000"),
        ("", f"env=CartPole seed={'[' * 2000}{']' * 2000}", "nested too deeply"),
        ("a: &a [1, *a]", "env=CartPole", "line 1: invalid YAML: *a is inside its own anchor"),
        (f"a: {'[' * 50}{']' * 50}", "env=CartPole", "more than 30 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "", "100,000 values"),
        (
            "a0: x\n" + "".join(f"a{n + 1}: ${{a{n}}}${{a{n}}}\n" for n in range(40)),
            "env=CartPole",
            "10,000 interpolations",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_briefly(text, arguments, message, cli):
    write(config=text, experiment__quick=GLOBAL)
    outcome = cli("-cp", "mine", *arguments.split())
    assert outcome.status == 2 and message in outcome.err and len(outcome.err.splitlines()) <= 2, outcome.err
    assert list(Path().iterdir()) == [Path("mine")]


@pytest.mark.full
def test_a_misspelt_key_or_name_is_refused_without_loading_torch():
    typos = ["algo=pppo", "env=Pnog", "algo.gama=1", "algo.net.hiden=[1]", "evl.episodes=1", "preset=tund"]
    calls = [[*mode, "env=CartPole", typo] for typo in typos for mode in ([], ["-m", "seed=1,2"])]
    run = str(TESTS / "fixtures/format-1/ppo")
    calls += [
        ["resume", shutil.copytree(run, "run"), "algo.gama=1"],
        ["export", run, "ot=x"],
        ["eval", run, "epsodes=1"],
        ["eval", run, "env.time_limt=1"],
    ]
    code = f"""
import sys
from rlrun.cli import main
for call in {calls}:
    assert main(call) == 2 and "torch" not in sys.modules, call
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("Did you mean") == len(calls), done.stderr


@pytest.mark.parametrize("command", ["resume", "eval", "compare", "export", "list"])
def test_each_command_has_its_own_help(command, cli):
    usage = cli(command, "--help").out.partition("Usage\n")[2]
    assert usage.startswith(f"  rlrun {command} ")


FIXTURES_COMMAND = ["env=CartPole-v1", *SMALL, "algo.net.hidden=[4]"]


@pytest.mark.parametrize(("arguments", "seeds"), [(["-cp", "runs/old"], [2]), (FIXTURES_COMMAND, [1, 1])])
def test_a_stored_run_is_grouped_only_with_runs_of_its_own_settings(arguments, seeds, cli):
    shutil.copytree(TESTS / "fixtures/format-1/ppo", "runs/old")
    assert cli(*arguments, "seed=1", "out=runs/new").status == 0
    assert [group["seeds"] for group in json.loads(cli("compare", "runs", "--json").out)["groups"]] == seeds


def test_an_older_folder_goes_on_only_under_a_command_with_all_its_settings(cli):
    shutil.copytree(TESTS / "fixtures/format-1/ppo", "run")
    Path("run/summary.json").write_text(json.dumps(summary("run") | {"status": "interrupted"}))
    outcome = cli(*FIXTURES_COMMAND, "out=run")
    assert outcome.status == 2 and "env.seed_globals=false" in outcome.err and "rlrun resume run" in outcome.err
    assert cli("-cp", "run", "out=run").status == 0 and summary("run")["status"] == "finished"


def test_a_run_starts_from_an_older_one_with_the_network_that_it_had():
    source = TESTS / "fixtures/format-1/ppo_gnn"
    stored = read_yaml(source / "config.yaml")
    given = {"algo": "ppo_gnn", "env": stored["env"]["id"]}
    assert compose(given, Sources()).settings.algo.net.graph.goal_similarity
    settings = compose(given | {"init_from": str(source)}, Sources()).settings
    assert settings.to_dict()["algo"]["net"] == migrate(stored, source)["algo"]["net"]


@pytest.mark.parametrize("stored", sorted(TESTS.glob("fixtures/format-1/*")), ids=lambda path: path.name)
def test_a_key_that_is_newer_than_a_run_takes_its_old_value_and_not_todays_default(stored, shown):
    config = flatten(shown(f"-cp {stored}"))
    assert flatten(read_yaml(stored / "config.yaml")).items() <= config.items()
    assert config == flatten(migrate(read_yaml(stored / "config.yaml"), stored))
    added = [each for generation in GENERATIONS for each in generation if each.beside in (None, *config)]
    assert all(config.get(key, old) == old for key, old, _ in added)


@pytest.mark.full
@pytest.mark.parametrize("line", ["  lr: ", "  anneal_lr_to: ", "  frame_stack: ", "seed: ", "compile: ", "  lag: "])
def test_a_key_that_a_runs_own_version_had_is_never_filled_in(line, cli):
    assert cli(*TINY, "eval.episodes=0", "out=run").status == 0
    lines = Path("run/config.yaml").read_text().splitlines(keepends=True)
    Path("run/config.yaml").write_text("".join(each for each in lines if not each.startswith(line)))
    for command in (["-cp", "run"], ["eval", "run"], ["export", "run"]):
        outcome = cli(*command)
        assert outcome.status == 2 and "run/config.yaml is damaged" in outcome.err and line.strip(": ") in outcome.err
