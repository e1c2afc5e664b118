"""`egg-tune`: fine-tunes a model on a JSON Lines file of prompts and answers."""

import argparse
import signal
import sys
from pathlib import Path

from . import _core
from ._examples import read_examples
from ._loading import load
from ._pretrained import PretrainedModel
from ._tuning import tune


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="egg-tune",
        description="Fine-tunes a language model on the CPU, so that it gives your answers. "
        "Running the same command again continues the run.",
        epilog='Each line of FILE is like {"prompt": "What is 2 + 3?", "answer": "5"}.',
    )
    add = made.add_argument
    add("file", metavar="FILE", type=Path, help="the examples, in JSON Lines")
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder, or a name on the Hugging Face hub (default: %(default)s)",
    )
    add("--out", type=Path, default="tuned", help="the new model's folder (default: %(default)s)")
    add("--seconds", type=float, help="how long to run (default: 600)")
    add("--steps", type=int, help="how many steps to run")
    add("--choices", nargs="+", metavar="TEXT", help="only learn to rank these possible answers")
    add(
        "--chat",
        action=argparse.BooleanOptionalAction,
        help="apply the model's chat template (default: unless there are choices)",
    )
    add("--validation", type=Path, metavar="FILE", help="held-out examples (default: a tenth)")
    add("--seed", type=int, default=0)
    add("--threads", type=int, help="default: all that may be used")
    return made


def run(given: argparse.Namespace) -> None:
    # What can be refused is, before the download and the work.
    examples = read_examples(given.file, "example")
    _core.require_replaceable_model(given.out)
    state_file = given.out / "run.tuning"
    if (given.out / "model.safetensors").exists() and not state_file.exists():
        raise FileExistsError(f"{given.out} holds another model: choose another --out")
    model = load(given.model, threads=given.threads)
    if not isinstance(model, PretrainedModel):
        raise ValueError(f"{given.model} is a checkpoint of egg train: name a pretrained model")
    given.out.mkdir(parents=True, exist_ok=True)
    names = "choices", "chat", "seconds", "steps", "seed", "validation"
    options = {name: getattr(given, name) for name in names}
    try:
        result = tune(model, examples, checkpoint=state_file, log=given.out / "log.csv", **options)
    except _core.MismatchError:
        raise FileExistsError(
            f"{state_file} is a run with another model, file or options: choose another --out"
        ) from None
    except KeyboardInterrupt:
        if model._run is not None:
            model.save(given.out)
            print(f"Stopped. The best model so far is in {given.out}.")
        raise
    model.save(given.out)
    checked = "Held-out answers" if result.is_held_out else "Tuned-on answers"
    print(
        f"{checked} right: {result.before.score:.1%} before, {result.after.score:.1%} after. "
        f"The model is in {given.out}."
    )


def main() -> int:
    given = parser().parse_args()
    # A scheduler's request to stop, or a closed terminal, keeps the run as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        run(given)
    except KeyboardInterrupt:
        return 130
    except (OSError, TypeError, ValueError, ModuleNotFoundError, MemoryError) as cause:
        print(f"egg-tune: {cause}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
