"""The manual's commands and links, and the rules that it states about the tree."""

import re
import shlex
import shutil

import pytest
import yaml
from helpers import ROOT, full, train

from rlrun.evaluation.evaluator import Evaluator
from rlrun.training.trainer import Trainer

CONF = ROOT / "conf"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Placeholders, a screen, and what other tests run in processes of its own.
LEFT_OUT = re.compile(r"\.\.\.|HEAD:|/shared|my_module|Other-v0|render=true|Pong|sweep\.yaml")
QUICKER = {"hydra/launcher=joblib": "hydra/launcher=basic", "n_trials=30": "n_trials=1"}


def commands_of(page):
    if page.name == "tutorial.md":  # test_tutorial.py runs it, with its files and at full length.
        return []
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for slow, quick in QUICKER.items():
        blocks = blocks.replace(slow, quick)
    commands = [shlex.split(line, comments=True)[1:] for line in blocks.splitlines() if line.startswith("rlrun ")]
    return [arguments for arguments in commands if not LEFT_OUT.search(" ".join(arguments))]


@pytest.mark.parametrize("page", [PAGES[0], *map(full, filter(commands_of, PAGES[1:]))], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, cli, rollout_workers, monkeypatch, quick_export):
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


def commented_keys(file):
    """Whether each of a file's dotted keys has a comment on its line."""
    text = file.read_text()

    def walk(node, prefix):
        for key, value in node.value:
            if isinstance(value, yaml.MappingNode) and value.value:
                yield from walk(value, f"{prefix}{key.value}.")
            elif key.value != "defaults":
                yield prefix + key.value, bool(re.search(r" # \S", text.splitlines()[key.start_mark.line]))

    return dict(walk(yaml.compose(text), ""))


def explained_keys(file):
    """In the file itself, or in the algorithm files that it builds on."""
    keys = {key for key, has_comment in commented_keys(file).items() if has_comment}
    for entry in yaml.safe_load(file.read_text()).get("defaults", []):
        if file.is_relative_to(CONF / "algo") and entry != "_self_":
            keys |= explained_keys(CONF / "algo" / f"{entry.partition('@')[0].removeprefix('/algo/')}.yaml")
    return keys


def test_every_setting_has_a_line_of_explanation():
    files = [CONF / "config.yaml", *CONF.glob("algo/**/*.yaml"), *CONF.glob("**/sweeper/*.yaml")]
    unexplained = {file.name: commented_keys(file).keys() - explained_keys(file) for file in files}
    assert not {name: keys for name, keys in unexplained.items() if keys - {"_target_"}}
