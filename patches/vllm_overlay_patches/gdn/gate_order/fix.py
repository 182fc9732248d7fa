"""vLLM gathers the speculative tokens' q, k and v out of a mixed batch, but passes `a` and `b` whole."""

import ast
import inspect
import textwrap
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from vllm_overlay import Function, NotFound, Proceed, Target, noting

_CLASSES = ("Qwen3NextGatedDeltaNet", "GatedDeltaNetAttention", "QwenGatedDeltaNetAttention")
_UPDATE = "fused_sigmoid_gating_delta_rule_update"

_speculative_tokens: ContextVar[Tensor | None] = ContextVar("speculative_tokens", default=None)


def gather_gates(target: Target) -> None:
    cores = filter(target.has, (f"{name}._forward_core" for name in _CLASSES))
    own = (path for path in cores if target.get(path).__module__ == target.module.__name__)
    faulty = next((path for path in own if _passes_whole_gates(target.get(path))), None)
    if faulty is None:
        raise NotFound("no GDN layer is found that passes its gates whole")
    current_context = target.get("get_forward_context")

    def note_a_mixed_batch(proceed: Proceed[object], layer: Any) -> object:
        batches = current_context().attn_metadata
        batch = batches.get(layer.prefix) if isinstance(batches, dict) else None
        if batch is None or batch.spec_sequence_masks is None or not batch.num_prefills + batch.num_decodes:
            return proceed()
        return noting(_speculative_tokens, batch.spec_token_indx, proceed)

    target.around(faulty, note_a_mixed_batch, watch=False)  # a model's other layers may still need it
    target.around(_UPDATE, _gather)


def _gather(proceed: Proceed[object], a: Tensor, b: Tensor, num_accepted_tokens: Tensor | None) -> object:
    if (tokens := _speculative_tokens.get()) is None or num_accepted_tokens is None:
        return proceed()
    return proceed(a=a.index_select(0, tokens), b=b.index_select(0, tokens))


def _passes_whole_gates(core: Function) -> bool:
    """Gathering twice would be as wrong as not at all, so `a` may at most have been cut to length."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(core)))))
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == _UPDATE)
    arguments = ({each.arg: ast.unparse(each.value) for each in call.keywords} for call in calls)
    drafting = [(each.get("a"), each.get("b")) for each in arguments if "num_accepted_tokens" in each]
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    gathered = any(
        {"a", "b"} & {name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
        and "indx" in ast.unparse(node.value)
        for node in assignments
    )
    return drafting == [("a", "b")] and not gathered
