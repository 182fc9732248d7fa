"""With `ignore_eos`, a model writes its answer, the stop token and more. Drafts must change none of it."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL
from vllm_overlay_patches.fakes.answers import ANSWER, CHATTER, asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP

_SCRIPT = [*ANSWER, STOP, *CHATTER]


def _write_on(drafts: int, async_scheduling: bool = False) -> None:
    engine = ScriptedEngine(drafts, async_scheduling=async_scheduling, backend="guidance")
    request = engine.generate(asking_for(len(_SCRIPT), ignore_eos=True), _SCRIPT)
    if request.status.name == "FINISHED_ERROR":
        raise Fault("the request ends in an error (HTTP 500) after its stop token")
    if list(request.output_token_ids) != _SCRIPT:
        raise Fault("the tokens are not those that it gets without drafts")
    if request.structured_output_request.grammar.ll_matcher.is_error():
        raise Fault("guidance reports a parser error for a valid answer")


CASES = Cases(SCRIPTED_MODEL, partial(_write_on, drafts=0))
CASES.add("a draft ends in the stop token", _write_on, drafts=len(ANSWER))
CASES.add(
    "a draft is the stop token, async scheduling",
    _write_on,
    drafts=1,
    async_scheduling=True,
    fails_on="0.25-0.29",
)
