"""Whatever the scripted model wishes to write, an answer that ends with "stop" keeps to its grammar."""

import json
import os
import random
import threading
import time

import pytest

from vllm_overlay import runtime

pytestmark = pytest.mark.with_fakes
BACKENDS = pytest.mark.parametrize("backend", ["xgrammar", "guidance", "outlines"])


def noisy(rng, tokens):
    from vllm_overlay_patches.fakes.answers import CHATTER
    from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, OTHER_STOP, STOP

    noise = [*CHATTER, STOP, OTHER_STOP, END_OF_THOUGHT]
    return [rng.choice(noise) if rng.random() < 0.15 else token for token in tokens]


@BACKENDS
@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize("drafts", [0, 2, 5])
def test_with_reasoning_noisy_drafts_and_padding(backend, async_scheduling, drafts):
    from vllm_overlay_patches.fakes.answers import ANSWER, asking_for, require_a_tide, require_stop
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, OTHER_STOP, STOP, encode

    rng = random.Random(drafts)
    engine = ScriptedEngine(drafts, async_scheduling=async_scheduling, backend=backend, parser="deepseek_r1")
    engine.processor.generation_config_fields = {"eos_token_id": [STOP, OTHER_STOP]}
    engine.alter_draft = lambda draft: [*noisy(rng, draft)[: rng.randint(1, 8)], *[-1] * drafts][:drafts]
    scripts = (
        [*encode("m" * rng.randrange(7)), END_OF_THOUGHT, *noisy(rng, ANSWER), STOP] for _ in range(20)
    )
    requests = [engine.add(asking_for(), script) for script in scripts]
    engine.run()
    for request in requests:
        require_a_tide(require_stop(request))
    assert "grammar rejected" not in engine.log()


@pytest.mark.releases("-0.26")
def test_a_mask_that_is_trimmed_still_covers_the_answer_after_reasoning():
    from vllm_overlay_patches.fakes.answers import ANSWER, CHATTER, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine, allows
    from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, VOCABULARY_SIZE, encode

    engine = ScriptedEngine(4, backend="guidance", parser="deepseek_r1")
    engine.scheduler.vllm_config.model_config.get_vocab_size = lambda: VOCABULARY_SIZE - 64
    engine.add(asking_for(), [*encode("hm"), END_OF_THOUGHT, *ANSWER])
    engine.step()
    masks = engine.scheduler.get_grammar_bitmask(engine.scheduler.schedule()).grammar_bitmask
    assert masks.shape[1] == -(-VOCABULARY_SIZE // 32) - 2
    assert [allows(row, CHATTER[0]) for row in masks[:3]] == [True, True, False]


@pytest.mark.parametrize("drafts", [0, 3])
def test_valid_wishes_are_written_as_on_stock(drafts):
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    short = {"type": "string", "minLength": 1, "maxLength": 6}
    schema = {"type": "object", "properties": {"a": short, "b": {"type": "array", "items": short}}}
    answers = [{"a": "é 𝄞"}, {"a": "sixsix", "b": ["x", "y/z"]}, {}]
    scripts = [[*encode(json.dumps(answer, ensure_ascii=False)), STOP] for answer in answers]
    for switch in ("1", "0"):
        os.environ["VLLM_OVERLAY"] = switch
        runtime.load_as_plugin()
        engine = ScriptedEngine(drafts)
        written = [list(engine.generate(asking_for(json=schema), each).output_token_ids) for each in scripts]
        assert written == scripts


def test_a_string_keeps_its_limit_and_takes_no_control_character():
    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import encode

    grammar = ScriptedEngine().compile_grammar(asking_for(json={"type": "string", "maxLength": 3}))
    assert grammar.validate_tokens(encode('"abcd"')) == encode('"abc')
    assert all(grammar.validate_tokens(encode(f'"{code:c}')) == encode('"') for code in range(32))


@pytest.mark.releases("-0.26")
def test_a_stop_token_that_is_text_still_stops_where_the_client_wants():
    from vllm_overlay_patches.fakes.answers import ANSWER, asking_for, require_stop
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import encode

    params = asking_for()
    params.stop_token_ids = encode(":")
    assert require_stop(ScriptedEngine().generate(params, ANSWER)) == '{"tide":'


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "missing_embeddings", [0, pytest.param(200, marks=pytest.mark.releases("0.19, 0.26"))]
)
def test_two_backends_serve_one_batch(first, missing_embeddings):
    from vllm.config import ModelConfig

    from vllm_overlay_patches.fakes.answers import asking_for, require_stop
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, VOCABULARY_SIZE, encode

    ModelConfig.get_vocab_size = lambda _: VOCABULARY_SIZE - missing_embeddings
    schemas = [{"type": "integer"}, {"type": "integer", "multipleOf": 5, "minimum": 70, "maximum": 74}]
    engine = ScriptedEngine(backend="auto")
    requests = {
        each: engine.add(asking_for(json=schemas[each]), [*encode("77"), STOP]) for each in (first, 1 - first)
    }
    engine.run()
    assert [require_stop(requests[each]) for each in (0, 1)] == ["77", "70"]


@BACKENDS
def test_each_turn_of_a_streaming_input_has_its_own_constraint(backend):
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.fakes.answers import answer_in, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    engine, answers = ScriptedEngine(backend=backend), []
    for params in (asking_for(regex="a"), SamplingParams(max_tokens=9), asking_for(regex="[0-9]{2}")):
        engine.outputs.clear()
        engine.add(params, [*encode("x1"), STOP], "session")
        engine.run()
        answers.append(answer_in([token for each in engine.outputs for token in each.new_token_ids]))
    assert answers == ["a", "x1", "01"]


@pytest.mark.parametrize(
    "schema", [{"type": "string", "maxLength": 3}, {"const": "maxLength"}], ids=json.dumps
)
def test_a_schema_with_a_length_is_compiled_once(schema):
    import xgrammar

    from vllm_overlay_patches.fakes.answers import asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine

    compiles = []

    def counted(compile_):
        return lambda *args, **kwargs: compiles.append(1) or compile_(*args, **kwargs)

    for name in ("compile_json_schema", "compile_grammar"):
        setattr(xgrammar.GrammarCompiler, name, counted(getattr(xgrammar.GrammarCompiler, name)))
    assert ScriptedEngine().compile_grammar(asking_for(json=schema)) and len(compiles) == 1


def test_a_slow_grammar_of_a_later_turn_holds_up_neither_admission_nor_other_requests():
    from vllm.sampling_params import SamplingParams
    from vllm.v1.request import Request
    from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

    from vllm_overlay_patches.fakes.answers import CHATTER, answer_in, asking_for
    from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit
    from vllm_overlay_patches.fakes.model import STOP, encode

    engine, gate = ScriptedEngine(), threading.Event()
    engine.add(asking_for(regex="a"), [*encode("x"), STOP], "session")
    engine.run()
    manager = engine.scheduler.structured_output_manager
    compile_ = XgrammarBackend.compile_grammar
    XgrammarBackend.compile_grammar = lambda *args, **kwargs: gate.wait(20) and compile_(*args, **kwargs)
    turn = Request.from_engine_core_request(admit(engine.processor, asking_for(regex="b")), None)
    turn.request_id, turn.resumable = "session", True
    manager.grammar_init(turn)
    engine.scheduler.add_request(turn)
    other = engine.add(SamplingParams(max_tokens=2), CHATTER)
    engine.step(), engine.step()
    assert other.is_finished() and not turn.structured_output_request._grammar.done()
    engine.outputs.clear()
    gate.set()
    while not turn.structured_output_request.is_grammar_ready:
        time.sleep(0.01)
    engine.run()
    assert answer_in([token for each in engine.outputs for token in each.new_token_ids]) == "b"
