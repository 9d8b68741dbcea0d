"""The types and limits of the settings. Values and explanations are in conf/."""

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from rlrun.config.keys import merge

if TYPE_CHECKING:
    from rlrun.envs.spaces import Spaces

MOST_EPISODES = 1_000_000  # of an evaluation
NO_ENV = "none"  # as the id of a run that has only a data set
FEW_ENVS = 32  # Beyond them, rollouts, minibatches, the training mean and evaluation follow the number of envs.
_PLAIN_TYPES = (str, int, float, bool, type(None))


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    try:
        return float(value) if isinstance(value, str) and "e" in value.lower() else value
    except ValueError:
        return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_compile(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    try:
        return check(value)
    except ValueError:
        raise ValueError("should be auto, true or false") from None


def _as_mask_source(value: Any) -> Any:
    return ("auto" if value else "none") if isinstance(value, bool | None) else value


def _check_device(name: str) -> str:
    kind, colon, index = name.partition(":")
    if kind not in ("auto", "cpu", "cuda", "mps") or (colon and not (kind == "cuda" and index.isdigit())):
        raise ValueError("should be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'")
    return name


Integer = Annotated[int, BeforeValidator(_as_number), Field(lt=2**63)]
Count = Annotated[Integer, Field(ge=1)]
Natural = Annotated[Integer, Field(ge=0)]
Real = Annotated[float, BeforeValidator(_as_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Unused = Iterator[tuple[str, list[str]]]  # a condition in words, and the keys that have no effect under it
Additions = Iterator[tuple[str, str]]  # a feature in words, and the key=value that turns it off


class Section(BaseModel):
    """An immutable group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def to_dict(self) -> dict[str, Any]:
        return self._plain(self.model_dump(by_alias=True))

    @classmethod
    def _plain(cls, value: Any) -> Any:
        """Pydantic's JSON mode, except that infinities and keys that are numbers stay what they are."""
        if type(value) in _PLAIN_TYPES:
            return value
        if isinstance(value, dict):
            return {key if type(key) is str else cls._plain(key): cls._plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [cls._plain(each) for each in value]
        return to_jsonable_python(value)

    @classmethod
    def _require_storable(cls, value: Any) -> None:
        """For untyped arguments, which must come back equal from a run's files."""
        if isinstance(value, dict | list):
            for each in [*value, *value.values()] if isinstance(value, dict) else value:
                cls._require_storable(each)
        elif not isinstance(value, str | int | float | None) or (isinstance(value, float) and math.isnan(value)):
            raise ValueError(f"{value!r} can't be stored. Use numbers, text, true, false, null, lists and mappings")


class Target(Section):
    """A class by its import path. Any further keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    target: str = Field(alias="_target_")

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        if isinstance(value, dict):
            cls._require_storable(value)
        return {"_target_": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def _check_env_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    Section._require_storable(kwargs)
    if "render_mode" in kwargs:
        raise ValueError("should not set render_mode: use env.pixels=true, or rlrun eval RUN render=true")
    if (limit := kwargs.get("max_episode_steps")) not in (None, -1):  # -1: Gymnasium's "no limit"
        try:
            return kwargs | {"max_episode_steps": TypeAdapter(Count).validate_python(limit)}
        except ValidationError:
            raise ValueError("max_episode_steps should be a whole number of 1 or more") from None
    return kwargs


EnvKwargs = Annotated[dict[str, Any], AfterValidator(_check_env_kwargs)]
Targets = Annotated[list[Target], BeforeValidator(_as_list)]


class EnvSettings(Section):
    """The `env` section: which env, and how it is wrapped."""

    id: str
    num_envs: Count
    workers: Natural
    timeout: Positive | None
    max_restarts: Natural
    drop_nan: bool
    kwargs: EnvKwargs
    wrappers: Targets
    ignore: Names
    privileged: Names | None
    action_limit: Positive | None
    action_masks: Annotated[Literal["auto", "info", "method", "observation", "none"], BeforeValidator(_as_mask_source)]
    binary_masks: Literal["auto", "gymnasium", "allowed"]
    max_categories: Count | None
    vectorized: bool
    seed_globals: bool
    probe: bool
    keep_precision: bool
    time_limit: Count | None
    action_repeat: Count
    frame_stack: Count
    pixels: bool
    image_size: Count | None
    grayscale: bool
    noop_max: Natural
    life_loss_is_terminal: bool

    @property
    def task(self) -> dict[str, Any]:
        """What decides how one copy of the env behaves."""
        return self.model_dump(exclude={"num_envs", "workers", "timeout", "max_restarts", "drop_nan", "probe"})


class CollectorSettings(Section):
    """The `collector` section: where rollouts are collected."""

    name: Literal["local", "ray"]
    workers: Count | None
    address: Annotated[str, Field(min_length=1)] | None
    lag: Annotated[Natural, Field(le=1)]

    @property
    def worker_count(self) -> int:
        return 0 if self.name == "local" else self.workers or 2


class EvalEnvSettings(Section):
    """The `eval.env` section: where evaluation's env differs from training's."""

    kwargs: EnvKwargs
    wrappers: Targets | None


class EvalSettings(Section):
    """The `eval` section."""

    every: Natural | None
    episodes: Annotated[Natural, Field(le=MOST_EPISODES)]
    seed: Natural | None
    metric: Annotated[str, Field(min_length=1)]
    goal: Literal["max", "min"]
    sample: bool
    opponent: Annotated[str, Field(min_length=1)] | None
    max_steps: Count | None
    video: bool
    env: EvalEnvSettings


class CheckpointSettings(Section):
    """The `checkpoint` section."""

    every_seconds: NonNegative
    keep_every: Count | None
    max_replay_steps: Natural
    replay_buffer: bool
    git_diff: bool


class WandbSettings(Section):
    """The `wandb` section."""

    mode: Literal["auto", "online", "offline", "disabled"]
    project: str | None
    entity: str | None
    group: str | None
    tags: Names
    save_policy: bool


class AdamSettings(Section):
    """What `context.make_optimizer` needs. See conf/algo/parts/learner.yaml."""

    betas: tuple[Decay, Decay]
    eps: Positive
    amsgrad: bool
    muon: bool = False
    max_grad_norm: Positive | None


class AlgoSettings(Section):
    """What every algorithm has. Each adds its own settings in a subclass."""

    # The settings that `rlrun resume` may change: those that nothing in a checkpoint depends on.
    adjustable: ClassVar[frozenset[str]] = frozenset({"lr", "anneal_lr_to"})
    learns_from_data: ClassVar[Literal["actions", "transitions"] | None] = None  # what it needs of `context.data`
    takes_teacher: ClassVar[bool] = False

    name: str
    target: str = Field(alias="_target_")
    rollout_steps: Count
    lr: Positive
    anneal_lr_to: Share = 1.0
    workers: Natural = 0

    @property
    def relabels_goals(self) -> bool:
        """Whether it needs the env's own rules for rewards under other goals."""
        return False

    @property
    def can_be_offline(self) -> bool:
        """Whether it takes no env steps, unless it has a teacher."""
        return False

    def learning_rate(self, progress: float) -> float:
        return annealed(self.lr, self.anneal_lr_to, progress)

    def for_many_envs(self, num_envs: int, fixed: Collection[str]) -> dict[str, Any]:
        """Other defaults, for more than `FEW_ENVS`. The dotted keys in `fixed` are the user's, and will stay."""
        return {}

    def obstacle(self, spaces: "Spaces") -> str | None:
        """Why it can't learn in these spaces, as words that follow its name: "needs discrete actions"."""
        return "can't read a Graph observation" if spaces.has_graphs else None

    def startup_note(self, spaces: "Spaces", steps: int) -> str | None:
        """What the user should hear at the start of such a run."""
        return None

    def additions(self, spaces: "Spaces") -> Additions:
        """What it does beyond its paper's algorithm."""
        if getattr(self, "muon", False):
            yield "the Muon optimiser", "muon=false"

    def unused(self, spaces: "Spaces") -> Unused:
        """The keys that have no effect in these spaces, or beside the other settings."""
        yield from ()

    def stored_bytes(self, spaces: "Spaces", settings: "Settings") -> dict[str, int]:
        """The memory that it fills with experience, by a description that names the setting."""
        return {}

    def working_bytes(self, spaces: "Spaces") -> dict[str, int]:
        """The same for an update, where it needs far more than a minibatch of `batch_size` steps would."""
        return {}


class Settings(Section):
    """All the settings of a run. See conf/config.yaml."""

    preset: Literal["tuned", "published", "none"]
    steps: Count
    schedule_steps: Count
    stop_at_return: Real | None
    seed: Natural
    device: Annotated[str, AfterValidator(_check_device)]
    threads: Annotated[Count, Field(le=1024)] | None
    compile: Annotated[bool | Literal["auto"], WrapValidator(_check_compile)]
    cuda_graphs: bool
    out: Annotated[str, Field(min_length=1)] | None
    init_from: str | None
    data: str | None
    teacher: str | None
    log_every: Count | None
    tensorboard: bool
    callbacks: Targets
    env: EnvSettings
    algo: SerializeAsAny[AlgoSettings]
    collector: CollectorSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    wandb: WandbSettings

    @property
    def eval_env(self) -> EnvSettings:
        own = self.eval.env
        wrappers = self.env.wrappers if own.wrappers is None else own.wrappers
        return self.env.model_copy(update={"kwargs": merge(self.env.kwargs, own.kwargs), "wrappers": wrappers})

    @property
    def is_offline(self) -> bool:
        """Then `steps` counts gradient steps."""
        return self.algo.can_be_offline and not self.teacher

    @property
    def eval_seed(self) -> int:
        return self.seed if self.eval.seed is None else self.eval.seed

    @property
    def learner_device(self) -> str:
        """Workers share their weights through the CPU's memory."""
        return "cpu" if self.algo.workers and self.device == "auto" else self.device


def annealed(start: float, final_share: float, progress: float) -> float:
    """A straight line from `start` at progress 0 to `final_share` of it at progress 1."""
    return start * (1 - progress + progress * final_share)
