"""Asks guidance for a mask on a model with 64 tokens fewer than its tokenizer."""

import copy

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, require
from vllm_overlay_patches.fakes.answers import ANSWER, asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine, allows
from vllm_overlay_patches.fakes.model import VOCABULARY_SIZE


def _mask(missing: int) -> None:
    engine, size = ScriptedEngine(backend="guidance"), VOCABULARY_SIZE - missing
    config = engine.scheduler.vllm_config
    config.model_config = copy.copy(config.model_config)
    config.model_config.get_vocab_size = lambda: size
    try:
        engine.add(asking_for(), ANSWER)
    except ValueError as error:
        require("vocab size too small" not in str(error), "guidance for such a model")
        raise
    [mask] = engine.scheduler.get_grammar_bitmask(engine.scheduler.schedule()).grammar_bitmask[:1]
    if len(mask) != -(-size // 32):
        raise Fault(f"the mask has {len(mask)} words, and the V2 runner's buffer {-(-size // 32)}")
    if not allows(mask, ANSWER[0]) or allows(mask, ANSWER[-1]):
        raise Fault("the mask is wrong")


CASES = Cases(SCRIPTED_MODEL, lambda: _mask(0))
CASES.add("the tokenizer is longer", _mask, 64)
