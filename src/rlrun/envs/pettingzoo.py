"""PettingZoo's registered envs: env=pettingzoo:classic/connect_four-v3"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from rlrun.errors import UsageError, did_you_mean, import_extra


def find_registered(name: str) -> tuple[str, Callable[..., Any]]:
    """Its full id, and what makes it. An env that has both interfaces gets the parallel one."""
    pettingzoo = import_extra("pettingzoo", "pettingzoo", f"pettingzoo:{name}")
    if not re.match("(atari|butterfly|classic|sisl)/", name):
        import_extra("mpe2", "pettingzoo", f"pettingzoo:{name}")
    specs = sorted(
        (pettingzoo.aec_registry | pettingzoo.parallel_registry).values(), key=lambda each: each.version or 0
    )
    ids = {
        f"{namespace}{each.name}{version}": each.id
        for each in specs
        for namespace in (f"{each.namespace}/", "")
        for version in (f"-v{each.version}", f"_v{each.version}", "")
    }
    if name not in ids:
        known = [each.id for each in specs]
        raise UsageError(f"unknown env: PettingZoo has no '{name}'.{did_you_mean(name, known)}")
    return ids[name], partial(_make, "parallel" if ids[name] in pettingzoo.parallel_registry else "aec", ids[name])


def _make(interface: str, env_id: str, /, **arguments: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make(interface, env_id, **arguments)
    except FailedToImport as error:
        raise UsageError(
            f"pettingzoo:{env_id} can't be imported: {error.__cause__}.\n"
            f'Install what it needs with: pip install "pettingzoo[{env_id.partition("/")[0]}]"'
        ) from error
