import codecs
import io
import json
import subprocess
import sys
from math import inf
from pathlib import Path

import pytest
import yaml
from gymnasium.envs.registration import EnvSpec, registry
from helpers import assert_same_training, every_algorithm, quick_on, small, train
from hypothesis import given
from hypothesis import strategies as st

import rlrun
from rlrun.cli import main
from rlrun.compose.library import BUILT_IN, read_presets
from rlrun.compose.overrides import as_argument, assignments
from rlrun.compose.plan import Sources, compose
from rlrun.config.keys import flatten
from rlrun.config.reading import read_yaml, to_yaml
from rlrun.runs.sweep_folder import Sweep

ENV_OF_FAMILY = {  # Each has no entry of its own that would hide its family's.
    "atari": "Breakout",
    "mujoco": "Ant",
    "dm_control": "dm_control/cartpole-swingup-v0",
    "minigrid": "MiniGrid-Empty-5x5-v0",
    "minatar": "MinAtar/Breakout-v1",
    "graph": "GraphCrawl",
    "contest": "pettingzoo:classic/connect_four-v3",
    "team": "pettingzoo:mpe/simple_spread-v4",
    "mjlab": "Mjlab-Velocity-Flat-Unitree-Go1",
}
ENV_OF_SPACES = {
    "image": "PixelReach",
    "grid": "MiniGrid-Empty-5x5-v0",
    "categories": "FrozenLake",
    "vector few_inputs": "MountainCarContinuous",
    "vector many_inputs": "Ant",
    "vector continuous few_inputs": "MountainCarContinuous",
    "vector continuous many_inputs": "Ant",
}


def resolved(*arguments, **sources):
    return compose(assignments(list(arguments)), Sources(**sources)).settings


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(path)


def every_preset_entry():
    for path in sorted(BUILT_IN.glob("presets/*/*.yaml")):
        presets = read_presets(path)
        entries = presets["spaces"] | presets["families"] | presets["envs"]
        entries |= {"FrozenLake": presets["all"]} if presets["all"] else {}
        for name, entry in entries.items():
            yield pytest.param(
                path.stem,
                path.parent.name.replace("common", "none"),
                (ENV_OF_FAMILY | ENV_OF_SPACES).get(name, name),
                entry,
                id=f"{path.parent.name}-{path.stem}-{name}",
                marks=[]
                if name == next(iter(entries)) and path.stem in ("ppo", "sac", "td3_smp")
                else pytest.mark.full,
            )


@pytest.mark.parametrize(("algo", "preset", "env", "entry"), list(every_preset_entry()))
def test_every_preset_composes_and_takes_effect(algo, preset, env, entry, monkeypatch):
    if env.startswith("MinAtar"):  # No extra installs it, and composing needs only its registration.
        monkeypatch.setitem(registry, env, EnvSpec(env, "minatar.gym:BaseEnv"))
    if env.startswith("Mjlab"):  # The same goes for its tasks.
        monkeypatch.setattr("rlrun.envs.catalog.task_config", lambda task: None)
        env = f"mjlab:{env}"
    if env.startswith("dm_control"):
        pytest.importorskip("shimmy")
    ignored = ["env.ignore=[mission]"] if env.startswith("MiniGrid") and preset != "published" else []
    settings = flatten(resolved(f"algo={algo}", f"env={env}", f"preset={preset}", *ignored).to_dict())
    for key, value in flatten(entry).items():
        if key == "algo.body":
            assert all(given.items() <= limb.items() for given, limb in zip(value, settings[key], strict=True))
        elif key == "algo.batch_size" and settings["env.num_envs"] == 4096:  # It grows to a quarter of the rollout.
            assert settings[key] == 4096 * settings["algo.rollout_steps"] // 4
        else:
            assert settings[key] == value, key


@every_algorithm
@pytest.mark.parametrize("preset", ["tuned", pytest.param("published", marks=pytest.mark.full), "none"])
def test_every_algorithm_composes_for_an_env_without_a_preset(algo, preset):
    assert resolved(f"algo={algo}", "env=FrozenLake", f"preset={preset}").algo.name == algo


@pytest.mark.parametrize(
    ("algo", "env", "zoos"),
    [
        ("ppo", "Walker2d-v5", {"algo.net.hidden": [64, 64], "algo.net.activation": "tanh", "algo.init_log_std": 0}),
        ("a2c", "Pendulum-v1", {"algo.gamma": 0.9, "algo.rollout_steps": 8}),
        ("a2c", "Hopper-v5", {"algo.normalize_observations": True, "algo.normalize_rewards": True}),
        ("sac", "Swimmer-v5", {"algo.gamma": 0.999, "algo.learning_starts": 10_000}),
        ("sac", "Humanoid-v5", {"steps": 2_000_000}),
        ("td3", "Swimmer-v5", {"algo.gamma": 0.9999, "algo.lr": 1e-3}),
    ],
)
def test_published_presets_have_the_zoos_exceptions(algo, env, zoos):
    assert zoos.items() <= flatten(resolved(f"algo={algo}", f"env={env}", "preset=published").to_dict()).items()


@quick_on("ppo", "td3_smp")
def test_a_runs_name_shows_only_what_the_user_changed(algo):
    plan = compose({"algo": algo, "env": "BipedalWalker", "algo.lr": 0.5, "seed": 3}, Sources())
    assert plan.name == f"{algo}-BipedalWalker-v3 algo.lr=0.5 seed=3"


def test_precedence_is_defaults_then_family_then_env_then_command_line():
    write(
        "mine/presets/tuned/ppo.yaml",
        """
        families: {classic_control: {algo: {gamma: 0.1, clip: 0.1, lr: 0.1}}}
        envs: {CartPole: {algo: {clip: 0.3, lr: 0.3}}}
    """,
    )
    algo = resolved("env=CartPole", "algo.lr=0.5", config_dir=Path("mine")).algo
    assert (algo.value_coef, algo.gamma, algo.clip, algo.lr) == (0.5, 0.1, 0.3, 0.5)
    assert resolved("env=CartPole", "preset=none", config_dir=Path("mine")).algo.gamma == "auto"


def test_a_users_presets_lie_over_the_built_in_ones_however_the_env_is_spelt(cli):
    write("mine/presets/tuned/ppo.yaml", "envs: {CartPole-v1: {algo: {lr: 0.3}}, ALE/Pong-v5: {algo: {lr: 0.4}}}")
    for env, lr in (("CartPole", 0.3), ("PongNoFrameskip-v4", 0.4)):
        assert resolved(f"env={env}", config_dir=Path("mine")) == resolved(f"env={env}", f"algo.lr={lr}")
    assert "ALE/Pong-v5" in (
        line := next(
            each for each in cli("list", "-cd", "mine").out.splitlines() if each.split()[:2] == ["ppo", "tuned"]
        )
    )
    assert "Acrobot" in line
    write("mine/presets/tuned/ppo.yaml", "families:\n  atary: {steps: 1}")
    assert "line 2: unknown family 'atary'. Did you mean atari?" in cli("env=CartPole", "-cd", "mine").err


def test_an_algorithm_in_the_working_folder_is_refused_with_the_flag_that_finds_it(cli):
    Path("algo").mkdir()
    Path("algo/mine.yaml").write_text("defaults: [ppo, _self_]")
    outcome = cli("algo=mine", "--cfg", "job")
    assert outcome.status == 2 and outcome.err.endswith("add --config-dir .\n")
    assert cli("algo=mine", "--cfg", "job", "--config-dir", ".").status == 0


def test_a_variant_inherits_presets_and_overrules_them():
    write("mine/algo/variant.yaml", "defaults: [ppo, _self_]\ngamma: 0.5\n")
    algo = resolved("algo=variant", "env=CartPole", config_dir=Path("mine")).algo
    assert (algo.gamma, algo.gae_lambda) == (0.5, resolved("env=CartPole").algo.gae_lambda)


def test_the_users_own_groups_overrule_presets():
    write("mine/experiment/quick.yaml", codecs.BOM_UTF8 + b"# @package _global_\r\nsteps: 1e3\r\n")
    write("mine/env/pole.yaml", "id: CartPole\nnum_envs: 3\n")
    settings = resolved("env=pole", "+experiment=quick", config_dir=Path("mine"))
    assert (settings.steps, settings.env.id, settings.env.num_envs) == (1000, "CartPole-v1", 3)


def test_spellings_of_one_env_and_of_one_number_agree():
    first = resolved("env=CartPole", "steps=1e6", "algo.batch_size=1e2", "env.kwargs.a=1", "eval.every=${steps}")
    assert first == resolved(
        "+env.kwargs.a=1", "env=CartPole-v1", "steps=1_000_000", "algo.batch_size=100", "eval.every=1e6"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", [pytest.param("\n", marks=pytest.mark.full), "\r\n"])
def test_yaml_as_editors_save_it(encoding, newline):
    text = "env: CartPole  # é\nsteps: 1e6\nalgo:\n  lr: 1e-3\n".replace("\n", newline)
    assert resolved(config_file=write("mine.yaml", text.encode(encoding))) == resolved(
        "env=CartPole", "steps=1000000", "algo.lr=0.001"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: CartPole\nalgo:\n\tlr: 1\n", "mine.yaml, line 3: invalid YAML"),
        ("env: CartPole\nalgo:\n\tlr: 1\n", "not tabs"),
        ("env:\n  id:\xa0CartPole\n  num_envs: 1\n", "no-break space"),
        ("env: CartPole\nalgo:\n  lr: 1\n  lr: 2\n", "mine.yaml, line 4: invalid YAML: lr is set twice"),
        ("env: CartPole\nalgo:\n  gama: 1\n", "mine.yaml, line 3: unknown key 'algo.gama'. Did you mean algo.gamma?"),
        ("env: CartPole\nalgo:\n  lr: 0,001\n", "mine.yaml, line 3: algo.lr=0,001: should be a valid number"),
        ("env: CartPole\n# é\n".encode("cp1252"), "mine.yaml, line 2: not UTF-8"),
        ("env:\n  id: CartPole\n  kwargs: {a: !!set {1}}\n", "mine.yaml, line 3: env.kwargs.a can't be stored"),
        ("env: CartPole\ndefaults: [absent]\n", "mine.yaml, line 2"),
        ("env: !!python/name:os.system\n", "mine.yaml, line 1: invalid YAML"),
    ],
)
def test_a_fault_in_a_file_is_given_with_its_line(text, message, cli):
    outcome = cli("--config-name", write("mine.yaml", text))
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo=pppo env=CartPole", "Did you mean ppo?"),
        ("env=CartPol-v1", "Did you mean CartPole-v1?"),
        ("env=Pnog", "Did you mean Pong?"),
        ("env=Pongg", "Did you mean Pong?"),
        ("env=LunarLander-v2", "Did you mean LunarLander-v3?"),
        ("env=HalfCheetah-v3", "Did you mean HalfCheetah-v5?"),
        ("env=Pong-v4", "ALE/Pong-v5"),
        ("env=no_such_module:Env-v0", "no module named 'no_such_module'"),
        ("env=tiny_envs:Drfit-v0", "Did you mean Drift-v0?"),
        ("algo=ppo", "no env was chosen"),
        ("env=CartPole algo.gama=0.9", "Did you mean algo.gamma?"),
        ("env=CartPole +algo.learning_rate=0.1", "Did you mean algo.lr?"),
        ("env=CartPole num_envs=2", "Did you mean env.num_envs?"),
        ("env=CartPole evl.episodes=2", "Did you mean eval.episodes?"),
        ("env=CartPole preset=tund", "Did you mean tuned?"),
        ("env=CartPole wandb.mode=ofline", "Did you mean offline?"),
        ("env=CartPole device=gpu", "'cuda'"),
        ("env=CartPole device=cuda:99", "device=cuda:99"),
        ("env=CartPole steps=1.5", "steps=1.5: should be a valid integer"),
        ("env=CartPole steps=true", "should be a number"),
        ("env=CartPole steps=0", "greater than or equal to 1"),
        ("env=CartPole algo.lr=nan", "finite"),
        ("env=CartPole algo.gamma=2", "less than or equal to 1"),
        ("env=CartPole wandb=offline", "wandb is a section"),
        ("env=CartPole seed=1,2", "Add -m"),
        ("env=CartPole steps", "not of the form key=value"),
        ("env=CartPole --seed 1", "unknown flag"),
        ("env=CartPole steps=${nowhere}", "nowhere"),
        ("env=Pendulum env.kwargs.gravity=1", "Pendulum-v1 takes g"),
        ("env=CartPole env.wrappers=[gymnasium.wrappers.ClipRewrd]", "Did you mean ClipReward?"),
        ("env=CartPole env.wrappers=[gymnasium.wrappers.TimeLimit]", "max_episode_steps"),
        ("env=CartPole env.kwargs.a=[nan]", "nan can't be stored"),
        ("env=CartPole algo.encoder.a=nan", "nan can't be stored"),
        ("env=CartPole env.kwargs.max_episode_steps=1.5", "whole number"),
        ("env=HalfCheetah env.kwargs.ctrl_cost_wieght=1", "Did you mean ctrl_cost_weight?"),
        ("env=CartPole env.wrappers=[gymnasium.wrappers.NormalizeObservation]", "algo.normalize_observations=true"),
        ("env=CartPole env.wrappers=[gymnasium.wrappers.NormalizeReward] env.frame_stack=2", "algo.normalize_rewards"),
        ("env=CartPole env.grayscale=true", "env.pixels=true"),
        ("env=CartPole env.workers=99", "more than env.num_envs"),
        ("env=CartPole env.ignore=[x]", "no part 'x'"),
        ("env=CartPole algo.encoder.width=3", "width"),
        ("env=CartPole init_from=nowhere", "not a run"),
        ("env=CartPole env.num_envs=1e9", "GB of memory"),
        ("env=CartPole algo.net.hidden=[1e6,1e6]", "the networks (algo.net)"),
        ("env=CartPole env.kwargs.api_key=abc", "${oc.env:NAME}"),
        ("env=CartPole hydra/launcher=joblib", "need -m"),
        ("resme runs/x", "Did you mean resume?"),
        ("eval nowhere", "not a run"),
    ],
)
def test_bad_input_is_refused_briefly_and_leaves_nothing_behind(arguments, message, cli):
    outcome = cli(*arguments.split())
    assert outcome.status == 2 and message in outcome.err
    assert len(outcome.err.splitlines()) <= 2 and not outcome.out and not list(Path().iterdir())


values = st.recursive(
    st.one_of(st.integers(), st.floats(allow_nan=False), st.booleans(), st.none(), st.text("aé1e-.,' \\[]=")),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@given(values)
def test_any_value_survives_the_command_line_and_a_config_file(value):
    assert assignments([as_argument("key", value)]) == {"key": value}
    assert read_yaml(write("value.yaml", to_yaml({"key": value}))) == {"key": value}


def test_a_runs_config_runs_again_with_another_seed():
    first = train("Drift", "algo.lr=0.003")
    assert_same_training(
        rlrun.train(["--config-path", str(first), "seed=4"]), train("Drift", "algo.lr=0.003", "seed=4")
    )
    assert resolved("steps=999", config_file=first / "config.yaml").schedule_steps == 999


def test_a_stored_config_refuses_what_it_would_overrule(cli):
    write("run/config.yaml", to_yaml(resolved("env=CartPole").to_dict()))
    for change, status in (("preset=published", 2), ("env=Pong", 2), ("preset=tuned", 0), ("env=Acrobot", 0)):
        outcome = cli("-cp", "run", change, "--cfg", "job")
        assert outcome.status == status and (f"{change} can't be applied" in outcome.err) == bool(status)


def test_a_runs_config_that_came_alone_imports_nothing_until_trusted(cli):
    write("unexpected.py", "print('IMPORTED')")
    config = resolved("env=CartPole").to_dict()
    write("run/config.yaml", to_yaml(config).replace("id: CartPole-v1", "id: unexpected:CartPole-v1"))
    outcome = cli("-cp", "run", "--cfg", "job")
    assert outcome.status == 2 and "trust=true" in outcome.err and "unexpected" not in sys.modules
    assert "IMPORTED" in cli("-cp", "run", "--cfg", "job", "trust=true").err


def test_odd_paths_and_names_are_taken_and_printed_as_typed(cli):
    outcome = cli(*small("Cue"), "out=runs/é l'été, [red]")
    assert outcome.status == 0 and "runs/é l'été, [red]" in outcome.err
    assert cli("eval", "runs/é l'été, [red]", "episodes=1").status == 0


@pytest.mark.parametrize("name", ["mine.yml", "mine.YAML"])
def test_a_config_file_with_another_ending_is_shown_in_any_locale(name, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["-cn", str(write(name, "env: CartPole\nwandb: {project: café}")), "--cfg", "job"]) == 0
    assert rb"project: caf\xe9" in stdout.buffer.getvalue()


def test_cfg_job_prints_the_resolved_settings_alone(cli):
    outcome = cli("env=Pong", "--cfg", "job", "algo.lr=1e-5")
    assert yaml.safe_load(outcome.out)["algo"]["lr"] == 1e-5 and not list(Path().iterdir())


def test_light_commands_do_not_load_torch():
    run = train("Cue")
    calls = [["--help"], ["--version"], ["list"], ["compare", str(run)]]
    code = f"import sys; from rlrun.cli import main; sys.exit(any(map(main, {calls})) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "rlrun algo=ppo env=Pong" in done.stdout and "dm_control" in done.stdout


def test_untyped_arguments_reach_the_env_and_the_stored_config_unchanged(cli):
    arguments = ["env.kwargs.top=inf", "env.kwargs.prizes={1:2,x:[-inf]}", "env.kwargs.max_episode_steps=1e3"]
    clip = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:inf}]"
    assert cli("-m", *small("Cue", "steps=64", *arguments, clip), "seed=1,2", "out=sweep").status == 0
    json.loads(Path("sweep/sweep.json").read_text(), parse_constant=pytest.fail)
    for config in (read_yaml(Path("sweep/seed=1/config.yaml")), Sweep.open(Path("sweep")).jobs[0].config):
        assert config["env"]["kwargs"] == {"top": inf, "prizes": {1: 2, "x": [-inf]}, "max_episode_steps": 1000}
        assert config["env"]["wrappers"][0]["max_reward"] == inf
