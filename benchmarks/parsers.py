"""What stream-parity costs the API server in CPU time, and how many streams it puts right."""

import argparse
import gc
import importlib
import os
import random
import tempfile
from functools import partial

from benchmarks.paired import compare, in_fork
from tests.support import QUIET_AND_LOCAL
from vllm_overlay import runtime
from vllm_overlay_patches import fakes

PARSERS = ("hermes", "qwen3_coder", "glm47", "llama3_json", "mistral", "deepseek_v32", "kimi_k2", "gemma4")
CODE = (
    "def",
    "total(",
    "rows):\n",
    "   ",
    "return",
    'row["price"]',
    "*",
    "2",
    "if",
    "x < 3",
    "{}",
    "#",
    "the sum\n",
)


def started(overlay: bool):
    """Both sides have all the other patches, so that the ratio is that of these two alone."""
    os.environ["VLLM_OVERLAY_DISABLE"] = "" if overlay else "stream-parity,parser-losses"
    runtime.load_as_plugin()
    return importlib.import_module("tests.patches.parsers.servers").new_chat()


def seconds_for(parser: str, size: int, step: int | None, overlay: bool) -> float:
    from tests.patches.parsers import formats, samples

    chat, text = started(overlay), samples.words(random.Random(0), size, CODE)[:size]
    if parser == "reasoning":
        ask = partial(chat.use(reasoning_parser="qwen3").ask, prompt="<think>")
        answer, short = f"{text}</think>Done.", "So.</think>Done."
    else:
        ask = partial(chat.use(parser).ask, tools=samples.TOOLS)
        answer, short = (
            formats.TOOL_FORMATS[parser].write([("write_file", {"path": "a.py", "text": each})])
            for each in (text, "")
        )
    ask(short, step)
    ask(answer, step)
    return chat.cpu_seconds


def wrong_streams(count: int, overlay: bool) -> str:
    chat, survey = started(overlay), importlib.import_module("tests.patches.parsers.survey")
    trials = [trial for pair in survey.parser_pairs() for trial in survey.trials(chat, *pair, count)]
    return f"{sum(trial.streamed != trial.whole for trial in trials)} of {len(trials)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("time", "streams"))
    parser.add_argument("--parsers", nargs="+", default=[*PARSERS, "reasoning"])
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[200, 20_000], help="of the argument, in bytes"
    )
    parser.add_argument("--step", type=int, default=4, help="tokens in a step, or 0 for a whole reply")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--answers", type=int, default=20, help="for each parser")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="CRITICAL")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare_routes()
        gc.freeze()
        if options.measure == "streams":
            for overlay in (False, True):
                wrong = in_fork(wrong_streams, options.answers, overlay)
                print(f"{'overlay' if overlay else 'stock'}: {wrong} streams differ from the whole reply")
            return
        for name in options.parsers:
            for size in options.sizes:
                measure = partial(in_fork, seconds_for, name, size, options.step or None)
                compare(f"{name}, {size} bytes", measure, options.pairs)


if __name__ == "__main__":
    main()
