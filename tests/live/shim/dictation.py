"""A plugin that plays a capable model: it writes one of the request's scripts wherever the grammar lets it.

It only narrows a mask that vLLM has made. Where that forbids every script, the served model goes on alone.
"""

import functools
import importlib
import json
import os
import sys

SWITCH, SCRIPTS = "DICTATION", "scripts"


def install():
    if SWITCH not in os.environ or not hasattr(sys.modules.get("vllm.v1.engine.core"), "EngineCore"):
        return
    scheduler = importlib.import_module("vllm.v1.core.sched.scheduler").Scheduler
    stock = scheduler.get_grammar_bitmask
    if hasattr(stock, "is_dictating"):
        return

    @functools.wraps(stock)
    def get_grammar_bitmask(self, *args, **kwargs):
        masks = stock(self, *args, **kwargs)
        for name, row in (
            zip(masks.structured_output_request_ids, masks.grammar_bitmask, strict=False) if masks else ()
        ):
            _narrow(row.view("uint32"), self.requests[name])
        return masks

    get_grammar_bitmask.is_dictating = True
    scheduler.get_grammar_bitmask = get_grammar_bitmask


def _narrow(row, request):
    written = list(request.output_token_ids)
    for script in json.loads((request.sampling_params.extra_args or {}).get(SCRIPTS, "[]")):
        if script[: len(written)] == written and len(script) > len(written):
            word, bit = divmod(script[len(written)], 32)
            if int(row[word]) >> bit & 1:
                row[:] = 0
                row[word] = 1 << bit
                return
