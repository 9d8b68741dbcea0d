"""Which file or argument set each of a run's values, and so what a repeated command may change.

An origin is the text of a comment in config.yaml. All that aren't rlrun's own say what the user asked for.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rlrun.config import keys
from rlrun.system.imports import is_trusted

Origins = dict[str, str]  # by dotted key. A plain default has none.

COMMAND_LINE, RESUME = "command line", "rlrun resume"
OWN_PREFIX = "rlrun's "  # begins the origin of a value that the user didn't ask for
INCLUDED = "defaults"  # under this key: what the defaults lists of the user's files include


def traced(set_by: Origins, draft: keys.Tree, settings: Mapping[str, Any]) -> Origins:
    """Those of the flat `settings`, from the keys that files and arguments set in the `draft`, before it was typed."""
    origins: Origins = {}
    for key, origin in set_by.items():
        if key in settings:
            origins[key] = origin
        elif not key.startswith("hydra."):  # A section can be given as one value, and so can an item of a list.
            related = [each for each in settings if key.startswith(f"{each}.") or each.startswith(f"{key}.")]
            origins |= dict.fromkeys(related or [key], origin)
    if draft["schedule_steps"] is None and "steps" in origins:
        origins["schedule_steps"] = f"{OWN_PREFIX}default: steps at the start"
    if not is_trusted(target := settings["algo._target_"]):
        in_files = keys.flatten(draft["algo"], "algo.").keys() | origins.keys()
        own = [key for key in settings if key.startswith("algo.") and key not in in_files]
        origins |= dict.fromkeys(own, f"the default in {target}")
    return origins


def asked_for(*records: Origins | None) -> set[str]:
    asked = {key for record in records for key, origin in (record or {}).items() if not origin.startswith(OWN_PREFIX)}
    return asked | {"algo.name", "env.id"}


def updated(origins: Origins | None, changed: Iterable[str], new: Origins | None = None) -> Origins | None:
    """After a resume, or a command whose origins are `new`, has changed these keys. An older run has no origins."""
    if origins is None:
        return None
    new = dict.fromkeys(changed, RESUME) if new is None else new
    kept = {key: origin for key, origin in origins.items() if key not in changed}
    return kept | {key: new[key] for key in changed if key in new}


class Differences(NamedTuple):
    """How a repeated command differs from the run that it finds."""

    conflicts: dict[str, Any]  # the run's values that the command contradicts
    changes: dict[str, Any]  # the command's values for keys that a run under way can take
    kept: dict[str, Any]  # the run's values where nobody asked for any, and rlrun's defaults have changed


def compare(stored: Mapping[str, Any], wanted: Mapping[str, Any], before: Origins | None, now: Origins) -> Differences:
    """Of flat settings. Without the origins from `before`, the user may have asked for any that affects learning."""
    asked, found = asked_for(before, now), Differences({}, {}, {})
    is_known = before is not None and before.get(INCLUDED) == now.get(INCLUDED)  # A new base brings other defaults.
    for key in keys.differing_keys([{**stored, "out": None}, {**wanted, "out": None}]):
        is_operational = keys.is_under(key, keys.OPERATIONAL)
        if key not in asked and (is_operational or is_known):
            found.kept[key] = stored.get(key)
        elif is_operational and key in wanted:
            found.changes[key] = wanted[key]
        else:
            found.conflicts[key] = stored.get(key)
    return found


def describe_conflicts(conflicts: Mapping[str, Any], before: Origins | None) -> str:
    """Without those that follow from another."""
    choices = {key: conflicts[key] for key in ("algo.name", "env.id") if key in conflicts}
    older = " An earlier release stored it, so the defaults of that time count too." if before is None else ""
    return f"{keys.describe(choices or conflicts)}.{older}"


def describe_kept(kept: Mapping[str, Any]) -> str:
    return f"Going on with the stored settings, where a new run would get other defaults: {keys.describe(kept)}"
