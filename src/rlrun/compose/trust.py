"""Which code a stored run may make rlrun import.

What a folder says of itself is never enough, so every reason to allow a name rests on something of the user's:
their command, their record of what they have trained with, their own files, or the packages that they installed.
"""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlrun.compose.named_code import Code, is_for_rl, is_made_for, locate
from rlrun.config import keys
from rlrun.config.reading import read_text
from rlrun.errors import UsageError
from rlrun.system.imports import file_of, import_module, is_users, search_in, use_stored_code
from rlrun.system.processes import environment

log = logging.getLogger(__name__)

SHARED_WORDS = 0.4  # the share of their words above which two files are versions of one


@dataclass
class Consent:
    """What the user has said in this command."""

    trust: bool = False
    named: set[str] = field(default_factory=set)
    folders: list[Path] = field(default_factory=list)  # from --config-dir
    stored_code: Path | None = None  # the copies that are in use


_consent: ContextVar[Consent | None] = ContextVar("consent", default=None)


@contextmanager
def consenting(given: Consent) -> Iterator[None]:
    use_stored_code(given.stored_code, gym.registry)
    token = _consent.set(given)
    try:
        # Python's subprocesses import from the working folder first, which may be someone else's run.
        with nullcontext() if working_folder() else environment(PYTHONSAFEPATH="1"):
            yield
    finally:
        _consent.reset(token)


def consent() -> Consent:
    return _consent.get() or Consent()


def split_trust(arguments: Iterable[str]) -> tuple[Consent, list[str]]:
    """Every command takes `trust=`."""
    given, rest = Consent(), []
    for argument in arguments:
        key, equals, value = argument.lstrip("+").partition("=")
        if key + equals != "trust=":
            rest.append(argument)
        elif value.lower() in ("true", "false"):
            given.trust = value.lower() == "true"
        else:
            raise UsageError(f"{argument}: should be true or false.")
    return given, rest


def name_code(codes: Iterable[Code]) -> None:
    """The user has named it in this command."""
    consent().named.update(code.text for code in codes)


def remember(codes: Iterable[Code]) -> None:
    """The user is training with this code, so stored runs may name it from now on."""
    for code in () if consent().trust else codes:
        with suppress(OSError, RuntimeError):  # Without a home, the other reasons remain.
            record = _record(code, locate(code.module, []))
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def _record(code: Code, file: Path | None) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "rlrun/named-code" / hashlib.sha256(repr((code.text, str(file))).encode()).hexdigest()


def stored_code(run: Path, summary: dict[str, Any]) -> Path:
    """The copies of the code that a run last trained with."""
    changed_at = summary.get("code_changed_at")
    return run / (keys.folder_name(f"code-from-step-{changed_at[-1]}") if changed_at else "code")


@dataclass(frozen=True)
class Stored:
    """A run or sweep, and what it claims."""

    path: Path
    code_folders: list[str]
    summaries: dict[Path, dict[str, Any]]  # of the run, or of the sweep's jobs

    @staticmethod
    def at(path: Path) -> "Stored":
        summary, sweep = (_read(path / name) for name in ("summary.json", "sweep.json"))
        jobs = {each.parent: _read(each) for each in sorted(path.glob("*/summary.json"))} if sweep else {}
        return Stored(path, list(map(str, (sweep or summary).get("code_folders") or [])), jobs or {path: summary})

    @staticmethod
    def around(config_file: Path) -> "Stored | None":
        """The run or sweep that a config file is part of."""
        folder = config_file.absolute().parent
        if any(folder.glob("checkpoints/step-*.pt")):
            return Stored.at(folder)
        return next((Stored.at(each) for each in (folder, *folder.parents) if holds_results(each)), None)

    def admit(self, codes: Iterable[Code], needed: Iterable[str] | None = None) -> None:
        """Make this code importable, or refuse it. Code that is absent matters only under the `needed` keys."""
        codes, given = list(dict.fromkeys(codes)), consent()
        if given.trust and codes:
            self._trust()
        refused = []
        for code in codes:
            if given.trust or code.text in given.named or self._is_allowed(code):
                given.named.add(code.text)
                search_in(map(str, working_folder()))
            elif needed is None or keys.is_under(code.key, needed) or locate(code.module, working_folder()):
                refused.append(code)
        if refused:
            raise UsageError(self._refusal(refused))

    def _is_allowed(self, code: Code) -> bool:
        if not code.module:
            return _is_remembered(code, None)
        if code.module == "__main__" and not hasattr(sys.modules["__main__"], code.name):
            return True  # It leads to nothing, or to a factory that this program gave.
        file = locate(code.module, working_folder())
        for folders in [working_folder()] if file else ([Path(each)] for each in self.code_folders):
            if (found := locate(code.module, folders)) and _is_remembered(code, found):
                search_in(map(str, folders))
                return True
        is_own = file is not None and self._is_own(file, code.module)
        if not (is_own or code.module in sys.modules or (file and not is_users(file) and is_for_rl(code.module))):
            return False
        # Importing it is now harmless, but it may hold anything, such as the `rmtree` that it imported.
        search_in(map(str, working_folder()))
        target = getattr(import_module(code.module, code.key), code.name, None)
        if not callable(target):  # an id that the module registers, or a mistake
            return code.key == "env" or is_own
        home = str(getattr(getattr(target, "func", target), "__module__", ""))  # through a partial
        return (is_own and is_users(file_of(home))) or is_made_for(code.key, target)

    def _is_own(self, file: Path, module: str) -> bool:
        """Whether it is the user's file, in a folder that they named, or one that the run was trained with."""
        depth = module.count(".") + (2 if file.stem == "__init__" else 1)
        root, name = file.parents[depth - 1], "/".join(file.parts[-depth:])
        if not is_users(file) or self.path.resolve().is_relative_to((root / file.parts[-depth]).resolve()):
            return False  # It may have come with the run, as `runs.theirs.payload` would.
        if root in consent().folders:
            return True
        if root.resolve().is_relative_to(self.path.resolve()):
            return False
        content = file.read_bytes()
        for run, summary in self.summaries.items():
            if summary.get("code", {}).get(name) == hashlib.sha256(content).hexdigest():
                return True
            with suppress(OSError):  # The user may have edited it since.
                now, then = set(content.split()), set((stored_code(run, summary) / name).read_bytes().split())
                if len(now & then) > SHARED_WORDS * len(now | then):
                    return True
        return False

    def _trust(self) -> None:
        """The copies come first, unless the same files are at hand, where they may have data beside them."""
        given = consent()
        if given.stored_code and given.stored_code.is_relative_to(self.path.resolve()):
            return
        given.stored_code = None
        use_stored_code(None, gym.registry)
        search_in([str(Path.cwd()), *self.code_folders])
        for run, summary in self.summaries.items():
            copies = stored_code(run, summary).resolve()
            hashes = {name: each for name, each in summary.get("code", {}).items() if (copies / name).is_file()}
            if any(_hash_at_hand(name) != each for name, each in hashes.items()):
                log.info("Using the code that the run stored, in %s", copies)
                given.stored_code = copies
                use_stored_code(copies, gym.registry)
                return

    def edited_files(self) -> list[str]:
        """Of a run's files, those that this process would import in another version."""
        hashes = self.summaries[self.path].get("code", {})
        return [name for name, each in hashes.items() if _hash_at_hand(name) not in (None, each)]

    def _refusal(self, refused: list[Code]) -> str:
        named = ", ".join(code.text if code.key == "launcher" else f"{code.key}={code.text}" for code in refused)
        absent = [code.module for code in refused if code.module and not locate(code.module, working_folder())]
        named += f"\nThere is no module named '{absent[0]}' here." if absent else ""
        has_copies = any(stored_code(*each).is_dir() for each in self.summaries.items())
        return (
            f"{self.path} names code that is not known to be yours, so it was not run: {named}\n"
            "If you trust the run, add trust=true (to rlrun.load, trust=True)"
            f"{', which also uses the copies in its code/ folder' if has_copies else ''}.\n"
            "If you have that code, give those settings yourself, or name its folder with --config-dir."
        )


def _hash_at_hand(name: str) -> str | None:
    """Of the file that is in use, or would be."""
    file = locate(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), [])
    if file is None or not file.is_file():
        return None
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _is_remembered(code: Code, file: Path | None) -> bool:
    with suppress(OSError, RuntimeError):
        return _record(code, file).exists()
    return False


def working_folder() -> list[Path]:
    """Where the user's modules are, unless that is within a run or sweep."""
    return [Path.cwd()] if outside_results() == Path.cwd() else []


def outside_results() -> Path:
    """The working folder, or the nearest above it that is within no run or sweep."""
    here = Path.cwd()
    return next((each.parent for each in (*reversed(here.parents), here) if holds_results(each)), here)


def holds_results(folder: Path) -> bool:
    has_run = {"status", "step"} <= _read(folder / "summary.json").keys() and (folder / "config.yaml").is_file()
    return has_run or "jobs" in _read(folder / "sweep.json")


def _read(file: Path) -> dict[str, Any]:
    """Those who read these files for their content say what is wrong with them."""
    with suppress(UsageError, ValueError):
        document = json.loads(read_text(file))
        return document if isinstance(document, dict) else {}
    return {}
