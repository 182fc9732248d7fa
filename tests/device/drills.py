"""Breaks a server's engine in each way in turn, beside requests that must all get the model's own tokens."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.device import orders
from tests.device.launcher import Broken
from tests.device.report import FAILED, Finding, finding
from vllm_overlay.check.client import Client
from vllm_overlay.check.scoring import Answer, Scorer

PARTS = RESTART, STANDBY = "restart", "standby"
_FAULTS = ("device_error", "out_of_memory", "crash", "kill", "hang")
_TOLERANCE = 0.3
"""In nats, and twice the generated Llama's noise in bfloat16. A lost or repeated token costs far more."""
_STREAMS, _TOKENS, _CULPRIT = 3, 12, 1313
_VARIABLES = {"VLLM_OVERLAY_BLOCKED_SECONDS": "10", "VLLM_OVERLAY_SPINNING_SECONDS": "90"}


def check(shop, part):
    faults, title = orders.Orders(shop.models.parent / f"orders-{part}"), part.capitalize()
    variables = _VARIABLES | {orders.VARIABLE: str(faults.folder), "VLLM_OVERLAY_RESTARTS": "10"}
    variables["VLLM_OVERLAY_ENABLE"] = "engine-standby" if part == STANDBY else ""
    try:
        server = shop.serve(part, "llama", orders.SERVER_OPTIONS, True, variables)
    except Broken as error:
        return [Finding(title, FAILED, str(error))]
    try:
        drill = _taken_over if part == STANDBY else _once
        findings = [
            finding(f"{title}: {each.replace('_', ' ')}", drill, server, faults, each) for each in _FAULTS
        ]
        return [*findings, finding(f"{title}: a request that always fails", _always, server, faults)]
    finally:
        server.stop()


def _taken_over(server, faults, fault):
    server.wait_for_the_standby()
    standby, said = server.processes("EngineStandby"), re.findall(r"standby is given [^,]*", server.log())
    passed, evidence = _once(server, faults, fault)
    has_taken_over = server.processes("EngineCore") == standby
    memory = f"; the {said[0]}" if said else ""
    return passed and has_taken_over, evidence + memory + "; the standby did not take over" * (
        not has_taken_over
    )


def _once(server, faults, fault):
    faults.once(fault, after_steps=_TOKENS // 2)
    return _drill(server, expected_restarts=1)


def _always(server, faults):
    faults.whenever("device_error", _CULPRIT)
    with ThreadPoolExecutor(1) as pool:
        culprit = pool.submit(server.complete, [500, 501], max_tokens=_TOKENS, seed=_CULPRIT)
        passed, evidence = _drill(server, expected_restarts=3, wait_for=culprit.exception)
    is_found = "whenever it runs" in str(culprit.exception())
    return passed and is_found, f"{evidence}; the culprit {'got its error' if is_found else 'was not found'}"


def _drill(server, expected_restarts, wait_for=lambda: None):
    before, began = server.metric("overlay_restarts_total"), time.monotonic()
    prompts = [list(range(100 * number, 100 * number + 20)) for number in range(1, _STREAMS + 1)]
    with ThreadPoolExecutor(_STREAMS) as pool:
        replies = list(pool.map(partial(server.complete, max_tokens=_TOKENS, logprobs=0), prompts))
    seconds = time.monotonic() - began
    wait_for()
    scorer = Scorer(Client(server.url))
    answers = [Answer.of(each.prompt_token_ids, each.model_dump()) for each in replies]
    difference = max(max(scorer.differences_at(each, each.logprobs).values()) for each in answers)
    restarts = server.metric("overlay_restarts_total") - before
    is_whole = all(len(each.token_ids) == _TOKENS for each in replies)
    evidence = (
        f"{restarts:.0f} restarts; the replies took {seconds:.1f} s, and are within {difference:.3f} nats"
    )
    return is_whole and restarts == expected_restarts and difference < _TOLERANCE, evidence
