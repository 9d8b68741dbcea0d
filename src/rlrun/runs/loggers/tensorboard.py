"""TensorBoard's event files, through torch's writer."""

from pathlib import Path
from typing import Any

import numpy as np

from rlrun.runs.console import quoted
from rlrun.runs.folder import Row, RunFolder
from rlrun.runs.loggers.base import Logger


class TensorBoardLogger(Logger):
    """Writes `RUN/tensorboard/`."""

    label = "TensorBoard"

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path / "tensorboard"
        self.hint = f"tensorboard --logdir {quoted(self.path)}"

    def open(self, logged_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        is_new = not self.path.exists()
        self.writer = SummaryWriter(str(self.path), purge_step=None if is_new else logged_step + 1)
        for row in self.folder.metrics() if is_new else []:  # A resume has turned TensorBoard on.
            self.write_row(row)

    def write_row(self, row: Row) -> None:
        for name, value in row.items():
            if name != "step":
                self.writer.add_scalar(name, value, row["step"])
        self.writer.flush()  # so that a kill loses no row that a checkpoint counts as written

    def write_picture(self, name: str, step: int, path: Path) -> None:
        from PIL import Image

        with Image.open(path) as picture:
            self.writer.add_image(f"pictures/{name}", np.array(picture.convert("RGB")), step, dataformats="HWC")

    def close(self, summary: dict[str, Any], exit_code: int) -> None:
        self.writer.close()
