"""Watching a policy: as a video file, or in a window."""

import logging
import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from rlrun.config.schema import EnvSettings
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.batch import FINAL_EVALUATION, FIRST_COPY
from rlrun.envs.make import boundary_for, make_env
from rlrun.envs.screen import has_screen
from rlrun.errors import UsageError, import_extra
from rlrun.evaluation.evaluator import Evaluation, Evaluator
from rlrun.nets.policy import Policy

log = logging.getLogger(__name__)

DEFAULT_FRAMES_PER_SECOND = 30


def check_can_record(settings: EnvSettings) -> None:
    for module in ("imageio_ffmpeg", "pygame"):
        import_extra(module, "video", "recording a video")
    boundary = boundary_for(settings)
    boundary.close(boundary.build(partial(make_env, settings, "rgb_array"), FIRST_COPY))


def record(evaluator: Evaluator, policy: Policy, path: Path) -> None:
    """Film the first evaluation episode. Frames go straight to the encoder, so length costs no memory."""
    ffmpeg = import_extra("imageio_ffmpeg", "video", "recording a video")
    settings = evaluator.settings
    path.parent.mkdir(exist_ok=True)
    unfinished = path.with_name(f".{path.name}")
    unfinished.unlink(missing_ok=True)  # In someone else's run it may be a link to any file.
    log.info("Filming an episode...")
    with ExitStack() as cleanup:
        evaluator = cleanup.enter_context(closing(evaluator.rendering("rgb_array")))
        writer: Any = None

        def film() -> None:
            nonlocal writer
            envs = cast(LocalEnvs, evaluator.envs[0])
            if (game := envs.envs[0].game) and game.chosen:  # Nothing changes until all its agents have moved.
                return
            frame = np.asarray(envs.render(), np.uint8)
            frame = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")  # for H.264
            if writer is None:
                frame_rate = envs.envs[0].env.metadata.get("render_fps") or DEFAULT_FRAMES_PER_SECOND
                size, rate = (frame.shape[1], frame.shape[0]), frame_rate / settings.env.action_repeat
                writer = ffmpeg.write_frames(str(unfinished.absolute()), size, fps=rate, macro_block_size=1)
                cleanup.callback(writer.close)
                writer.send(None)
            writer.send(frame.tobytes())

        evaluator.run(policy, 1, FINAL_EVALUATION, film)
        if evaluator.spaces.roster:  # The last move decides.
            film()
    unfinished.replace(path)


def watch(evaluator: Evaluator, policy: Policy, episodes: int) -> Evaluation:
    """Play the evaluation episodes one after another, in a window."""
    if not (has_screen() or "SDL_VIDEODRIVER" in os.environ):
        raise UsageError("render=true needs a screen, and there is none here. Use video=true to write a file.")
    import_extra("pygame", "video", "render=true")
    with closing(evaluator.rendering("human")) as drawing:
        return drawing.run(policy, episodes)
