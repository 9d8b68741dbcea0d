"""What each stretch of a run was made with: versions, the git commit, the user's code, and what a resume changed."""

import hashlib
import logging
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlrun.compose.named_code import named_code
from rlrun.compose.trust import outside_results, remember, stored_code
from rlrun.config import keys
from rlrun.config.schema import Settings
from rlrun.envs.catalog import identify
from rlrun.envs.make import load_creator
from rlrun.runs.files import replacing
from rlrun.runs.folder import RunFolder
from rlrun.runs.objects import Description
from rlrun.runs.sources import Source, imported_source, meaning, with_imports
from rlrun.system.imports import is_trusted

log = logging.getLogger(__name__)

PACKAGES = ("rlrun", "torch", "gymnasium", "ale-py", "numpy", "hydra-core", "wandb")
ENDINGS = ("steps", "stop_at_return")  # They say where a run ends, and not how it gets there.


class Stretch:
    """The record of one stretch, from the run's start or from a resume. `earlier` are the settings until then."""

    def __init__(
        self, folder: RunFolder, settings: Settings, earlier: Settings, callbacks: Mapping[str, object]
    ) -> None:
        self.folder, self.settings, self.earlier, self.step = folder, settings, earlier, 0
        given = list(callbacks.items())[len(settings.callbacks) :]  # from Python
        self.objects = {name: each for name, each in given if not is_trusted(type(each).__module__)}
        self.objects |= _env_from_program(settings.env.id)

    def begin(self, step: int) -> None:
        import torch

        self.step = step
        remember(named_code(self.settings.to_dict()))
        summary, given = self.folder.summary(), Description(self.objects).facts
        commit = (_git("rev-parse", "HEAD") or b"").decode().strip() or None
        is_dirty = bool(_git("status", "--porcelain", "--untracked-files=no")) if commit else None
        git = {"git_commit": commit, "git_dirty": is_dirty}
        first = {key: summary.get(key, value) for key, value in git.items()}
        unlisted = [{"step": 0} | first] if "git_commit" in summary else []  # Older runs kept only one commit.

        old, new = (keys.flatten(each.to_dict()) for each in (self.earlier, self.settings))
        changed = [
            key
            for key in keys.differing_keys([old, new])
            if not keys.is_under(key, keys.OPERATIONAL + ENDINGS + keys.CONTENTS)
        ]
        replaced = {key: old.get(key) for key in changed}
        if self.step and "given" in summary:
            before = summary["given"]
            given = {key: each for key, each in given.items() if key in before or key.partition(".")[0] not in before}
            replaced |= {f"given.{key}": before.get(key) for key in keys.differing_keys([before, given])}
        stretch = {"step": self.step} | git | {"replaced": replaced}
        versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
        self.folder.update_summary(
            versions=versions | {"torch": str(torch.__version__)},  # Its package's version leaves out CUDA's.
            **first,
            stretches=[*summary.get("stretches", unlisted), stretch],
            given=given,
        )
        self._store_sources()
        if self.settings.checkpoint.git_diff and is_dirty:
            plain = ["--no-color", "--no-ext-diff", "--no-textconv", "--binary", "--src-prefix=a/", "--dst-prefix=b/"]
            _write(self.folder.path / f"git-from-step-{step}.diff", _git("diff", *plain, "HEAD") or b"")

    def end(self) -> None:
        """Modules may have been imported since. What training changed was a log or a counter, and no argument."""
        self._store_sources()
        before, after = self.folder.summary()["given"], Description(self.objects).facts
        changed = [key for key in before if after.get(key) != before[key]]
        # A callback's own number may be both, as is the level that a curriculum starts from.
        if logs := [
            key for key in changed if isinstance(before[key], str) or key.startswith("env.") or key.count(".") > 1
        ]:
            self.folder.update_summary(given={key: value for key, value in before.items() if key not in logs})

    def _store_sources(self) -> None:
        codes = named_code(self.settings.to_dict())
        named = {each.module for each in codes if not (each.key == "env" and "env" in self.objects)}
        modules = named | Description(self.objects).modules
        sources = with_imports(modules - {"__main__"}, imported_source)
        summary, meanings = self.folder.summary(), {each.name: meaning(each.content) for each in sources}
        if "__main__" in modules and (script := imported_source("__main__")):
            sources.append(script)  # It defines a class. Its meaning doesn't count, as it also sets the seed.
        hashes = {each.name: hashlib.sha256(each.content).hexdigest() for each in sources}
        old_hashes, old_meanings = summary.get("code", {}), summary.get("code_meanings", {})
        changed_at = summary.get("code_changed_at", [])
        edited = [name for name in meanings if old_hashes.get(name, hashes[name]) != hashes[name]]
        if changed := {name: old for name in edited if (old := self._old_meaning(name, summary)) != meanings[name]}:
            log.warning("The code has changed since this run last trained: %s", ", ".join(changed))
            changed_at = sorted({*changed_at, self.step} - {0})  # Nothing was learned before step 0.
            summary["stretches"][-1]["replaced"] |= {f"code.{name}": old for name, old in changed.items()}
        summary |= {
            "code": old_hashes | hashes,
            "code_meanings": old_meanings | meanings,
            "code_changed_at": changed_at,
        }
        if not hashes.items() <= old_hashes.items():
            for source in _not_ignored(sources):
                _write(stored_code(self.folder.path, summary) / source.name, source.content)
        self.folder.write_summary(summary)

    def _old_meaning(self, name: str, summary: dict[str, Any]) -> str:
        copy = stored_code(self.folder.path, summary) / name
        return summary.get("code_meanings", {}).get(name) or meaning(copy.read_bytes() if copy.is_file() else b"")


def _env_from_program(env_id: str) -> dict[str, Any]:
    """What makes the env, unless the id itself says so."""
    env = identify(env_id)
    is_named = ":" in env_id and not env_id.startswith("__main__:")
    if is_named or env.family or str(env.spec.entry_point).startswith(("rlrun.", "gymnasium.")):
        return {}
    if not env.is_registered:
        return {"env": env.spec.entry_point}
    creator = load_creator(env.spec.entry_point or env.spec.vector_entry_point)
    return {"env": creator, "env.kwargs": env.spec.kwargs, "env.max_episode_steps": env.spec.max_episode_steps}


def _not_ignored(sources: list[Source]) -> list[Source]:
    """People keep their secrets in files that git ignores."""
    if ignored := [each for each in sources if any(map(_is_ignored, {each.path.absolute(), each.path.resolve()}))]:
        log.info("The run keeps no copy of what git ignores: %s", ", ".join(each.name for each in ignored))
    return [each for each in sources if each not in ignored]


def _is_ignored(file: Path) -> bool:
    """Also by a .gitignore that was copied without its repository. If git can't say, it may be."""
    if any(RunFolder(folder).holds_run() for folder in file.parents):
        return False  # It is a copy already.
    if root := next((folder for folder in file.parents if (folder / ".git").exists()), None):
        return _git("-C", str(root), "check-ignore", str(file)) != b""
    if folders := [folder for folder in file.parents if (folder / ".gitignore").is_file()]:
        with TemporaryDirectory() as empty:
            _git("init", "--bare", empty)
            return _git("-C", str(folders[-1]), f"--git-dir={empty}", "--work-tree=.", "check-ignore", str(file)) != b""
    return False


def _git(*arguments: str) -> bytes | None:
    """None if it failed. Never within a run's folder, where a repository's config could name commands."""
    try:
        done = subprocess.run(["git", *arguments], cwd=outside_results(), capture_output=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout if done.returncode in (0, 1) else None  # 1 means "no"


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):  # Writing says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)
