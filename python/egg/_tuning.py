"""`tune`: fine-tuning a pretrained model by evolution strategies."""

import hashlib
import math
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core
from ._examples import Example, Examples, prompts_and_answers, read_examples
from ._numbers import real, whole
from ._optimizer import Communicator
from ._pretrained import PretrainedModel, choice_list, naming_places
from ._training import PathName, wants_stop
from ._tuning_log import ProgressBar, TuneCheck, TuneStep, TuningLog
from ._tuning_run import TuningRun

__all__ = ["TuneCheck", "TuneResult", "TuneStep", "tune"]


@dataclass(frozen=True)
class TuneResult:
    before: TuneCheck
    """The model as the run found it."""
    after: TuneCheck
    """The best check, whose weights the model now has."""
    is_held_out: bool
    """False if the examples were so few that the checks used those which were tuned on."""
    steps: int
    tokens: int
    weights_hash: str
    """Of the optimiser's latest weights: the same for any processor, threads and ranks."""


def tune(
    model: PretrainedModel,
    examples: Examples,
    reward: Callable[[Any, str], float] | None = None,
    *,
    choices: Iterable[str] | None = None,
    chat: bool | None = None,
    max_tokens: int = 32,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    temperature: float = 0,
    validation: Examples | None = None,
    max_drift: float | None = None,
    checkpoint: PathName | None = None,
    log: PathName | None = None,
    progress: bool = True,
    callback: Callable[[TuneStep], object] | None = None,
    comm: Communicator | None = None,
    layers: int | None = None,
    examples_per_step: int | None = None,
    pairs_per_example: int | None = None,
    sigma: float | None = None,
    lr: float | None = None,
) -> TuneResult:
    """Improves the model in place, and leaves it with the weights that did best when checked.

    `examples` is a list of dicts, or a JSON Lines file, each with a "prompt". What is maximised:

    - with `reward`, the number `reward(example, reply)` for replies of up to `max_tokens`;
    - with `choices`, the likelihood of each example's "answer" among them;
    - with neither, the likelihood of each example's "answer" as the whole reply.

    `chat` applies the model's chat template, by default unless there are choices. It runs for
    `seconds` or for `steps` more steps, whichever ends first, and by default for ten minutes.
    Calling it again with the same examples and options continues the run exactly.

    `checkpoint` is a file that the run is saved to about every minute, and resumed from if it
    exists. After an exception or Ctrl-C the model has the best weights so far, and the run is in
    that file, or in a new one whose name is printed.

    `validation` takes the place of the tenth of the examples that is otherwise held out.
    `max_drift` limits the rise in perplexity on text that the base model writes. `log` is a CSV
    file for `egg report --log`. `callback` is called after each step, and stops the run by
    returning True. With an mpi4py `comm`, the ranks share each step, and rank 0 writes the files.
    """
    start = time.monotonic()
    if not isinstance(model, PretrainedModel):
        raise TypeError(
            f"model is a {type(model).__name__}, but must be a pretrained one from load"
        )
    objective = objective_of(reward, choices)
    listed = [] if choices is None else choice_list(choices)
    limit = time_limit(seconds, steps)
    more_steps = math.inf if steps is None else whole(steps, "steps", 0, 2**48)

    extra = [] if validation is None else read_examples(validation, "validation example")
    given = read_examples(examples, "example") + extra
    template = model._template if (choices is None if chat is None else chat) else None
    pairs = prompts_and_answers(given, template and template.undated(), objective, listed)
    sizes = {
        "layers": layers,
        "examples_per_step": examples_per_step,
        "pairs_per_example": pairs_per_example,
    }
    reals = {"max_drift": max_drift, "sigma": sigma, "lr": lr}
    options: dict[str, Any] = {
        "objective": objective,
        "choices": listed,
        "is_templated": template is not None,
        "max_tokens": whole(max_tokens, "max_tokens", 1, 2**16),
        "temperature": real(temperature, "temperature"),
        "seed": whole(seed, "seed", 0, 2**64 - 1),
        "held_out": len(extra) or None,
    }
    options |= {name: None if n is None else whole(n, name, 1, 2**30) for name, n in sizes.items()}
    options |= {name: None if x is None else real(x, name) for name, x in reals.items()}

    is_first_rank = comm is None or comm.Get_rank() == 0
    state_file = None if checkpoint is None else Path(checkpoint)
    bar = ProgressBar("reward" if reward else "right") if progress and is_first_rank else None
    try:
        with naming_places(lambda index: given[index].place):
            run = run_for(model, pairs, options, state_file)
            session = Session(run, checked_reward(reward, given), comm, is_first_rank)
            session.open_files(state_file, None if log is None else Path(log))
            model._run = run
            if bar:
                bar.checked = "held out" if run.tuner.holds_some_out() else "checked"
            best = session.run_until(start, limit, more_steps, callback, bar)
        first = TuneCheck(*run.tuner.first_check())
        if bar:
            bar.close(f"{bar.checked} {first.score:.3g} -> {best.score:.3g}, from step {best.step}")
    finally:
        if bar:
            bar.close()
    return TuneResult(
        first,
        best,
        run.tuner.holds_some_out(),
        run.tuner.steps(),
        run.tuner.tokens(),
        run.tuner.weights_hash(),
    )


def objective_of(reward: object, choices: object) -> _core.Objective:
    if reward is None:
        return _core.Objective.answers if choices is None else _core.Objective.choices
    if choices is not None:
        raise ValueError("give a reward or choices, but not both")
    if not callable(reward):
        raise TypeError(f"reward is a {type(reward).__name__}, but must be a function")
    return _core.Objective.reward


def time_limit(seconds: float | None, steps: int | None) -> float:
    if seconds is None:
        return 600 if steps is None else math.inf
    if not real(seconds, "seconds") >= 0:
        raise ValueError(f"seconds is {seconds}, but must be 0 or more")
    return float(seconds)


def checked_reward(
    reward: Callable[[Any, str], float] | None, examples: list[Example]
) -> Callable[[int, str], float] | None:
    if reward is None:
        return None

    def of_index(index: int, reply: str) -> float:
        value = reward(examples[index].given, reply)
        if hasattr(value, "__float__") and not isinstance(value, str):
            with suppress(TypeError, ValueError, OverflowError, RuntimeError):
                return float(value)
        raise TypeError(
            f"{examples[index].place}: the reward for the reply {reply!r:.200} is {value!r:.80}, "
            "but must be a number"
        )

    return of_index


def run_for(
    model: PretrainedModel,
    pairs: list[tuple[str, str]],
    options: dict[str, Any],
    state_file: Path | None,
) -> TuningRun:
    """The model's last run if this is more of it, and otherwise a saved or a new one."""
    identity = hashlib.sha256(repr((pairs, options)).encode()).hexdigest()
    is_saved = state_file is not None and state_file.exists()
    last = model._run
    if last is not None and last.identity == identity and last.tuner.steps() > 0:
        if state_file is not None and is_saved and state_file.resolve() not in last.files:
            raise FileExistsError(
                f"{state_file} exists, and this model has another run under way: "
                "load the model anew to resume that file, or choose another checkpoint"
            )
        return last
    saved = state_file.read_bytes() if state_file is not None and is_saved else b""
    if is_saved and not saved.startswith(b"egg-tune"):
        raise FileExistsError(f"{state_file} is no saved run of tune: choose another checkpoint")
    tuner = _core.Tuner(model._held, pairs, _core.TuneOptions(**options), saved)
    run = TuningRun(tuner, identity)
    run.is_restored = is_saved
    return run


class Session:
    """One call's steps of a run."""

    def __init__(
        self,
        run: TuningRun,
        reward: Callable[[int, str], float] | None,
        comm: Communicator | None,
        writes_files: bool,
    ) -> None:
        self._run = run
        self._hooks = reward, comm
        self._comm = comm
        self._writes_files = writes_files
        self._state_file: Path | None = None
        self._log: TuningLog | None = None

    def open_files(self, state_file: Path | None, log: Path | None) -> None:
        """A path that cannot be written should fail before the work, and not after it."""

        def open_both() -> None:
            if log is not None:
                if state_file is not None and log.resolve() == state_file.resolve():
                    raise ValueError("the log and the checkpoint must be two files")
                tuner = self._run.tuner
                goes_on = self._run.is_restored or tuner.steps() > 0
                self._log = TuningLog(log, (tuner.steps(), tuner.tokens()) if goes_on else None)
                self._run.seconds = max(self._run.seconds, self._log.seconds)
            self._state_file = state_file
            self._save()

        self._on_all_ranks(open_both if self._writes_files else lambda: None)

    def run_until(
        self,
        start: float,
        limit: float,
        more_steps: float,
        callback: Callable[[TuneStep], object] | None,
        bar: ProgressBar | None,
    ) -> TuneCheck:
        tuner, clock_before = self._run.tuner, self._run.seconds
        done, longest_step, next_save, has_signal = 0, 0.0, start + 60, False

        def report(step: TuneStep) -> bool:
            nonlocal next_save
            spent = time.monotonic() - start
            if self._log:
                self._log.add(step)
            if bar:
                bar.show(step, max(spent / max(limit, 1e-9), done / more_steps))
            if time.monotonic() >= next_save:
                self._save()
                next_save = time.monotonic() + 60
            # The last check takes about as long as a step that had one.
            return bool(callback and wants_stop(callback(step))) or spent + longest_step >= limit

        try:
            stops = limit == 0
            while done < more_steps and not stops:
                began = time.monotonic()
                self._run.phase = "step"
                score, preferences, reply, check = tuner.step(*self._hooks)
                self._run.phase = "callback"
                longest_step = max(0.99 * longest_step, time.monotonic() - began)
                done, has_signal = done + 1, has_signal or preferences > 0
                self._run.seconds = clock_before + time.monotonic() - start
                counts = tuner.steps(), self._run.seconds, tuner.tokens()
                step = TuneStep(*counts, score, preferences, reply, check and TuneCheck(*check))
                stops = self._on_all_ranks(report, step)
            self._save()
            self._run.phase = "step"
            best = TuneCheck(*tuner.finish(*self._hooks))
        except BaseException:
            self._run.phase = "step"
            self._keep_progress()
            raise
        finally:
            self._run.phase = "idle"
        if self._log and best.step == tuner.steps():
            self._log.end_with(best)
        if self._hooks[0] and done > 0 and not has_signal and tuner.steps() == done:
            warnings.warn(
                "tune: no two replies to an example ever got different rewards, so nothing was "
                "learned: give partial credit, or raise the temperature",
                stacklevel=3,
            )
        return best

    def _on_all_ranks(self, work: Callable[..., object], *arguments: object) -> bool:
        """Whether `work` is true on any rank. If it raises on one, all raise, and none waits."""
        if self._comm is None:
            return bool(work(*arguments))
        try:
            answer = bool(work(*arguments))
        except BaseException:
            self._comm.allgather(None)
            raise
        answers = self._comm.allgather(answer)
        if None in answers:
            raise _core.Error(f"tune: rank {answers.index(None)} has stopped: see its error")
        return any(answers)

    def _save(self) -> None:
        if self._state_file is not None:
            self._run.save(self._state_file)

    def _keep_progress(self) -> None:
        tuner = self._run.tuner
        if self._writes_files:
            with suppress(_core.Error):
                self._save()
            self._run.rescue()
        if tuner.steps() == 0:
            return
        try:
            # Alone, since other ranks may be gone.
            tuner.finish(self._hooks[0], None)
        except (Exception, KeyboardInterrupt):
            tuner.finish_unchecked()
