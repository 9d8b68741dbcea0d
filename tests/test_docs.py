"""The manual's commands and links, and the rules that it states about the tree."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, train

from rlrun.config.keys import flatten
from rlrun.config.reading import read_yaml
from rlrun.training.evaluation import Evaluator
from rlrun.training.trainer import Trainer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Placeholders, a screen, and what other tests run in processes of its own.
LEFT_OUT = re.compile(r"\.\.\.|HEAD:|/shared|my_module|Other-v0|render=true|Pong")
QUICKER = {"hydra/launcher=joblib": "hydra/launcher=basic", "n_trials=30": "n_trials=1"}


def commands_of(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for slow, quick in QUICKER.items():
        blocks = blocks.replace(slow, quick)
    commands = [shlex.split(line, comments=True)[1:] for line in blocks.splitlines() if line.startswith("rlrun ")]
    return [arguments for arguments in commands if not LEFT_OUT.search(" ".join(arguments))]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, cli, rollout_workers, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    train("Pendulum-v1", "out=RUN", "steps=64", "eval.max_steps=5")
    evaluate = Evaluator.run
    monkeypatch.setattr(Trainer, "is_done", lambda self: self.step > 0)
    monkeypatch.setattr(Evaluator, "run", lambda self, policy, episodes, *rest: evaluate(self, policy, 1, *rest))
    for arguments in commands_of(page):
        outcome = cli(*arguments)
        assert outcome.status == 0, f"rlrun {shlex.join(arguments)}\n{outcome.err}"


def test_the_python_example_runs(monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)
    names = {}
    exec(code.replace('"steps=2e4"', '"steps=1", "eval.episodes=0"'), names)
    assert names["env"].action_space.contains(names["action"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_setting_has_a_line_of_explanation():
    files = [ROOT / "conf/config.yaml", *(ROOT / "conf").glob("[as]*/**/*.yaml")]
    settings = {key.rpartition(".")[2] for file in files for key in flatten(read_yaml(file))} - {"defaults"}
    explained = {key for file in files for key in re.findall(r"^ *(\w+):.* # \S", file.read_text(), re.MULTILINE)}
    assert settings <= explained
