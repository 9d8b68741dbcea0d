"""The command without a name: a run, a sweep, or a look at the config that they would have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from rlrun.cli.arguments import split_flags
from rlrun.compose.library import Sources
from rlrun.compose.mapping import as_sources
from rlrun.compose.overrides import Assignments, assignments, key_of, parse, value_of
from rlrun.compose.plan import Composer
from rlrun.config.secrets import reveal
from rlrun.envs import factories
from rlrun.envs.catalog import id_of
from rlrun.errors import UsageError
from rlrun.sweeps.grid import sweep_overrides
from rlrun.system import torchrun

SWITCHES = ["--multirun", "--run", "--resolve", "--info", "--shell-completion"]
WITH_VALUE = ["--cfg", "--package", "--config-dir", "--config-path", "--config-name"]
SHOWING = ("--cfg", "--info", "--shell-completion")  # With these flags nothing is trained.


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of a training command."""

    overrides: list[str]
    sources: Sources
    flags: dict[str, str] = field(default_factory=dict)

    @property
    def showing_flag(self) -> str | None:
        return next((flag for flag in SHOWING if flag in self.flags), None)

    def fixed(self) -> Assignments:
        """The overrides that have one value."""
        parsed = (parse(each, sweeping="--multirun" in self.flags) for each in self.overrides)
        return {key_of(each): value_of(each) for each in parsed if not each.is_sweep_override()}

    def composer(self) -> Composer:
        fixed = self.fixed()
        typed = [each.partition("=")[0].lstrip("+~") for each in self.overrides]
        composer = Composer(self.sources, fixed.get("hydra.searchpath"), typed)
        if hydra_keys := [each.partition("=")[0] for each in self.overrides if each.startswith("hydra.")]:
            without_them = {key: value for key, value in fixed.items() if not key.startswith("hydra.")}
            composer.hydra_block(without_them).refuse_unknown(hydra_keys)
        return composer


def parse_training(arguments: list[str]) -> TrainingRequest:
    flags, overrides = split_flags(arguments, SWITCHES, WITH_VALUE)
    if "--package" in flags and "--cfg" not in flags:
        raise UsageError("--package goes with --cfg job.")
    config_dir = Path(flags["--config-dir"]).expanduser() if "--config-dir" in flags else None
    config_file = None
    if flags.keys() & {"--config-path", "--config-name"}:
        folder = Path(flags.get("--config-path") or config_dir or "").expanduser()
        name = flags.get("--config-name", "config")
        config_file = folder / (name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    if "--info" in flags and (topics := [each for each in overrides if "=" not in each and each[:1] != "~"]):
        flags["--info"] = topics[0]
        overrides.remove(topics[0])
    return TrainingRequest(overrides, Sources(config_dir, config_file), flags)


def request_from(arguments: Sequence[str] | Mapping[Any, Any]) -> TrainingRequest:
    """From what `rlrun.train` is given."""
    if isinstance(arguments, Mapping):
        return TrainingRequest([], as_sources(arguments))
    return parse_training(list(map(str, arguments)))


def train(request: TrainingRequest, callbacks: Sequence[object] = ()) -> Path:
    if request.showing_flag:
        raise UsageError(f"{request.showing_flag} trains nothing, so there would be no run. Use the rlrun command.")
    return on_all_ranks(lambda: _train(request, callbacks))


def train_on(factory: factories.Factory, request: TrainingRequest, callbacks: Sequence[object]) -> Path:
    if not callable(factory):
        raise UsageError(
            f"env= takes a class or function that makes envs, not a {type(factory).__name__}: a run needs several.\n"
            "Write env=MyEnv or env=lambda: MyEnv(size=5). An id goes among the arguments."
        )
    if any(each.partition("=")[0] in ("env", "env.id") for each in request.overrides):
        raise UsageError("the env is given both among the arguments and as a factory. Leave out one of them.")
    env_id = id_of(factory)
    with factories.providing(env_id, factory):
        folder = train(replace(request, overrides=[*request.overrides, f"env={env_id}"]), callbacks)
    factories.remember(folder, factory)
    return folder


def _train(request: TrainingRequest, callbacks: Sequence[object]) -> Path:
    composer = request.composer()
    block = composer.hydra_block(request.fixed())
    block.warn_of_ignored()
    with env_override(reveal(block.select("hydra.job.env_set")) if block.node.job.env_set else {}):
        if "--multirun" in request.flags or (block.is_multirun and "--run" not in request.flags):
            refuse_torchrun()
            if callbacks:
                raise UsageError("a sweep's jobs can't share callback objects, so name them in callbacks=[my.Class].")
            overrides = sweep_overrides(request.overrides, composer, block)

            from rlrun.sweeps.start import start_sweep

            return start_sweep(overrides, composer, block)
        return _train_once(request, composer, callbacks)


def _train_once(request: TrainingRequest, composer: Composer, callbacks: Sequence[object]) -> Path:
    assigned = assignments(request.overrides)
    for key in assigned:
        if key.replace("/", ".").startswith(("hydra.launcher", "hydra.sweeper")):
            raise UsageError(f"{key}: Hydra's launcher and sweeper need -m.")
    plan = composer.plan(assigned)

    from rlrun.training import launch
    from rlrun.training.hydra_callbacks import notifying_of_job

    with notifying_of_job(composer.config_for_callbacks(assigned, plan.settings)) as notifiers:
        return launch.train(plan, callbacks=[*callbacks, *notifiers])


def on_all_ranks(run: Callable[[], Path]) -> Path:
    if torchrun.ranks() == 1:
        return run()
    from rlrun.parallel import ranks

    return ranks.on_all_ranks(run)


def refuse_torchrun() -> None:
    if torchrun.ranks() > 1:
        raise UsageError("torchrun is for a single run. To spread a sweep's jobs, use hydra/launcher=joblib, or ray.")
