"""`rlrun check`"""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from rlrun.algos.contract import make_policy
from rlrun.checks.env import EnvFacts, inspect_env, inspect_eval_env
from rlrun.checks.suitability import algorithm_settings, suited_algorithms
from rlrun.cli.train import TrainingRequest
from rlrun.compose.overrides import assignments
from rlrun.config.schema import Settings
from rlrun.envs.adapters import make_envs
from rlrun.envs.batch import TRAINING
from rlrun.envs.playing import random_action
from rlrun.envs.spaces import MASK, Arrays
from rlrun.errors import UsageError
from rlrun.evaluation.evaluator import Evaluator
from rlrun.runs.console import counted, number, print_table, stdout_to_stderr
from rlrun.system.processes import in_words
from rlrun.training.launch import preflight

log = logging.getLogger(__name__)

MOST_STEPS, SECONDS_OF_STEPS = 500, 3  # of all envs together, for the ranges and the step time
SECONDS_OF_EPISODES = 20  # for the random policy's score
MOST_ELEMENTS = 20  # of a part that get a line each

Line = tuple[str, str]


def check_env(request: TrainingRequest) -> None:
    if request.showing_flag or "--multirun" in request.flags:
        raise UsageError("rlrun check takes one env, as in: rlrun check env=CartPole-v1")
    given = assignments(request.overrides)
    try:
        with stdout_to_stderr():
            settings = request.composer().plan(given).settings
            lines = list(_report(settings, has_algorithm="algo" in given))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(in_words("the env", error).rstrip()) from error
    print_table(f"{settings.env.id} passed the checks.", ("what", "found"), lines, to_stdout=True)


def _report(settings: Settings, has_algorithm: bool) -> Iterator[Line]:
    facts = preflight(settings) if has_algorithm else inspect_env(settings.env)
    eval_facts = inspect_eval_env(settings, facts)
    for note in facts.notes:
        log.info("%s", note)
    for warning in dict.fromkeys([*facts.warnings, *eval_facts.warnings]):
        log.warning("%s", warning)
    if roster := facts.spaces.roster:
        yield "agents", ", ".join(seat.name for seat in roster.seats)
    yield "observations", facts.observation_space
    yield "actions", facts.action_space
    yield "time limit", counted(facts.time_limit, "step") if facts.time_limit else "none"
    if facts.probe.exists_once and settings.env.num_envs == 1:
        yield "not played", f"only one copy can exist: {facts.probe.exists_once}"
    else:
        yield from _ranges_and_speed(settings, facts)
        if settings.eval.episodes:
            yield "random policy", _random_score(settings, eval_facts)
    if failure := facts.probe.failure or eval_facts.probe.failure:
        raise UsageError(f"{settings.env.id} failed under random actions: {failure}")
    yield "algorithms", ", ".join(suited_algorithms(settings, facts))


def _ranges_and_speed(settings: Settings, facts: EnvFacts) -> Iterator[Line]:
    """On the batch of envs that training would have."""
    spaces, count, draws = facts.spaces, settings.env.num_envs, np.random.RandomState(0)
    low: Arrays = {}
    high: Arrays = {}
    durations: list[float] = []
    with closing(make_envs(facts.probe.separated(settings.env), spaces, count)) as envs:
        observation = envs.reset([(settings.seed, TRAINING, index) for index in range(count)])
        deadline = time.monotonic() + SECONDS_OF_STEPS
        while len(durations) < MOST_STEPS and not (durations and time.monotonic() > deadline):
            rows = ({name: batch[index] for name, batch in observation.items()} for index in range(envs.num_envs))
            actions = np.array([random_action(spaces, row, draws) for row in rows])
            started = time.perf_counter()
            envs.send(actions)
            step = envs.receive()
            durations.append(time.perf_counter() - started)
            observation = step.observation
            spaces.monitor.check_rollout(observation, observation)
            for name, batch in (observation | {"reward": step.reward}).items():
                if name != MASK and batch.size:
                    is_short = batch.ndim == 2 and batch.shape[1] <= MOST_ELEMENTS and not spaces.has_graphs
                    values = batch if is_short else batch.reshape(-1, 1)
                    low[name] = np.minimum(values.min(0), low.get(name, np.inf))
                    high[name] = np.maximum(values.max(0), high.get(name, -np.inf))
    for name in low:
        for index, (least, most) in enumerate(zip(low[name], high[name], strict=True)):
            yield f"{name}[{index}]" if len(low[name]) > 1 else name, _span(float(least), float(most))
    seconds = float(np.mean(durations)) / count
    yield "step time", f"{number(1000 * seconds)} ms, over {len(durations) * count:,} steps of {counted(count, 'env')}"


def _span(least: float, most: float) -> str:
    """With as many digits as it takes to tell the two apart."""
    digits = next((digits for digits in range(3, 17) if f"{least:.{digits}g}" != f"{most:.{digits}g}"), None)
    return f"{least:.{digits}g} to {most:.{digits}g}" if digits else f"always {least:g}"


def _random_score(settings: Settings, facts: EnvFacts) -> str:
    """On the first of the test episodes that every run plays."""
    settings = settings.model_copy(update={"algo": algorithm_settings("random", settings)})
    policy = make_policy(settings.algo, facts.spaces)
    with closing(Evaluator(settings, facts.spaces, facts.time_limit, probe=facts.probe)) as evaluator:
        started = time.monotonic()
        evaluation = evaluator.run(policy, 1)
        if (episodes := min(settings.eval.episodes, int(SECONDS_OF_EPISODES / (time.monotonic() - started)))) > 1:
            evaluation = evaluator.run(policy, episodes)
    scores, length = evaluation.summary(), np.mean([episode["length"] for episode in evaluation.episodes])
    return (
        f"return {number(scores['eval_return'])} ± {number(scores['eval_return_std'])} "
        f"over {counted(scores['eval_episodes'], 'episode')} of {number(float(length))} steps"
    )
