"""What `tune` shows as it runs: a progress bar, and a log that `egg report --log` draws."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ._extras import llm_extra

HEADER = "step,seconds,member_tokens,member_tokens_per_second,train_score,validation_score\n"


@dataclass(frozen=True)
class TuneCheck:
    """The unperturbed model after `step` steps, on the held-out examples."""

    step: int
    score: float
    """The mean reward, or the share of right choices or of exactly right replies."""
    fitness: float
    """The mean reward, or the mean log-probability. The check with the highest is the best."""
    drift: float
    """The divergence from the base model on other text, in nats for each token."""


@dataclass(frozen=True)
class TuneStep:
    """What `tune` passes to its callback."""

    steps: int
    seconds: float
    tokens: int
    score: float
    """The mean on this step's examples: of the members, or for answers of the model itself."""
    preferences: int
    """The places at which replies parted and then got different rewards, which is what teaches."""
    reply: str
    """One member's, if there is a reward."""
    check: TuneCheck | None
    """Of the weights that this step started from, if one was due."""


class TuningLog:
    def __init__(self, path: Path, resumed_at: tuple[int, int] | None) -> None:
        """A run that goes on from those steps and tokens keeps its earlier rows, and its clock."""
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        header, *lines = (text or HEADER).splitlines()
        fields = (line.split(",") for line in lines)
        rows = [row for row in fields if len(row) == 6 and row[0].isdecimal()]
        steps, tokens = resumed_at or (0, 0)
        kept = [row for row in rows if int(row[0]) <= steps]
        # Later rows are cut only if they follow on from this very run.
        if kept:
            is_own = len(kept) == len(rows) or kept[-1][0:3:2] == [str(steps), str(tokens)]
        else:
            is_own = not rows or (resumed_at is not None and int(rows[0][0]) == steps + 1)
        if header != HEADER.strip() or not is_own:
            raise FileExistsError(f"{path} is not this run's log: remove it, or choose another")
        path.write_text(HEADER + "".join(",".join(row) + "\n" for row in kept))
        self.seconds = float(kept[-1][1]) if kept else 0.0
        self._path = path
        self._last: tuple[int, TuneStep] | None = None

    def end_with(self, check: TuneCheck) -> None:
        """The last check goes in the last step's row, unless that has one."""
        if self._last is not None and self._last[1].check is None:
            os.truncate(self._path, self._last[0])
            self.add(replace(self._last[1], check=check))

    def add(self, step: TuneStep) -> None:
        rate = step.tokens / max(step.seconds, 1e-9)
        held_out = f"{step.check.score:.6g}" if step.check else ""
        with self._path.open("a") as file:
            self._last = file.tell(), step
            file.write(
                f"{step.steps},{step.seconds:.3f},{step.tokens},{rate:.0f},"
                f"{step.score:.6g},{held_out}\n"
            )


class ProgressBar:
    def __init__(self, word: str) -> None:
        with llm_extra("a progress bar (or progress=False)"):
            from tqdm.auto import tqdm

        self.checked = "held out"
        self._word = word
        self._mean: float | None = None
        self._held_out = ""
        layout = "{percentage:3.0f}%|{bar:12}| {elapsed}<{remaining} {desc}"
        self._bar = tqdm(total=1, desc="starting", bar_format=layout, smoothing=0, mininterval=1)

    def show(self, step: TuneStep, share: float) -> None:
        self._mean = step.score if self._mean is None else 0.9 * self._mean + 0.1 * step.score
        if step.check:
            self._held_out = f", {self.checked} {step.check.score:.3g}"
        # `repr` keeps a reply's control characters from the terminal.
        reply = f" {step.reply[:48]!r}" if step.reply else ""
        text = f"step {step.steps}, {self._word} {self._mean:.3g}{self._held_out}{reply}"
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(min(share, 1) - self._bar.n)

    def close(self, summary: str | None = None) -> None:
        if summary is not None:
            self._bar.set_description_str(summary, refresh=False)
            self._bar.update(1 - self._bar.n)
        self._bar.close()
