"""Dreamer (Hafner et al. 2020), and its pool of actors (Wang et al. 2022)."""

from rlrun.algos.dreamer.rule import Dreamer, PoolDreamer

__all__ = ["Dreamer", "PoolDreamer"]
