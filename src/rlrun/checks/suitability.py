"""Whether settings suit their env and each other: algorithms that can't learn there, and keys without effect."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym

from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.algos.off_policy import OffPolicySettings
from rlrun.checks.env import EnvFacts, inspect_eval_env
from rlrun.compose.plan import Sources, compose
from rlrun.config import keys
from rlrun.config.schema import AlgoSettings, Settings
from rlrun.envs.actions import describe_actions
from rlrun.envs.catalog import identify
from rlrun.envs.goals import GoalRules, has_goals
from rlrun.envs.make import trial_copy
from rlrun.envs.spaces import Spaces
from rlrun.envs.vector_env import all_layers, per_env_options
from rlrun.errors import UsageError
from rlrun.evaluation.games import make_opponent
from rlrun.system import torchrun

MAIN_ALGORITHMS = ("ppo", "a2c", "dqn", "td3", "sac", "ppo_gnn")


def check_suitable(settings: Settings, facts: EnvFacts) -> None:
    inspect_eval_env(settings, facts)
    if facts.spaces.roster:
        _check_game(settings, facts.spaces)
    make_opponent(settings.eval, facts.spaces)
    if settings.device == "mps" and (wide := [part.name for part in facts.spaces.parts if part.dtype == "float64"]):
        raise UsageError(
            f"the env's {wide[0]} changes too finely for float32, and MPS has no float64.\n"
            "Use device=cpu, subtract the large offset in the env, or allow the rounding with env.keep_precision=false."
        )
    if not (obstacle := settings.algo.obstacle(facts.spaces)):
        if settings.algo.relabels_goals:
            GoalRules(settings.env)
        return
    if "action" in obstacle and (wrapper := _wrapper_to_blame(settings, facts)):
        raise UsageError(
            f"{settings.algo.name} {obstacle}, but the wrapper {type(wrapper).__name__} turns the env's "
            f"{wrapper.env.action_space} into {facts.action_space}.\nRemove it: rlrun keeps actions within their space."
        )
    found = facts.action_space if "action" in obstacle else facts.observation_space
    suited = ", ".join(suited_algorithms(settings, facts))
    way_out = " Or set bounds, as with env.action_limit=1." if "bounds" in obstacle else ""
    raise UsageError(
        f"{settings.algo.name} {obstacle}, but {settings.env.id} has {found}.\nFor this env: {suited}.{way_out}"
    )


def _check_game(settings: Settings, spaces: Spaces) -> None:
    in_parallel = "To use more cores, set env.workers."
    for is_used, what, way_out in (
        (settings.collector.name != "local", f"collector={settings.collector.name}", in_parallel),
        (torchrun.ranks() > 1, "torchrun", in_parallel),
        (settings.algo.workers, f"algo.workers={settings.algo.workers}", f"Add algo.workers=0. {in_parallel}"),
        (isinstance(settings.algo, DreamerSettings), settings.algo.name, "Use ppo, a2c, dqn, td3 or sac."),
        (settings.algo.relabels_goals, "algo.hindsight=true", "Leave it out."),
    ):
        if is_used:
            raise UsageError(f"{what} doesn't work with several agents, which {settings.env.id} has.\n{way_out}")
    if spaces.roster and spaces.roster.needs_masks and settings.env.action_masks not in ("auto", "info"):
        raise UsageError("these agents' actions differ, and masks keep each to its own. Use env.action_masks=auto.")
    if settings.stop_at_return is not None and settings.eval.opponent:
        raise UsageError("stop_at_return reads training's return, which says nothing in self-play. Set steps instead.")


def suited_algorithms(settings: Settings, facts: EnvFacts) -> list[str]:
    return [name for name in MAIN_ALGORITHMS if not algorithm_settings(name, settings).obstacle(facts.spaces)]


def algorithm_settings(name: str, settings: Settings) -> AlgoSettings:
    """Another algorithm's defaults, without presets, as those would build the env again."""
    return compose({"algo": name, "env": settings.env.id, "preset": "none"}, Sources()).settings.algo


def _wrapper_to_blame(settings: Settings, facts: EnvFacts) -> Any:
    """The one within which the actions would suit the algorithm."""
    with trial_copy(settings.env) as (env, _):
        for layer in all_layers(env):
            with suppress(UsageError):  # rlrun can't act in that space at all.
                if isinstance(layer, gym.Wrapper):
                    actions = describe_actions(layer.env.action_space)
                    if not settings.algo.obstacle(replace(facts.spaces, actions=actions)):
                        return layer
    return None


def additions_note(settings: Settings, facts: EnvFacts) -> str | None:
    if not (additions := dict(settings.algo.additions(facts.spaces))):
        return None
    overrides = " ".join(f"algo.{each}" for each in additions.values())
    return f"Beyond the paper's algorithm, this run adds {', '.join(additions)}. For a plain baseline: {overrides}"


def hindsight_advice(settings: Settings, facts: EnvFacts) -> str | None:
    if not has_goals(facts.spaces) or settings.algo.relabels_goals or settings.is_offline or settings.teacher:
        return None
    learners = "" if isinstance(settings.algo, OffPolicySettings) else ", with dqn, td3 or sac"
    return f"This env has goals. If it rarely pays, try algo.hindsight=true{learners}."


def ignored_settings(settings: Settings, facts: EnvFacts, changed: Iterable[str]) -> list[str]:
    """A warning for each of these keys that has no effect on this run."""
    unused = list(_unused(settings, facts))
    return [f"{key} has no effect {when}." for key in changed for when, names in unused if keys.is_under(key, names)]


def _unused(settings: Settings, facts: EnvFacts) -> Iterator[tuple[str, list[str]]]:
    for when, names in settings.algo.unused(facts.spaces):
        yield when, [f"algo.{name}" for name in names]
    if not settings.data:
        names = ["data_share", "imitation_coef", "imitation_updates", "imitation_floor", "held_out"]
        names += ["cloning_updates", "label_smoothing"]
        yield "without data=", [f"algo.{name}" for name in names]
    if settings.is_offline:
        yield "without env steps", ["stop_at_return", "algo.rollout_steps", "algo.epochs"]
    if not settings.env.workers:
        yield "without env.workers", ["env.timeout"]
    if not facts.spaces.batched or per_env_options(settings.env):
        yield "unless the envs are stepped as one vector env", ["env.drop_nan"]
    if settings.collector.name == "local":
        yield "without collector=ray", ["collector.workers", "collector.address"]
    if identify(settings.env.id).family != "atari":
        yield "outside Atari", ["env.noop_max", "env.life_loss_is_terminal"]
    if not settings.algo.stored_bytes(facts.spaces, settings):
        yield "without a replay buffer", ["checkpoint.replay_buffer"]
