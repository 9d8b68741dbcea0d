"""Stored configs keep their meaning: a key that is newer than a config takes the value of the old behaviour."""

from typing import Any, NamedTuple

from rlrun.config import keys
from rlrun.errors import UsageError


class Added(NamedTuple):
    """A key that older configs lack."""

    key: str
    old_value: Any  # what runs did before the key existed, which need not be today's default
    beside: str | None = None  # for an algorithm's key: an older key that the same algorithms have


# Oldest first. The keys of one list arrived together, so a config that has one of them should have them all.
# Once users may have runs with a list's keys, further keys start a new list.
GENERATIONS = [
    [
        Added("compile", False),
        Added("collector.name", "local"),
        Added("collector.workers", None),
        Added("collector.address", None),
        Added("collector.lag", 0),
    ],
    [
        Added("eval.metric", "return"),
        Added("eval.goal", "max"),
        Added("tensorboard", False),
        Added("eval.env.kwargs", {}),
        Added("eval.env.wrappers", None),
        Added("callbacks", []),
        Added("algo.muon", False, beside="algo.amsgrad"),
        Added("env.timeout", None),
        Added("env.max_restarts", 0),
        Added("env.vectorized", False),
        Added("env.action_masks", "info"),
        Added("env.binary_masks", "allowed"),
        Added("env.max_categories", None),
        Added("env.seed_globals", False),
        Added("algo.guard_constant_features", False, beside="algo.encoder"),
        Added("algo.net.grid_convs", None, beside="algo.net.convs"),
        Added("algo.net.image_layer_norm", False, beside="algo.net.convs"),
        Added("algo.scale_rewards", False, beside="algo.importance_exponent"),
        Added("algo.hindsight", False, beside="algo.importance_exponent"),
    ],
    [
        Added("cuda_graphs", False),
        Added("algo.net.layer_norm", False, beside="algo.net.convs"),
        Added("algo.net.graph.goal_similarity", False, beside="algo.net.graph.rounds"),
        Added("algo.recompute_advantages", False, beside="algo.anneal_clip_to"),
        Added("algo.discrete_entropy_coef", None, beside="algo.value_target"),
        Added("algo.max_gamma", None, beside="algo.value_target"),
        Added("algo.novelty_bonus", 0.0, beside="algo.value_target"),
        Added("algo.novelty_bonus", 0.0, beside="algo.importance_exponent"),
        Added("algo.noise_repeat", 1, beside="algo.importance_exponent"),
        Added("algo.net.classes", None, beside="algo.imagined_share"),
        Added("algo.free_nats_per_state", False, beside="algo.imagined_share"),
        Added("algo.symlog_inputs", False, beside="algo.imagined_share"),
        Added("algo.bins", None, beside="algo.imagined_share"),
        Added("algo.bin_limit", 20.0, beside="algo.imagined_share"),
        Added("algo.actor_gradient", "dynamics", beside="algo.imagined_share"),
        Added("algo.scale_returns", False, beside="algo.imagined_share"),
        Added("algo.slow_value_coef", None, beside="algo.imagined_share"),
        Added("algo.gradient_limit", None, beside="algo.imagined_share"),
    ],
    [
        Added("eval.seed", None),
        Added("env.probe", False),
        Added("checkpoint.git_diff", False),
        Added("algo.min_gamma", 0.99, beside="algo.value_target"),
        Added("algo.continuous_entropy_coef", 0.0, beside="algo.value_target"),
        Added("algo.robust_statistics", False, beside="algo.encoder"),
        Added("env.keep_precision", False),
        Added("data", None),
        Added("teacher", None),
        # Without data= these have no effect, so they get today's defaults, and older runs pool with newer ones.
        Added("algo.cloning_updates", 1_500, beside="algo.value_target"),
        Added("algo.label_smoothing", 0.5, beside="algo.value_target"),
        Added("algo.imitation_coef", 5.0, beside="algo.value_target"),
        Added("algo.imitation_updates", 100, beside="algo.value_target"),
        Added("algo.data_share", 0.5, beside="algo.importance_exponent"),
        Added("algo.imitation_coef", 10.0, beside="algo.importance_exponent"),
        Added("algo.imitation_updates", 5_000, beside="algo.importance_exponent"),
        Added("algo.imitation_floor", 0.05, beside="algo.importance_exponent"),
        Added("env.privileged", []),
        Added("env.action_limit", None),
        Added("env.drop_nan", False),
        Added("algo.adaptive_kl", None, beside="algo.anneal_clip_to"),
        Added("eval.opponent", None),
        Added("algo.anneal_entropy_to", 1.0, beside="algo.anneal_clip_to"),
        Added("algo.novelty_measure", "neighbours", beside="algo.value_target"),
        Added("algo.novelty_measure", "neighbours", beside="algo.importance_exponent"),
    ],
]


def migrate(config: keys.Tree, source: object) -> keys.Tree:
    """A stored config with the keys that were added since. `source` names it in errors."""
    if not all(isinstance(config.get(section), dict) for section in ("algo", "env")):
        raise UsageError(f"{source} is damaged: it lacks the section algo or env.")
    additions: list[keys.Tree] = []
    is_older = True
    for generation in reversed(GENERATIONS):
        applicable = [each for each in generation if each.beside is None or _has(config, each.beside)]
        missing = [each for each in applicable if not _has(config, each.key)]
        is_older = is_older and missing == applicable
        if missing and not is_older:
            raise UsageError(f"{source} is damaged: it lacks {missing[0].key}.")
        additions += [keys.nest(each.key, each.old_value) for each in missing]
    return keys.merge(config, *additions, {"algo": _as_auto(config["algo"])}, _free_camera(config))


def _free_camera(config: keys.Tree) -> keys.Tree:
    """Runs that lack `eval.seed` learned from dm_control's pixels through the free camera, unless they named one."""
    env, key = config["env"], "env.kwargs.render_kwargs.camera_id"
    is_affected = env.get("pixels") and "dm_control/" in str(env.get("id")) and not _has(config, "eval.seed")
    return keys.nest(key, -1) if is_affected and not _has(config, key) else {}


def _as_auto(algo: keys.Tree) -> keys.Tree:
    """Before `auto`, a number was adjusted unless the key beside it was null. Such configs lack `min_gamma`."""
    changes: keys.Tree = {}
    if {"value_target", "gamma", "entropy_coef"} <= algo.keys() and "min_gamma" not in algo:
        if algo.get("max_gamma") is not None:
            changes |= {"gamma": "auto", "min_gamma": algo["gamma"]}
        if algo.get("discrete_entropy_coef") is not None:
            changes |= {"entropy_coef": "auto", "continuous_entropy_coef": algo["entropy_coef"]}
    return changes


def _has(tree: Any, key: str) -> bool:
    for part in key.split("."):
        if not isinstance(tree, dict) or part not in tree:
            return False
        tree = tree[part]
    return True
