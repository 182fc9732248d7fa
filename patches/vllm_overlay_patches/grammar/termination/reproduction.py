"""Drives vLLM's real scheduler, grammar manager and xgrammar past the end of an answer."""

import contextlib
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import ANSWER, CHATTER, a_valid_answer, asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP

LONG_DRAFT = len(ANSWER) + 2  # the first draft reaches past the stop token
_FINISHED_MATCHER = "matcher has terminated"
_params = partial(asking_for, len(ANSWER) + 8)


@contextlib.contextmanager
def _matcher_warning_is_a_fault() -> Iterator[None]:
    """xgrammar warns from C++, so the warning has to be read off the file descriptor."""
    sys.stderr.flush()
    real_stderr = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real_stderr, 2)
            os.close(real_stderr)
        captured.seek(0)
        if _FINISHED_MATCHER.encode() in captured.read():
            raise Fault(f"xgrammar warns that the {_FINISHED_MATCHER}")


def _draft_runs_past_the_stop() -> None:
    with _matcher_warning_is_a_fault():
        request = ScriptedEngine(LONG_DRAFT).generate(_params(), script=[*ANSWER, STOP, *CHATTER])
    if list(request.output_token_ids) != [*ANSWER, STOP]:
        raise RuntimeError(f"the scripted model wrote {list(request.output_token_ids)}")


def _ignore_eos(drafts: int) -> None:
    engine = ScriptedEngine(drafts)
    with _matcher_warning_is_a_fault():
        try:
            request = engine.generate(_params(ignore_eos=True), script=[*ANSWER, STOP, *CHATTER])
        except (AssertionError, RuntimeError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            refused_draft = frame.name == "grammar_bitmask" and "accepted" in (frame.line or "")
            if refused_draft or "has terminated" in str(error):
                raise Fault(f"the engine dies in {frame.name} ({type(error).__name__})") from error
            raise
        written = list(request.output_token_ids)
        if written[: len(ANSWER) + 1] != [*ANSWER, STOP]:
            raise RuntimeError(f"the scripted model wrote {written}")
        if request.status.name == "FINISHED_ERROR":
            raise Fault("the request ends in an error (HTTP 500) after its stop token")
        if "grammar rejected tokens" in engine.log():
            raise Fault("the finished grammar rejects every later token, and the text runs on")


def _tokens_after_the_stop() -> None:
    grammar = ScriptedEngine().compile_grammar(_params())
    with _matcher_warning_is_a_fault():
        grammar.accept_tokens("r", [*ANSWER, STOP, *CHATTER])
        if grammar.matcher.is_terminated() and not grammar.is_terminated():
            raise Fault("vLLM misses that the matcher has finished, and would ask it for a mask")


def _reset_after_the_stop() -> None:
    grammar = ScriptedEngine().compile_grammar(_params())
    if not grammar.accept_tokens("r", [*ANSWER, STOP]):
        raise RuntimeError("the grammar refuses a valid answer")
    grammar.reset()
    if grammar.is_terminated():
        raise Fault("the grammar still counts as finished, so it masks nothing")


def _refused_run_of_tokens() -> None:
    grammar = ScriptedEngine().compile_grammar(_params())
    if grammar.accept_tokens("r", [*ANSWER[:3], *CHATTER]):
        raise RuntimeError("the grammar accepts an invalid answer")
    if grammar.validate_tokens(ANSWER) != ANSWER:
        raise Fault("the refused tokens moved the matcher on")


CASES = Cases(SCRIPTED_MODEL, a_valid_answer)
CASES.add("a draft runs past the stop token", _draft_runs_past_the_stop, fails_on="-0.28")
CASES.add("ignore_eos", _ignore_eos, drafts=0, fails_on="-0.28")
CASES.add("ignore_eos with drafts", _ignore_eos, drafts=LONG_DRAFT, fails_on="-0.28")
CASES.add("tokens follow the stop token in one step", _tokens_after_the_stop, fails_on="-0.28")
CASES.add("reset after the stop token", _reset_after_the_stop, fails_on="-0.28")
CASES.add("a refused run of tokens", _refused_run_of_tokens)
