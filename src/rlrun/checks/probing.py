"""One probe of an env: a few seeded episodes with fixed actions.

Played twice on one copy, they show state that is carried between episodes. Played while another copy is in use, they
show a shared simulator. Stored with the run, they show later that the env has changed.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.boundary import Boundary
from rlrun.envs.catalog import identify
from rlrun.envs.factories import Parcel, require_portable
from rlrun.envs.playing import END, IMAGES, OBSERVATION, REWARD, Player, holdings, weights
from rlrun.envs.probe import FORMAT, ROUNDING, Holdings, Probe, StoredProbe, blocks, difference
from rlrun.envs.spaces import Spaces
from rlrun.envs.vector_env import has_spare_envs
from rlrun.errors import RunError, UsageError
from rlrun.system.processes import Child

EPISODES = 3  # whole ones, so that what happens late in an episode is seen too
MOST_STEPS, SECONDS = 2000, 0.5  # A play ends at either,
FEWEST_STEPS = 5  # but not before this.
SHORT_PLAY = 25
FURTHER_COPIES = 4  # Two may be alike by chance.
QUICK_BUILD = 0.1  # seconds; a slower env gets no further copies
SMALLEST_DATA = 16  # numbers; fewer may be a port or a colour
MOST_ARRAYS = 32  # that are stored
MOST_PROCESSES = 64  # that a run starts unasked
# Which plays of a series another copy disturbs, in no rhythm that a cursor in the data could follow.
DISTURBED = [bool(index.bit_count() % 2) for index in range(1, 17)]

Play = NDArray[np.float64]  # a row for each reset and each step
Place = Literal["this process", "one subprocess", "own subprocesses"]
Sharing = Literal["seen", "suspected"] | None
Copy = Callable[..., Any]  # calls a method of `_Copies`, by its name, for one of them


def probe_env(settings: EnvSettings, spaces: Spaces, instances: int) -> Probe:
    """For a run that trains on this many instances of the env. Raises what the env raises."""
    family = _known_family(settings)
    if family == "atari":  # A game's ROM is checked when it loads, which is slow.
        return Probe()
    place: Place = "this process"
    if settings.workers and not family:  # It may crash or hang, or take a whole process.
        place = "own subprocesses" if settings.workers == settings.num_envs else "one subprocess"
    with _two_copies(settings, spaces, place) as copies:
        probe, sharing = _examine(*copies, place, is_known=family is not None)
    if not sharing:
        return probe
    apart = _examine_apart(settings, spaces, place)
    if isinstance(apart, Probe) and (sharing == "seen" or not apart.copies_differ_in):
        return replace(apart, needs_own_process=True)
    if sharing == "suspected":
        return probe
    if instances == 1:
        return Probe(exists_once="its copies share one simulator")
    raise UsageError(
        f"copies of {settings.id} disturb each other, as they do if they share one simulator. {apart}\n"
        "Give each copy a simulator of its own (in PyBullet, a BulletClient), or use env.num_envs=1."
    )


def varies_between_processes(settings: EnvSettings, spaces: Spaces, probe: Probe) -> bool:
    """Whether the env is left to a chance that all copies in a process share, such as a seed from the clock."""
    with suppress(RunError), _two_copies(settings, spaces, "one subprocess") as (copy, _):
        time.sleep(1)
        copy("open")
        held = copy("holdings")
        play = copy("play", SHORT_PLAY if _known_family(settings) else MOST_STEPS, EPISODES, SECONDS)
        return difference(probe.stored, _stored(play, held)) is not None
    return False


def _known_family(settings: EnvSettings) -> str | None:
    return None if settings.wrappers else identify(settings.id).family


def in_one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removeprefix("RunError: ").strip().splitlines()[-1]


def _examine_apart(settings: EnvSettings, spaces: Spaces, tried: Place) -> Probe | str:
    """With each copy in a process of its own; or why that is no remedy."""
    if spaces.batched:
        return "The copies in a vector env can't be given a process each, as those of a plain env can."
    if settings.num_envs > MOST_PROCESSES and tried != "own subprocesses":
        return f"A process for each would be too many to start unasked: that takes env.workers={settings.num_envs}."
    if tried != "own subprocesses":
        try:
            require_portable(settings.id, "that")
            with _two_copies(settings, spaces, "own subprocesses") as copies:
                probe, sharing = _examine(*copies, "own subprocesses")
        except (RunError, UsageError) as error:
            return f"Each could have a process of its own, but {str(error).strip().rstrip('.')}."
        if sharing != "seen" and not probe.exists_once:
            return probe
    return "They do so even from separate processes."


def _examine(first: Copy, second: Copy, place: Place, is_known: bool = False) -> tuple[Probe, Sharing]:
    """An env that `is_known` to behave well is played only for the record."""
    is_cheap, drew_when_built = first("open")
    at_start = first("holdings")
    try:
        second("open")
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        return Probe(exists_once=in_one_line(error)), None

    play, held = first("play", SHORT_PLAY if is_known else MOST_STEPS, EPISODES, SECONDS), first("holdings")
    unlike = _differs_in(second("play", len(play)), play)
    in_both = _equal(held, second("holdings"))
    if is_known:
        return Probe(_stored(None if unlike else play, _equal(at_start, in_both)), **first("traits")), None
    shares_variables = _equal(held, first("holdings")) != held

    # The first episode twice more, as a cursor may have come full circle.
    again, held_again = first("play", len(play), 1), first("holdings")
    once_more, held_once_more = first("play", len(again)), first("holdings")
    repeats_itself = not (_differs_in(again, play) or _differs_in(once_more, play))
    counters = [name for name in in_both if held_again.get(name) != held_once_more.get(name)]
    short = once_more[:SHORT_PLAY]
    sharing: Sharing = "seen" if _is_disturbed(first, second, short) else None

    second("drop")  # so that no more than two are ever open, as in a run on one vector env

    # What a constructor draws from the global generators follows the copy's number, which the first two share.
    is_repeatable, constants = not unlike, _equal(at_start, in_both)
    further = FURTHER_COPIES if is_cheap else int(drew_when_built)
    for number in range(1, 1 + further) if place != "own subprocesses" else ():
        its_start, its_play = first("play_another", number, len(short))
        drawn = [name for name in constants if drew_when_built and its_start.get(name) != constants[name]]
        unlike = unlike or (f"`{drawn[0]}`" if drawn else _differs_in(its_play, play))
        at_start = _equal(at_start, its_start)
    is_repeatable = is_repeatable if drew_when_built else not unlike
    if not is_repeatable:  # Chance moves attributes too, so count only those that no reset restores.
        first("play", 1)
        counters = sorted((at_start.keys() & counters) - _equal(at_start, first("holdings")).keys())
        if shares_variables and not (sharing or repeats_itself):
            sharing = "suspected"  # A cursor that all copies move looks like chance, until each has a process.
    constants = _equal(at_start, constants)
    return Probe(
        _stored(play if is_repeatable else None, constants),
        carries_state=is_repeatable and not repeats_itself,
        counters=tuple(counters),
        constants={} if unlike else constants,
        copies_differ_in=unlike,
        **first("traits"),
    ), sharing


def _is_disturbed(first: Copy, second: Copy, usual: Play) -> bool:
    """Whether some number always strays far more beside another copy than it does alone, as by noise."""
    most_alone, least_disturbed = ROUNDING * np.abs(usual).sum(0), np.full(usual.shape[1], np.inf)
    for is_disturbed in DISTURBED:
        if is_disturbed:
            least_disturbed = np.minimum(least_disturbed, _disturbance(first, second, usual))
        else:
            most_alone = np.maximum(most_alone, np.abs(first("play", len(usual)) - usual).sum(0))
        if not (least_disturbed > 3 * most_alone).any():
            return False
    return True


def _disturbance(first: Copy, second: Copy, usual: Play) -> Any:
    try:
        rows = [first("play", 1)[0]]
        for step in range(1, len(usual)):
            if step <= EPISODES:  # with several seeds, as one may lay out the same world
                second("begin", EPISODES + step)
            second("advance")
            rows.append(first("advance"))
    except Exception:
        return np.inf
    return np.abs(np.array(rows) - usual).sum(0)


def _differs_in(start: Play, play: Play) -> str | None:
    """Where a play is not the start of another, beyond rounding."""
    length = min(len(start), len(play))
    columns = (np.abs(start[:length] - play[:length]) > ROUNDING * np.abs(play).max(0)).any(0)
    if columns[IMAGES:].any():
        return "the observation"
    return "the reward" if columns[REWARD] else "the episode's end" if columns[END] else None


def _equal(holdings: Holdings, others: Holdings) -> Holdings:
    return {name: sums for name, sums in holdings.items() if others.get(name) == sums and not math.isnan(sums[1])}


def _stored(play: Play | None, constants: Holdings) -> StoredProbe | None:
    series = {}
    if play is not None:
        columns = {
            "observations": play[:, OBSERVATION:].sum(1),
            "images": play[:, IMAGES],
            "rewards": play[:, REWARD],
            "episode ends": play[:, END],
        }
        stretches, timing = list(takewhile(lambda block: block.start < len(play), blocks())), abs(weights(len(play)))
        series = {
            name: [_rounded((column * timing)[block.start : block.stop].mean()) for block in stretches]
            for name, column in columns.items()
            if name != "images" or column.any()
        }
    # Largest first, under one name each. Zeros may be memory that was never written.
    names = {sums: name for name, sums in reversed(constants.items()) if sums[0] >= SMALLEST_DATA and sums[1]}
    data = {names[sums]: [_rounded(each) for each in sums[1:]] for sums in sorted(names, reverse=True)[:MOST_ARRAYS]}
    return {"format": FORMAT, "play": series, "data": data} if series or data else None


def _rounded(number: float) -> float:
    return float(f"{number:.9g}")


class _Copies:
    """The copies of an env in one process, by their slots."""

    def __init__(self, settings: EnvSettings, spaces: Spaces) -> None:
        self.make = partial(Player, settings, spaces)
        self.boundary = Boundary()
        self.players: dict[int, Player] = {}

    def call(self, method: str, *arguments: Any) -> Any:
        with self.boundary:
            return getattr(self, method)(*arguments)

    def open(self, slot: int, number: int = 0) -> tuple[bool, bool]:
        """Whether more copies would be cheap, and whether the constructor drew from a global generator."""
        started = time.monotonic()
        self.players[slot] = player = self.make(number)
        player.begin()  # Some connect to their simulator only now.
        is_cheap = time.monotonic() - started < QUICK_BUILD and not has_spare_envs(player.env)
        return is_cheap, player.env.boundary.drew_when_built

    def play(self, slot: int, rows: int, episodes: float = math.inf, seconds: float = math.inf) -> Play:
        """Time runs out only at the end of a block, so that a shorter play's stored numbers begin a longer one's."""
        player, deadline = self.players[slot], time.monotonic() + seconds
        played, stops = [player.begin()], {block.stop for block in takewhile(lambda each: each.start < rows, blocks())}
        while len(played) < rows and not (player.has_ended and player.episode + 1 >= episodes):
            if len(played) in stops and len(played) >= FEWEST_STEPS and time.monotonic() > deadline:
                break
            played.append(player.advance())
        return np.array(played)

    def play_another(self, slot: int, number: int, rows: int) -> tuple[Holdings, Play]:
        self.open(-1, number)
        result = self.holdings(-1), self.play(-1, rows)
        self.drop(-1)
        return result

    def drop(self, slot: int) -> None:
        self.players.pop(slot).close()

    def begin(self, slot: int, episode: int) -> None:
        self.players[slot].begin(episode)

    def advance(self, slot: int) -> Any:
        return self.players[slot].advance()

    def holdings(self, slot: int) -> Holdings:
        return holdings(self.players[slot].env)

    def traits(self, slot: int) -> dict[str, Any]:
        player = self.players[slot]
        return {"info_names": tuple(sorted(player.info_names)), "saves_state": bool(player.env.stateful)}

    def close(self) -> None:
        with self.boundary:
            while self.players:
                self.players.popitem()[1].close()


@contextmanager
def _two_copies(settings: EnvSettings, spaces: Spaces, place: Place) -> Iterator[tuple[Copy, Copy]]:
    """Neither is open yet."""

    def call(host: _Copies | Child, copy: int, method: str, *arguments: Any) -> Any:
        if isinstance(host, _Copies):
            return host.call(method, copy, *arguments)
        host.ask(("call", method, copy, *arguments))
        return host.answer(settings.timeout and method != "open" and FEWEST_STEPS * (settings.timeout + SECONDS))

    def new_host() -> _Copies | Child:
        if place == "this process":
            return _Copies(settings, spaces)
        return Child("an env subprocess", Parcel.of(settings.id).open_for, _Copies, settings, spaces)

    with ExitStack() as cleanup:
        hosts = [cleanup.enter_context(closing(new_host())) for _ in range(2 if place == "own subprocesses" else 1)]
        yield partial(call, hosts[0], 0), partial(call, hosts[-1], 1)
