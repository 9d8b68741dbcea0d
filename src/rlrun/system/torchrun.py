"""What torchrun says of this process. Nothing here loads torch."""

import os


def _number(name: str, alone: int) -> int:
    # Schedulers set these names too, for tasks that have nothing to do with each other.
    return int(os.environ[name]) if "TORCHELASTIC_RUN_ID" in os.environ else alone


def ranks() -> int:
    return _number("WORLD_SIZE", 1)


def rank() -> int:
    return _number("RANK", 0)


def local_ranks() -> int:
    """Those on this machine."""
    return _number("LOCAL_WORLD_SIZE", 1)


def local_rank() -> int:
    return _number("LOCAL_RANK", 0)


def command() -> str:
    """What starts rlrun as this process was started, on one machine."""
    return f"torchrun --nproc-per-node={ranks()} -m rlrun" if ranks() > 1 else "rlrun"
