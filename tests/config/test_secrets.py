"""A secret's reference stays a reference wherever it stands, and a literal secret is refused."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import TESTS, full, small, summary
from omegaconf import OmegaConf

from rlrun.compose.library import Sources
from rlrun.compose.mapping import as_sources
from rlrun.compose.overrides import assignments
from rlrun.compose.plan import compose
from rlrun.config.secrets import reveal
from rlrun.errors import UsageError

SECRET = "opensesame123"
OWN_CODE = """
import os, torch
from rlrun.algos.ppo import PPO

def hear(who, what):
    open("../heard.txt", "a").write(f"{who} {what}\\n")

class Encoder(torch.nn.Module):
    features = 2
    def __init__(self, shapes, net, login):
        super().__init__()
        hear("encoder", login)
    def forward(self, inputs):
        return inputs["vector"][..., :1].repeat(1, 2)

class Mine(PPO):
    class Settings(PPO.Settings):
        slack_token: str
    def __init__(self, settings, *rest):
        super().__init__(settings, *rest)
        hear("algorithm", settings.slack_token)

class Notify:
    def __init__(self, url):
        hear("callback", url)
    def on_start(self, run):
        hear("job", os.environ["LOGIN"])
"""


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in ("X", "MY_KEY"):
        monkeypatch.setenv(name, SECRET)


def settings(*arguments):
    return compose(assignments(["env=CartPole-v1", *arguments]), Sources()).settings


@pytest.mark.parametrize(
    "mode",
    [[], full(["-m", "seed=1,2"]), full(["-m", "hydra/launcher=submitit_local"])],
    ids=["run", "sweep", "submitit"],
)
def test_secrets_reach_the_users_code_and_no_file_name_or_output(mode, cli, monkeypatch):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    Path("with_secrets.py").write_text(OWN_CODE)
    command = [
        *small("Cue", "steps=64", "eval.episodes=0", "out=run", *mode),
        "algo._target_=with_secrets.Mine",
        "algo.slack_token=${oc.env:X}",
        "algo.encoder={_target_:with_secrets.Encoder,login:'${oc.env:X,none}'}",
        "callbacks=[{_target_:with_secrets.Notify,url:'https://me:${oc.env: X}@host'}]",
        "wandb.tags=['${oc.env:MY_KEY}']",
        "wandb.group=${algo.slack_token}",
        "+hydra.job.env_set.LOGIN=${oc.env:X}",
        "hydra.sweep.subdir=${hydra.job.override_dirname}",
    ]
    outcomes = [cli(*command), cli(*command, "--cfg", "all", "--resolve")]
    monkeypatch.setenv("LOGIN", SECRET)
    outcomes.append(cli("resume", "run", "steps=128"))
    assert [each.status for each in outcomes] == [0, 0, 0] and "login: ${oc.env:X,none}" in outcomes[1].out
    heard = {f"{who} {SECRET}" for who in ("encoder", "algorithm", "job")} | {f"callback https://me:{SECRET}@host"}
    assert set(Path("../heard.txt").read_text().splitlines()) == heard
    written = [str(path) + (path.read_text("latin-1") if path.is_file() else "") for path in Path("run").rglob("*")]
    assert not [text[:100] for text in [*written, *(each.out + each.err for each in outcomes)] if SECRET in text]


@pytest.mark.parametrize(
    "argument",
    [
        *(f"env.kwargs.{key}=abc" for key in ("slack_token", "passwd", "clientSecret", "db.pwd", "OPENAI_KEY")),
        *(f"env.kwargs.{key}=abc" for key in ("password2", "ftp_pass", "webhook_url", "SENTRY_DSN")),
        "env.kwargs.token=123456789012",
        "env.kwargs.password=123456",
        "env.kwargs.api_keys=[abc]",
        "env.kwargs.headers={Authorization:abc}",
        "env.kwargs.url='postgres://${oc.env:USER}:abc@host/db'",
        "env.kwargs.url='https://host/data?x=1&access_token=abc'",
        "env.kwargs.url='${oc.env:URL,https://me:abc@host}'",
        "env.kwargs.model=sk-abcdefghij0123456789",
        "algo.encoder={_target_:my.Encoder,hf_token:abc}",
        "wandb.tags=['https://me:abc@host']",
        "+hydra.job.env_set.MY_KEY=abc",
    ],
)
def test_a_literal_secret_is_refused(argument):
    with pytest.raises(UsageError, match=r"(?s)looks like a secret.*\$\{oc.env:NAME\}"):
        settings(argument)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-cn", "job.yaml"],
        ["-m", "env.kwargs.passwd=abc,def"],
        full(["-m", "hydra/sweeper=optuna", "env.kwargs.passwd=choice(abc,def)"]),
    ],
)
def test_a_literal_secret_in_a_file_or_a_sweep_is_refused(arguments, cli):
    Path("job.yaml").write_text("hydra: {job: {env_set: {WANDB_API_KEY: abc}}}")
    outcome = cli(*small("Cue", *arguments))
    assert outcome.status == 2 and "looks like a secret" in outcome.err and not Path("runs").exists()


@pytest.mark.full
def test_a_secret_that_submitit_would_write_into_its_script_is_refused(cli):
    outcome = cli("-m", *small("Cue", "hydra/launcher=submitit_slurm", "hydra.launcher.setup=['K=${oc.env:MY_KEY}']"))
    assert outcome.status == 2 and "submitit would store this secret" in outcome.err


@pytest.mark.parametrize("text", ["${oc.decode:${oc.env:MY_KEY}}", "${oc.env:${env.id}}"])
def test_a_secret_within_another_interpolation_is_refused(text):
    with pytest.raises(UsageError, match="can't be inside another interpolation"):
        settings(f"env.kwargs.login='{text}'")


def test_a_reference_whose_default_is_another_stays_one(monkeypatch):
    monkeypatch.setenv("OLD_KEY", SECRET)
    stored = settings("env.kwargs.login='${oc.env:NEW_KEY,${oc.env:OLD_KEY}}'").env.kwargs
    assert stored == {"login": "${oc.env:NEW_KEY,${oc.env:OLD_KEY}}"} and reveal(stored) == {"login": SECRET}


def test_innocent_settings_pass_and_other_variables_are_filled_in(monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "7")
    innocent = {"tokenizer": "gpt2", "max_tokens": 9, "pad_token": "<pad>", "eos_token": "end", "obs_key": "pixels"}
    innocent |= {"token_file": "a.txt", "url": "http://me@host:80/a?key=b", "use_auth_token": True, "secret": 42}
    arguments = [f"env.kwargs.{key}={json.dumps(value)}" for key, value in innocent.items()]
    found = settings(*arguments, "seed=${oc.env:MAX_TOKENS}", "env.kwargs.n='${oc.decode:${oc.env:MAX_TOKENS,1}}'")
    assert (found.env.kwargs, found.seed) == (innocent | {"n": 7}, 7)


@pytest.mark.parametrize("default", ["abc", "'a b'", "null", "5", "''", " /a/b "])
def test_a_references_default_means_what_it_does_to_omegaconf(default):
    arguments = {"value": f"${{oc.env:UNSET_HERE,{default}}}"}
    assert reveal(arguments) == OmegaConf.to_container(OmegaConf.create(arguments), resolve=True)


def test_a_programs_own_config_keeps_its_references():
    kwargs = {"url": "https://me:${oc.env:X}@${env.kwargs.host}", "host": "here"}
    config = OmegaConf.create({"env": {"id": "CartPole-v1", "kwargs": kwargs}})
    assert compose({}, as_sources(config)).settings.env.kwargs["url"] == "https://me:${oc.env:X}@here"
    assert config.env.kwargs.url == f"https://me:{SECRET}@here"


def test_a_stored_run_with_a_literal_secret_still_opens(cli):
    config = Path(shutil.copytree(TESTS / "fixtures/format-1/ppo", "run"), "config.yaml")
    config.write_text(config.read_text().replace("group: null", "group: a://b:c@d"))
    assert "a://b:c@d" in config.read_text() and cli("eval", "run", "episodes=1").status == 0
    assert cli("resume", "run", "steps=320").status == 0 and summary("run")["step"] == 320
