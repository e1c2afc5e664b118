"""A tuner that a model keeps between calls of `tune`, and the files that keep it safe."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Literal

from . import _core


class TuningRun:
    def __init__(self, tuner: _core.Tuner, identity: str) -> None:
        self.tuner = tuner
        self.identity = identity
        """A digest of its examples and options."""
        self.seconds = 0.0
        self.phase: Literal["idle", "step", "callback", "caught up"] = "idle"
        self.is_restored = False
        self.files: set[Path] = set()
        """The checkpoints that it has written."""
        self._kept_steps = tuner.steps()
        self._rescue_file: Path | None = None

    def save(self, path: Path) -> None:
        self.tuner.save(path)
        self.files.add(path.resolve())
        self.mark_kept()

    def mark_kept(self) -> None:
        self._kept_steps = self.tuner.steps()

    def rescue(self) -> None:
        """An exception may end the program, so steps that no file has yet go to a new one."""
        if self.tuner.steps() == self._kept_steps:
            return
        for folder in (Path(), Path(tempfile.gettempdir())):
            try:
                if self._rescue_file is None:
                    descriptor, name = tempfile.mkstemp(".tuning", "egg-", folder)
                    os.close(descriptor)
                    self._rescue_file = Path(name)
                self.save(self._rescue_file)
            except (OSError, _core.Error) as cause:
                self._rescue_file = None
                print(f"egg: the run could not be saved: {cause}", file=sys.stderr)
                continue
            print(
                f"egg: {self.tuner.steps()} steps of tuning are saved. To go on, call tune as "
                f"before, with checkpoint={str(self._rescue_file)!r}",
                file=sys.stderr,
            )
            return
