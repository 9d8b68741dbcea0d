"""What a probe of an env found, and how two stored probes differ. `rlrun.checks.probing` takes the probe.

Nothing here loads NumPy, Gymnasium or torch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rlrun.config.schema import EnvSettings

# A probe as summary.json holds it, with only what came out the same on separate copies of the env:
#   format: FORMAT
#   play: for the observations, images, rewards and episode ends of a fixed play, a number for each of `blocks()`
#   data: for each array that the env holds and never changes, its norm and a weighted sum
StoredProbe = dict[str, Any]

# For each number or array that an env holds, by its name: its size, its norm and a weighted sum.
Holdings = dict[str, tuple[int, float, float]]

FORMAT = 1  # to be raised whenever the same env would give other numbers
ROUNDING = 1e-4  # as a share of a series' largest number
ROUNDING_OF_IMAGES = 0.05  # Graphics drivers shade differently.
ROUNDING_OF_DATA = 1e-5
EARLY_STEPS = 8  # too few for rounding errors to grow


@dataclass(frozen=True)
class Probe:
    """What a few seeded episodes with fixed actions showed. The defaults describe a well-behaved env."""

    stored: StoredProbe | None = None
    failure: str | None = None  # what the env raised, so that nothing was found
    needs_own_process: bool = False  # Copies in one process disturb each other.
    exists_once: str | None = None  # why no second copy can be used beside the first
    is_batch: bool = False  # Its envs are stepped as arrays, so evaluation plays its episodes side by side in one.
    carries_state: bool = False  # An episode depends on those before it.
    counters: tuple[str, ...] = ()  # attributes that outlast an episode, which may come to matter
    constants: Holdings = field(default_factory=dict)  # what random play left alone; a good policy may not
    saves_state: bool = False  # It has a `state_dict`.
    copies_differ_in: str | None = None  # after the same seed and actions
    info_names: tuple[str, ...] = ()  # of the numbers that its steps gave in `info`

    def separated(self, settings: EnvSettings) -> EnvSettings:
        """With a process for each copy, if they need that."""
        return settings.model_copy(update={"workers": settings.num_envs}) if self.needs_own_process else settings

    @property
    def depends_on_order(self) -> bool:
        return self.carries_state or bool(self.counters)


def blocks() -> Iterator[range]:
    """Stretches of a play's steps, each about a quarter as long as all before it."""
    start = 0
    while True:
        yield range(start, start := start + max(1, start // 4))


def difference(first: StoredProbe | None, second: StoredProbe | None) -> str | None:
    """How the envs differ beyond rounding, as in "its rewards differ by step 3". None if they aren't known to."""
    if not first or not second or not first.get("format") == second.get("format") == FORMAT:
        return None
    gaps = {
        name: _gaps(series, second["play"][name]) for name, series in first["play"].items() if name in second["play"]
    }
    has_drifted = False
    for index, block in enumerate(islice(blocks(), min(map(len, gaps.values()), default=0))):
        # In a chaotic env, another CPU's rounding grows into any difference. It shows as a small one first.
        if has_drifted and block.start >= EARLY_STEPS:
            break
        for name, series in gaps.items():
            if series[index] > (ROUNDING_OF_IMAGES if name == "images" else ROUNDING):
                return f"with the same seeds and actions, its {name} differ by step {block.stop}"
            has_drifted |= series[index] > 0
    for name, sums in first["data"].items():
        if max(_gaps(sums, second["data"].get(name, sums))) > ROUNDING_OF_DATA:
            return f"the data in its `{name}` differs"
    return None


def _gaps(first: list[float], second: list[float]) -> list[float]:
    """Over their common length, as a slow machine plays fewer steps."""
    pairs = list(zip(first, second, strict=False))
    scale = max((abs(number) for pair in pairs for number in pair), default=0) or 1
    return [abs(mine - theirs) / scale for mine, theirs in pairs]
