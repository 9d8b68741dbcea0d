"""When a run evaluates, logs, saves and keeps a policy."""

import time

from rlrun.config.schema import Settings

AUTOMATIC_EVAL_SHARE = 0.04  # of the training steps; an evaluation step costs no more than one of those
AUTOMATIC_EVAL_EPISODES = 5
MOST_AUTOMATIC_EVALS = 20
AUTOMATIC_ROWS, MOST_STEPS_BETWEEN_ROWS = 200, 10_000


class Schedule:
    """Answers what is due after an iteration, which is given as the range of steps that it took."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.log_every = settings.log_every or max(1, min(settings.steps // AUTOMATIC_ROWS, MOST_STEPS_BETWEEN_ROWS))
        self.evaluated_at, self.evaluation_steps = 0, 0
        self.saved_at = time.monotonic()

    def evaluation_episodes(self, steps: range, episode_length: float) -> int:
        """The number of episodes to evaluate now, which is usually 0."""
        every, episodes = self.settings.eval.every, self.settings.eval.episodes
        if every is not None:
            return episodes if _crosses_multiple(steps, every) else 0
        if steps.stop - self.evaluated_at < self.settings.steps / MOST_AUTOMATIC_EVALS:
            return 0
        episodes = min(episodes, AUTOMATIC_EVAL_EPISODES)
        is_affordable = self.evaluation_steps + episodes * episode_length <= AUTOMATIC_EVAL_SHARE * steps.stop
        return episodes if is_affordable else 0

    def should_log(self, steps: range) -> bool:
        return _crosses_multiple(steps, self.log_every)

    def should_keep_policy(self, steps: range) -> bool:
        return _crosses_multiple(steps, self.settings.checkpoint.keep_every)

    def should_save(self) -> bool:
        return time.monotonic() - self.saved_at >= self.settings.checkpoint.every_seconds

    def note_evaluation(self, step: int, evaluation_steps: int) -> None:
        self.evaluated_at = step
        self.evaluation_steps += evaluation_steps

    def note_save(self) -> None:
        self.saved_at = time.monotonic()


def _crosses_multiple(steps: range, every: int | None) -> bool:
    return every is not None and every > 0 and steps.start // every < steps.stop // every
