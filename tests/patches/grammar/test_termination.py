"""vLLM is imported inside the tests, which run in processes of their own."""

import functools
import inspect
import json
import os
import random

import pytest

pytestmark = pytest.mark.with_fakes
AFFECTED = pytest.mark.releases("-0.26")

GRAMMARS = [
    {"regex": "(ab|c){1,3}"},
    {"regex": "a*"},
    {"choice": ["a", "abc", "cb"]},
    {"json": {"enum": [1, 12, [1]]}},
]
LETTERS = "abc12[]"
SCRIPTS, STEPS = 30, 25


def params(structure, **options):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    return SamplingParams(structured_outputs=StructuredOutputsParams(**structure), **options)


class Watched:
    """A real matcher that objects to being used once it has finished."""

    def __init__(self, matcher):
        self._matcher = matcher

    def __getattr__(self, name):
        if name in ("accept_token", "fill_next_token_bitmask"):
            assert not self._matcher.is_terminated(), f"{name} on a finished matcher"
        return getattr(self._matcher, name)


class Model:
    """The accepted tokens. Every question is answered by a new matcher that replays them."""

    def __init__(self, compiled, padded):
        from vllm_overlay_patches.fakes.model import STOP

        self.compiled, self.padded, self.stop, self.history = compiled, padded, STOP, []

    def replay(self, tokens=()):
        """The matcher, and how many of `tokens` it takes."""
        import xgrammar

        matcher = xgrammar.GrammarMatcher(self.compiled)
        for index, token in enumerate([*self.history, *tokens]):
            if not (
                (self.padded and token == self.stop)
                if matcher.is_terminated()
                else matcher.accept_token(token)
            ):
                return matcher, index - len(self.history)
        return matcher, len(tokens)

    def accept(self, tokens):
        matcher, taken = self.replay(tokens)
        accepted = taken == len(tokens) or (matcher.is_terminated() and not self.padded)
        self.history += tokens[:taken] if accepted else []
        return accepted

    def propose(self, rng, alphabet):
        tokens = []
        for _ in range(rng.randint(0, 5)):
            valid = [each for each in alphabet if self.replay([*tokens, each])[1] > len(tokens)]
            tokens.append(rng.choice(valid if valid and rng.random() < 0.85 else alphabet))
        return tokens


def assert_same_mask(grammar, model):
    import xgrammar

    from vllm_overlay_patches.fakes.engine import allows
    from vllm_overlay_patches.fakes.model import VOCABULARY_SIZE

    masks = xgrammar.allocate_token_bitmask(2, VOCABULARY_SIZE)
    matcher, _ = model.replay()
    grammar.fill_bitmask(masks, 0)
    if matcher.is_terminated():
        allowed = [token for token in range(VOCABULARY_SIZE) if allows(masks[0].numpy(), token)]
        assert allowed == ([model.stop] if model.padded else list(range(VOCABULARY_SIZE)))
    else:
        matcher.fill_next_token_bitmask(masks, 1)
        assert masks[0].equal(masks[1])


@pytest.mark.parametrize("ignore_eos", [False, pytest.param(True, marks=AFFECTED)])
def test_any_sequence_of_calls_agrees_with_a_freshly_replayed_matcher(ignore_eos):
    from tests.support.packages import status_of
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    engine, alphabet, steps_when_finished = ScriptedEngine(drafts=8), [STOP, *encode(LETTERS)], 0
    patched = status_of("grammar-termination").state == "applied"
    for seed in range(SCRIPTS):
        rng = random.Random(seed)
        grammar = engine.compile_grammar(params(rng.choice(GRAMMARS), ignore_eos=ignore_eos))
        inner = getattr(grammar, "inner", grammar)
        inner.matcher, model = Watched(inner.matcher), Model(inner.ctx, padded=ignore_eos)
        for _ in range(STEPS):
            action, tokens = rng.choices("avrx", weights=(10, 5, 4, 1))[0], model.propose(rng, alphabet)
            where = f"seed {seed}: {action} {tokens} after {model.history}"
            if action == "a":
                assert grammar.accept_tokens("r", tokens) == model.accept(tokens), where
            elif action == "v":
                assert grammar.validate_tokens(tokens) == tokens[: model.replay(tokens)[1]], where
            elif action == "r" and model.history:
                count = rng.randint(1, len(model.history))
                grammar.rollback(count)
                del model.history[-count:]
            elif action == "x":
                grammar.reset()
                model.history.clear()
            finished = model.replay()[0].is_terminated()
            steps_when_finished += finished
            assert ignore_eos or grammar.num_processed_tokens == len(model.history), where
            assert grammar.is_terminated() == (finished and not ignore_eos), where
            if patched or not finished:  # later releases leave it to the caller not to ask
                assert_same_mask(grammar, model)
    assert 0.2 < steps_when_finished / (SCRIPTS * STEPS) < 0.8


@AFFECTED
@pytest.mark.parametrize("drafts", [0, 1, 3, 6])
def test_a_batch_that_mixes_ignore_eos_with_ordinary_requests(drafts):
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, decode, encode

    engine, answer = ScriptedEngine(drafts), encode("[1,22]")
    schema = {"json": {"type": "array", "items": {"type": "integer"}}}
    ordinary, padded, self_padded = (
        engine.add(params(schema, max_tokens=16, ignore_eos=ignore_eos), [*answer, STOP, *rest])
        for ignore_eos, rest in ((False, encode("more")), (True, encode("more")), (True, [STOP] * 20))
    )
    for _ in range(16):
        engine.step()
    assert list(ordinary.output_token_ids) == [*answer, STOP]
    for request in (padded, self_padded):
        assert request.status.name == "FINISHED_LENGTH_CAPPED" and request.num_output_tokens == 16
        assert json.loads(decode(list(request.output_token_ids))) == [1, 22]
    assert engine.log() == ""


@AFFECTED
@pytest.mark.parametrize("drafts", [0, 3])
def test_a_request_that_does_not_end_on_the_matchers_stop_token_stays_guarded(drafts):
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    engine, script = ScriptedEngine(drafts), [*encode("abc"), STOP, *encode("more")]
    request = engine.add(params({"regex": "abc"}, max_tokens=len(script)), script)
    request.sampling_params._eos_token_id = None  # as when the model's differs from the tokenizer's
    request.sampling_params.all_stop_token_ids.clear()
    engine.run()
    assert (list(request.output_token_ids), request.status.name) == (script, "FINISHED_LENGTH_CAPPED")


@AFFECTED
def test_a_streamed_turn_is_never_let_through_unconstrained():
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    grammar = ScriptedEngine().compile_grammar(params({"regex": "a"}), resumable=True)
    assert grammar.accept_tokens("r", [*encode("a"), STOP])
    assert not grammar.accept_tokens("r", encode("b"))


@AFFECTED
def test_padding_allows_a_stop_token_on_the_sign_bit():
    import xgrammar
    from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

    from vllm_overlay_patches.grammar.termination.stop_padding import StopPadded

    vocabulary = xgrammar.TokenizerInfo([chr(48 + n) for n in range(64)], stop_token_ids=[31, 33])
    compiled = xgrammar.GrammarCompiler(vocabulary).compile_regex("0")
    grammar = StopPadded(XgrammarGrammar(64, xgrammar.GrammarMatcher(compiled), compiled))
    masks = xgrammar.allocate_token_bitmask(1, 64)
    assert grammar.accept_tokens("r", [0, 33, 31])
    grammar.fill_bitmask(masks, 0)
    assert masks.tolist() == [[-(2**31), 2]]


@AFFECTED
@pytest.mark.parametrize("method", ["accept_tokens", "fill_bitmask"])
def test_a_method_that_someone_else_has_extended_is_never_bypassed(method):
    import xgrammar
    from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

    from vllm_overlay import runtime
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import VOCABULARY_SIZE, encode

    os.environ["VLLM_OVERLAY"] = "0"
    runtime.load_as_plugin()
    stock, calls = getattr(XgrammarGrammar, method), []
    extended = functools.wraps(stock)(lambda *arguments: calls.append(method) or stock(*arguments))
    setattr(XgrammarGrammar, method, extended)
    os.environ["VLLM_OVERLAY"] = "1"
    runtime.load_as_plugin()
    assert (
        inspect.unwrap(getattr(XgrammarGrammar, method).__wrapped__, stop=lambda each: each is extended)
        is extended
    )
    calls.clear()
    grammar = ScriptedEngine().compile_grammar(params({"regex": "ab"}))
    assert grammar.accept_tokens("r", encode("a"))
    grammar.fill_bitmask(xgrammar.allocate_token_bitmask(1, VOCABULARY_SIZE), 0)
    assert calls == [method]


@AFFECTED
@pytest.mark.parametrize("drafts", [0, 2, 8])
def test_a_healthy_request_with_min_tokens_comes_out_as_on_stock(drafts):
    from vllm_overlay import runtime
    from vllm_overlay_patches.fakes.engine import ScriptedEngine
    from vllm_overlay_patches.fakes.model import STOP, encode

    answer = [*encode("abcab"), STOP]
    for overlay in "01":
        os.environ["VLLM_OVERLAY"] = overlay
        runtime.load_as_plugin()
        options = params({"regex": "(ab|c){1,3}"}, min_tokens=2)
        request = ScriptedEngine(drafts).generate(options, [*answer, *encode("more")])
        is_stocks = type(request.structured_output_request.grammar).__name__ == "XgrammarGrammar"
        assert is_stocks == (overlay == "0")
        assert (list(request.output_token_ids), request.status.name) == (answer, "FINISHED_STOPPED")
