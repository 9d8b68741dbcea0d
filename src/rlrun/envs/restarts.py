"""Counting how often a failed env may be rebuilt."""

import logging

from rlrun.errors import UsageError
from rlrun.system.processes import in_words

log = logging.getLogger(__name__)


class Restarts:
    """What is left of `env.max_restarts`."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0

    def take(self, error: BaseException) -> bool:
        """Whether to rebuild the envs after this error. That doesn't help against one of the user's settings."""
        if self.used == self.limit or isinstance(error, UsageError):
            return False
        self.used += 1
        reason = in_words("The env", error).rstrip()
        log.warning("%s\nRebuilding the envs (%d of env.max_restarts=%d).", reason, self.used, self.limit)
        return True
