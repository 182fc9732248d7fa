"""Sends two chunks of streaming input. For the second, the model would write text outside the grammar."""

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, require
from vllm_overlay_patches.fakes.answers import ANSWER, CHATTER, answer_in, asking_for, require_a_tide
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import STOP

_SESSION = "session"


def _two_turns(queued: bool) -> None:
    engine = ScriptedEngine()
    require(hasattr(engine.scheduler, "_update_request_as_session"), "streaming input")
    engine.add(asking_for(), [*ANSWER, STOP], _SESSION)
    if not queued:
        engine.run()
    engine.add(asking_for(), [*CHATTER, STOP], _SESSION)
    engine.run()
    outputs = [each for each in engine.outputs if each.request_id == _SESSION]
    if (endings := [str(each.finish_reason) for each in outputs if each.finished]) != ["stop", "stop"]:
        raise Fault(f"the turns end as {' and '.join(endings)}")
    tokens = [token for each in outputs for token in each.new_token_ids]
    require_a_tide(answer_in(tokens[tokens.index(STOP) :]))


def _one_turn() -> None:
    engine = ScriptedEngine()
    request = engine.add(asking_for(), [*CHATTER, STOP], _SESSION)
    engine.run()
    require_a_tide(answer_in(list(request.output_token_ids)))


CASES = Cases(SCRIPTED_MODEL, _one_turn)
CASES.add("a turn arrives after the last has ended", _two_turns, queued=False)
CASES.add("a turn arrives during the last", _two_turns, queued=True)
