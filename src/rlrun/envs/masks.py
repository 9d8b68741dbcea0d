"""Action masks: where an env gives them, and what they mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.envs.actions import Actions
from rlrun.errors import RunError, UsageError

MASK = "action_mask"
SOURCES = {"info": "info['action_mask']", "method": "action_masks()", "observation": "the observation's action_mask"}
FREE = 2  # in Gymnasium's MultiBinary masks, where 0 and 1 force that value


class _OtherMeaning(RunError):
    """A MultiBinary mask turned out to have Gymnasium's meaning."""


@dataclass(frozen=True)
class Masks:
    """How to read an env's masks. The defaults are those of checkpoints that don't say."""

    source: str = "info"  # one of SOURCES, or "none"
    binary: str = "allowed"  # env.binary_masks; "auto" is "allowed" until a mask contradicts it
    is_stacked: bool = False  # env.frame_stack stacks a mask that is part of the observation

    def read(self, observation: Any, info: Mapping[str, Any], actions: Actions) -> NDArray[np.bool_]:
        """One flag for each value of each choice."""
        if self.source == "method" and MASK not in info:
            raise RunError(
                "this policy needs the env's action_masks(). Use agent.make_env(), "
                "or pass info={'action_mask': env.action_masks()}"
            )
        return self._flags(self._given(observation, info), actions)

    def describe(self, observation: Any, info: Mapping[str, Any], actions: Actions) -> str:
        text = f"Action masks come from {SOURCES[self.source]}; env.action_masks=false turns them off."
        mask = self._given(observation, info)
        has_a_flag_for_each_value = not _is_nested(mask, actions) and len(_flattened(mask)) == sum(actions.sizes)
        if has_a_flag_for_each_value or all(leaf.kind != "MultiBinary" for _, leaf in actions.leaves()):
            return text
        if self.binary == "gymnasium":
            return f"{text}\nIn a MultiBinary mask, 0 and 1 force that value and 2 leaves it free, as in Gymnasium."
        return (
            f"{text}\nIn a MultiBinary mask, 0 forces 0 and 1 leaves the element free. "
            "If 1 should force 1, as in Gymnasium, add env.binary_masks=gymnasium."
        )

    def _given(self, observation: Any, info: Mapping[str, Any]) -> Any:
        mask = observation[MASK] if self.source == "observation" else info.get(MASK)
        return _newest(mask) if self.is_stacked else mask

    def _flags(self, mask: Any, actions: Actions) -> NDArray[np.bool_]:
        total = sum(actions.sizes)
        if mask is None:
            return np.ones(total, bool)
        if _is_nested(mask, actions):
            return np.concatenate(
                [
                    self._flags(mask.get(key) if isinstance(mask, Mapping) else mask[key], child)
                    for key, child in actions.items()
                    if child.kind != "Box"
                ]
            )
        values = _flattened(mask)
        if actions.kind == "MultiBinary" and 2 * len(values) == total:
            if self.binary == "auto" and (values == FREE).any():
                raise _OtherMeaning(
                    "the env's MultiBinary mask holds a 2, so it has Gymnasium's meaning, in which 1 forces 1. "
                    "Its first mask had none, so 1 was read as 'free'. Start again with env.binary_masks=gymnasium"
                )
            may_be_off = values != 1 if self.binary == "gymnasium" else np.ones(len(values), bool)
            return np.stack([may_be_off, values != 0], -1).ravel()
        if len(values) != total:
            raise RunError(f"the env's action_mask has {len(values)} flags, but its actions need {total}")
        return values.astype(bool)


def find_masks(
    env: gym.Env[Any, Any], observation: Any, info: Mapping[str, Any], actions: Actions, wanted: Masks
) -> Masks | None:
    """The masks of an env that has just been reset, if it has any. `wanted` may have the source "auto"."""
    if actions.kind == "Box" or wanted.source == "none":
        return None
    from_method = env.has_wrapper_attr("masks_are_from_method") and env.get_wrapper_attr("masks_are_from_method")
    offered = {
        "method" if from_method else "info": MASK in info,
        "observation": isinstance(observation, Mapping) and MASK in observation,
    }
    source = next((name for name, is_there in offered.items() if is_there and wanted.source in (name, "auto")), None)
    if source is None:
        if wanted.source in ("method", "observation"):
            raise UsageError(f"env.action_masks={wanted.source}, but the env doesn't give {SOURCES[wanted.source]}.")
        return None
    masks = replace(wanted, source=source, is_stacked=wanted.is_stacked and source == "observation")
    try:
        masks.read(observation, info, actions)
    except _OtherMeaning:
        return replace(masks, binary="gymnasium")
    except RunError as error:
        raise UsageError(f"{error}.\nIt comes from {SOURCES[source]}. To do without: env.action_masks=false") from None
    return masks


class MaskFromMethod(gym.Wrapper[Any, Any, Any, Any]):
    """Puts what the env's `action_masks()` returns in `info`."""

    def __init__(self, env: gym.Env[Any, Any], overrules_info: bool) -> None:
        super().__init__(env)
        self.action_masks, self.overrules_info = env.get_wrapper_attr("action_masks"), overrules_info
        self.masks_are_from_method = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.masks_are_from_method = self.overrules_info or MASK not in info
        return observation, self._with_mask(info, False)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._with_mask(info, terminated)

    def _with_mask(self, info: dict[str, Any], terminated: bool) -> dict[str, Any]:
        # A game that is over may have no answer.
        return {**info, MASK: None if terminated else self.action_masks()} if self.masks_are_from_method else info


def _is_nested(mask: Any, actions: Actions) -> bool:
    """Whether a mask has an entry for each part of a Dict or Tuple, and is not one flat row."""
    if isinstance(mask, Mapping) or not actions.children:
        return bool(actions.children)
    has_parts = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    return has_parts and not actions.keys and len(mask) == len(actions.children)


def _flattened(mask: Any) -> NDArray[Any]:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(each) for each in mask])
    return np.asarray(mask).ravel()


def _newest(stacked: Any) -> Any:
    if isinstance(stacked, Mapping):
        return {key: _newest(each) for key, each in stacked.items()}
    return tuple(map(_newest, stacked)) if isinstance(stacked, tuple) else stacked[-1]
