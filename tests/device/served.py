"""Serves generated models on stock and with the overlay, and compares the answers."""

import random
from dataclasses import dataclass

from tests.device.report import finding
from tests.live.samples import AS_CITY
from tests.support import RELEASE
from vllm_overlay import NotTried
from vllm_overlay.check.client import Client
from vllm_overlay.check.examination import NOT_TESTED, Examination
from vllm_overlay.check.patterns import DEFAULT_REQUESTS
from vllm_overlay.check.scoring import Answer, Scorer
from vllm_overlay.versions import among

TOLERANCE = 0.08
"""In nats, for the generated hybrid. A wrong state or block costs several times this."""
PARTS = ("llama", "mtp", "ngram", "mamba2", "plans")
_HYBRID = {"language_model_only": True}
_CACHING, _NOT_CACHING = {"enable_prefix_caching": True}, {"no_enable_prefix_caching": True}
_CHUNK = 128
_CHUNKED = {"max_num_batched_tokens": _CHUNK, "max_num_seqs": 8}
_TITLES = {"ngram": "n-grams", "mamba2": "Mamba2 with n-grams"}
_NGRAM = {"method": "ngram", "prompt_lookup_min": 3, "prompt_lookup_max": 3}
_MTP = {"method": "mtp", "num_speculative_tokens": 2}
_DOCUMENT = random.Random(0).choices(range(100, 2900), k=1000)
_REPLANNED = "planned the KV cache anew"
_COUNTERS = {
    "accepted": "spec_decode_num_accepted_tokens_total",
    "drafted": "spec_decode_num_draft_tokens_total",
    "hits": "prefix_cache_hits_total",
}


@dataclass
class Run:
    answers: dict
    inside: dict
    counts: dict
    sees_syncs: bool
    replanned: bool


def _one_at_a_time(server):
    """Each is alone in its batch, where stock has none of the faults."""
    asked = [server.complete(_DOCUMENT[:length], max_tokens=12, logprobs=0) for length in (5, 40, 300)]
    return [*asked, server.complete("City:", max_tokens=20, logprobs=0, ignore_eos=False, **AS_CITY)]


def _checked(server):
    """What `vllm-overlay check` finds. It sends its boundary cases alone, so they do not depend on timing."""
    is_on_cpu = "--enforce-eager" in server.process.args
    examination = Examination(Client(server.url), _CHUNK, requests=24 if is_on_cpu else DEFAULT_REQUESTS)
    return examination.tolerance, [each for each in examination.findings() if each.result != NOT_TESTED]


def _sharing_prefixes(server):
    prompts = [_DOCUMENT[:700], _DOCUMENT[:900], _DOCUMENT[:500] + _DOCUMENT[800:], _DOCUMENT[:700]]
    return [server.complete(prompt, max_tokens=6, logprobs=0) for prompt in prompts]


def _run(shop, name, model, options, traffic, overlay=True, variables=None):
    server = shop.serve(name, model, options, overlay, variables or {})

    def ask_worker(method):
        return server.http.post("/collective_rpc", json={"method": method}).json()["results"][0]

    try:
        if (addresses := server.listening_addresses()) - {"127.0.0.1", "::1"}:
            raise RuntimeError(f"the server listens beyond loopback, on {addresses}")
        sees_syncs = ask_worker("watch_syncs")["watching"]
        answers = {each: each(server) for each in traffic}
        counts = {count: int(server.metric(metric)) for count, metric in _COUNTERS.items()}
        return Run(answers, ask_worker("describe_run"), counts, sees_syncs, _REPLANNED in server.log())
    finally:
        server.stop()


def check(shop, pool, parts):
    """Starts every server that the parts need, and then judges them."""

    def pair(name, model, options, *traffic):
        sides = {"stock": False, "overlay": True}
        return [
            pool.submit(_run, shop, f"{name}-{side}", model, options, traffic, sides[side]) for side in sides
        ]

    def planned(drafter, enabled=""):
        drafts = {"method": "draft_model", "model": str(shop.models / drafter), "num_speculative_tokens": 2}
        options = _HYBRID | _CACHING | {"speculative_config": drafts}
        variables = {"VLLM_OVERLAY_ENABLE": enabled}
        return pool.submit(
            _run, shop, enabled or drafter, "hybrid", options, [_sharing_prefixes], True, variables
        )

    checks, on_hybrids = [], parts & {"mtp", "ngram", "mamba2", "plans"}
    if not (shop.models / "hybrid").exists():
        checks, parts = [(part, _without_a_hybrid) for part in sorted(on_hybrids)], parts - on_hybrids
    if "plans" in parts:
        plain = pool.submit(shop.serve, "plain", "hybrid", _HYBRID | _NOT_CACHING, False, {})
        # On CUDA, newer releases need no help unless the drafter has a window, which the shim lacks.
        for drafter in ["drafter"] if shop.on_cpu else ["windowed", "wide"]:
            checks.append((f"KV plan: repaired, {drafter}", _plan_changes_nothing, plain, planned(drafter)))
        roomy = planned("drafter", "kv-capacity") if among(RELEASE, "0.35-") else None
        checks.append(("KV plan: kv-capacity", _plan_changes_nothing, plain, roomy))
    if "mtp" in parts:
        options = _HYBRID | _CHUNKED | {"speculative_config": _MTP}
        runs = pair("mtp", "hybrid", options | _NOT_CACHING, _one_at_a_time, _checked)
        checks.append(("MTP: same tokens", _same_tokens, shop, *runs))
        checks.append(("MTP: no added sync", _no_added_sync, shop, *runs))
        checks.append(("MTP: against a plain prefill", _check_agrees, *runs))
        runs = pair("mtp-caching", "hybrid", options | _CACHING, _checked)
        checks.append(("MTP and prefix caching: no added sync", _no_added_sync, shop, *runs))
        checks.append(("MTP and prefix caching: against a plain prefill", _check_agrees, *runs))
    # vLLM's CPU path misplaces the convolution window after a draft that is shorter than the rest.
    ngrams = (
        _CHUNKED
        | _NOT_CACHING
        | {"speculative_config": _NGRAM | {"num_speculative_tokens": 1 if shop.on_cpu else 3}}
    )
    for part, model, options in (("ngram", "hybrid", _HYBRID | ngrams), ("mamba2", "mamba2", ngrams)):
        if part in parts:
            runs, title = pair(part, model, options, _checked), _TITLES[part]
            checks.append((f"{title}: no added sync", _no_added_sync, shop, *runs))
            checks.append((f"{title}: against a plain prefill", _check_agrees, *runs))
    if "llama" in parts:
        runs = pair("llama", "llama", _CHUNKED, _one_at_a_time, _checked)
        checks.append(("Llama: same tokens", _same_tokens, shop, *runs))
        checks.append(("Llama: no added sync", _no_added_sync, shop, *runs))
        checks.append(("Llama: against a plain prefill", _check_agrees, *runs))
    return (finding(*each) for each in checks)


def _without_a_hybrid():
    raise NotTried("this transformers has no Qwen3.5 to generate a hybrid with")


def _same_tokens(shop, *runs):
    stock, patched = ([each.token_ids for each in run.result().answers[_one_at_a_time]] for run in runs)
    inside = runs[1].result().inside
    same = sum(one == other for one, other in zip(stock, patched, strict=True))
    evidence = (
        f"{same} of {len(stock)} answers are equal; {inside['runner']} runner, {inside['graphs']} graphs"
    )
    return same == len(stock) and (inside["graphs"] > 0 or shop.device != "cuda"), evidence


def _no_added_sync(shop, *runs):
    if not all(run.result().sees_syncs for run in runs):
        raise NotTried(f"torch cannot report the syncs of a device of type {shop.device}")
    stock, patched = (run.result().inside["syncs"] for run in runs)
    added = {place: count for place, count in patched.items() if place not in stock}
    evidence = f"stock waits at {len(stock)} places, and the overlay adds {added or 'none'}"
    return not added, evidence


def _check_agrees(*runs):
    def summary(run):
        tolerance, findings = run.result().answers[_checked]
        wrong, tested = sum(each.wrong for each in findings), sum(each.requests for each in findings)
        patterns = "".join(f"; {each.pattern}: {each.wrong}" for each in findings if each.wrong)
        largest = max(each.largest_difference or 0 for each in findings)
        return wrong, f"{wrong} of {tested} wrong, largest {largest:.3f} of {tolerance:.3f} nats{patterns}"

    (_, on_stock), (wrong, patched) = map(summary, runs)
    counts = runs[1].result().counts
    evidence = f"{patched} (stock: {on_stock})"
    if counts["drafted"]:
        evidence += f"; {counts['accepted']} of {counts['drafted']} draft tokens accepted"
        if not wrong and not 0 < counts["accepted"] < counts["drafted"]:
            raise NotTried(f"the drafts were not both right and wrong: {evidence}")
    return not wrong, evidence


def _plan_changes_nothing(plain, future):
    if future is None:
        raise NotTried("kv-capacity needs vLLM 0.35")
    if not (run := future.result()).replanned:
        raise NotTried("this release plans the model by itself")
    scorer = Scorer(Client(plain.result().url))
    answers = [Answer.of(each.prompt_token_ids, each.model_dump()) for each in run.answers[_sharing_prefixes]]
    difference = max(max(scorer.differences_at(each, each.logprobs).values()) for each in answers)
    evidence = (
        f"within {difference:.3f} nats of the plain plan; attention blocks of {run.inside['blocks']} tokens, "
        f"padded: {run.inside['padded'] or 'none'}; {run.counts['hits']} tokens from the prefix cache"
    )
    return difference < TOLERANCE and run.counts["hits"] > 0, evidence
