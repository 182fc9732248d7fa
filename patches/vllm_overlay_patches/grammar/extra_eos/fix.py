"""xgrammar knows only the tokenizer's EOS token, so it allows any other stop token inside a string."""

import importlib

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat.grammars import XgrammarGrammar
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.scheduler import GrammarManager, Request
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR


def teach_matcher_every_stop(target: Target) -> None:
    probes.gives_xgrammar_one_stop_token.require(target)
    CREATE_GRAMMAR.after(target, _add_further_stops)


def _add_further_stops(grammar: XgrammarGrammar, manager: GrammarManager, request: Request) -> None:
    if not hasattr(grammar, "ctx"):  # other backends never allow a special token
        return
    known = set(grammar.matcher.stop_token_ids)
    further = set(request.sampling_params.stop_token_ids or ()) & attached(manager, _ends, manager) - known
    # A grammar can spell such a token out, as a tool call's closing tag may.
    spec = request.structured_output_request.structured_output_key[1]
    if further := {token for token in further if manager.tokenizer.decode([token]) not in spec}:
        xgrammar = importlib.import_module("vllm.v1.structured_output.backend_xgrammar").xgr
        grammar.matcher = xgrammar.GrammarMatcher(grammar.ctx, override_stop_tokens=sorted(known | further))


def _ends(manager: GrammarManager) -> set[int]:
    """Returns the special tokens. A stop token that is ordinary text is the client's choice, and is kept."""
    tokenizer, size = manager.tokenizer, manager.vllm_config.model_config.get_vocab_size()
    special = {*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", {})}
    return {token for token in special if token < size}
