"""After n accepted tokens a request's state is in its n-th slot, but a step without drafts reads the first.

The state is moved there while the step's metadata is built, which is outside any captured graph. The step
then runs on the same kernels as on stock.
"""

import inspect
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from vllm_overlay import NotNeeded, Target, Unrecognised
from vllm_overlay.modules import locate
from vllm_overlay.target import Function

_BUILDER_MODULE = "vllm.v1.attention.backends.gdn_attn"
_BUILDER = "GDNAttentionMetadataBuilder"
# A builder that adds up the drafts takes a batch with none for a plain one. Its runners mark rows to match.
_ADDS_UP_DRAFTS = re.compile(r"num_decode_draft_tokens_cpu\[[^\]]*\]\s*\.sum\(\)")
_LAYERS, _PLAIN_STEPS = "_vllm_overlay_layers", "_vllm_overlay_plain_steps"
# Looking waits for the device, so a server that has stopped drafting stops looking.
_PLAIN_STEPS_CHECKED = 64

# The V1 runner while it builds metadata, and whether that is for real requests.
_runner: ContextVar[tuple[Any, bool] | None] = ContextVar("runner", default=None)


def _require_the_fault() -> None:
    if not _ADDS_UP_DRAFTS.search(Path(locate(_BUILDER_MODULE) or "").read_text(encoding="utf-8")):
        raise NotNeeded("a step without drafts already resumes from the accepted token")


def catch_up_before_plain_steps(target: Target) -> None:
    _require_the_fault()
    builder_class = target.get(_BUILDER)

    def noting_the_layers(stock_init: Function) -> Function:
        def __init__(self: Any, kv_cache_spec: Any, layer_names: Any, *args: Any, **kwargs: Any) -> None:
            stock_init(self, kv_cache_spec, layer_names, *args, **kwargs)
            if type(self) is builder_class and self.use_spec_decode:  # a subclass has caches of its own kind
                vars(self).update({_LAYERS: list(layer_names), _PLAIN_STEPS: 0})

        return __init__

    def catching_up(stock_build: Function) -> Function:
        def build(
            self: Any,
            common_prefix_len: int,
            common_attn_metadata: Any,
            num_accepted_tokens: Any = None,
            num_decode_draft_tokens_cpu: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            batch, accepted, drafts = common_attn_metadata, num_accepted_tokens, num_decode_draft_tokens_cpu
            metadata = stock_build(self, common_prefix_len, batch, accepted, drafts, *args, **kwargs)
            if _LAYERS in vars(self):
                _catch_up(self, batch, accepted, drafts if metadata.num_spec_decodes else None)
            return metadata

        return build

    parameters = [
        "common_prefix_len",
        "common_attn_metadata",
        "num_accepted_tokens",
        "num_decode_draft_tokens_cpu",
    ]
    target.wrap(f"{_BUILDER}.__init__", noting_the_layers, ["self", "kv_cache_spec", "layer_names"])
    target.wrap(f"{_BUILDER}.build", catching_up, ["self", *parameters])


def share_accepted_counts(target: Target) -> None:
    """The V1 runner keeps them from the builder in a step where no request has drafts."""
    _require_the_fault()
    path = "GPUModelRunner._build_attention_metadata"
    if "num_scheduled_tokens" not in inspect.signature(target.get(path)).parameters:
        raise Unrecognised(f"{path} does not tell a real step from a dummy one")

    def noting_the_runner(stock_build: Function) -> Function:
        def _build_attention_metadata(self: Any, *args: Any, **kwargs: Any) -> Any:
            # A dummy run schedules nothing, and may still show the last real step's slots and counts.
            noted = _runner.set((self, kwargs.get("num_scheduled_tokens") is not None))
            try:
                return stock_build(self, *args, **kwargs)
            finally:
                _runner.reset(noted)

        return _build_attention_metadata

    target.wrap(path, noting_the_runner, ["self"])


def _catch_up(builder: Any, batch: Any, accepted: Any, drafts: Any) -> None:
    """`drafts` is None if no row runs as speculative."""
    from vllm_overlay_patches.gdn.draftless_state import states

    runner, real = _runner.get() or (None, True)
    if not real:
        return
    plain_steps = 0 if drafts is not None else vars(builder)[_PLAIN_STEPS] + 1
    vars(builder)[_PLAIN_STEPS] = plain_steps
    if plain_steps > _PLAIN_STEPS_CHECKED or (accepted is None and runner is None):
        return
    if rows := states.plain_decode_rows(batch, drafts):
        counts = states.counts_in(runner) if accepted is None else accepted
        states.move_to_first_slot(builder, vars(builder)[_LAYERS], batch, rows, counts)
