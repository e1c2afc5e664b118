"""What `tune` shows as it runs: a progress bar, and a log that `egg report --log` draws."""

from dataclasses import dataclass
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
    """The members' mean on this step's examples."""
    preferences: int
    """The places at which replies parted and then got different rewards, which is what teaches."""
    reply: str
    """One member's, if there is a reward."""
    check: TuneCheck | None
    """Of the weights that this step started from, if one was due."""


class TuningLog:
    def __init__(self, path: Path, steps: int, is_own: bool) -> None:
        """A resumed run keeps the rows up to its step, and its clock goes on from theirs."""
        self.seconds = 0.0
        kept = [HEADER]
        if path.is_file() and path.stat().st_size > 0:
            lines = path.read_text("utf-8-sig", "replace").splitlines()
            if not (steps > 0 or is_own) or not lines or lines[0] != HEADER.strip():
                raise FileExistsError(f"{path} exists: remove it, or choose another log")
            for fields in (line.split(",") for line in lines[1:]):
                if len(fields) == 6 and fields[0].isdecimal() and int(fields[0]) <= steps:
                    kept.append(",".join(fields) + "\n")
                    self.seconds = float(fields[1])
        path.write_text("".join(kept))
        self._path = path

    def add(self, step: TuneStep) -> None:
        rate = step.tokens / max(step.seconds, 1e-9)
        held_out = f"{step.check.score:.6g}" if step.check else ""
        with self._path.open("a") as file:
            file.write(
                f"{step.steps},{step.seconds:.3f},{step.tokens},{rate:.0f},"
                f"{step.score:.6g},{held_out}\n"
            )


class ProgressBar:
    def __init__(self, word: str) -> None:
        with llm_extra("a progress bar (or progress=False)"):
            from tqdm.auto import tqdm

        self._word = word
        self._mean: float | None = None
        self._held_out = ""
        layout = "{percentage:3.0f}%|{bar:12}| {elapsed}<{remaining} {desc}"
        self._bar = tqdm(total=1, desc="starting", bar_format=layout, smoothing=0, mininterval=1)

    def show(self, step: TuneStep, share: float) -> None:
        self._mean = step.score if self._mean is None else 0.9 * self._mean + 0.1 * step.score
        if step.check:
            self._held_out = f", held out {step.check.score:.3g}"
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
