"""Serves generated models on stock and with the overlay, and compares the answers."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.device.report import finding
from tests.live.samples import AS_CITY
from tests.support import RELEASE
from vllm_overlay import NotTried
from vllm_overlay.versions import among

TOLERANCE = 0.08
"""In nats. bf16 rounds differently in another batch; a wrong state or block costs several times this."""
PARTS = ("llama", "mtp", "ngram", "plans")
_HYBRID = {"language_model_only": True}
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


def _together(server):
    """Text of four tokens repeats at times, so a drafter is right, wrong and silent, beside prefills."""
    sampling = {"temperature": 1, "allowed_token_ids": [1000, 1001, 1002, 1003], "logprobs": 0}

    def ask(row):
        return server.complete(_DOCUMENT[row : 3 + 9 * row], max_tokens=32 + 3 * row, seed=row, **sampling)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(ask, range(6)))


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
        options = _HYBRID | {"enable_prefix_caching": True, "speculative_config": drafts}
        variables = {"VLLM_OVERLAY_ENABLE": enabled}
        return pool.submit(
            _run, shop, enabled or drafter, "hybrid", options, [_sharing_prefixes], True, variables
        )

    checks, on_hybrids = [], parts & {"mtp", "ngram", "plans"}
    if not (shop.models / "hybrid").exists():
        checks, parts = [(part, _without_a_hybrid) for part in sorted(on_hybrids)], parts - on_hybrids
    elif on_hybrids:
        options = _HYBRID | {"no_enable_prefix_caching": True}
        plain = pool.submit(shop.serve, "plain", "hybrid", options, False, {})
    if "plans" in parts:
        # On CUDA, newer releases need no help unless the drafter has a window, which the shim lacks.
        for drafter in ["drafter"] if shop.on_cpu else ["windowed", "wide"]:
            checks.append((f"KV plan: repaired, {drafter}", _plan_changes_nothing, plain, planned(drafter)))
        roomy = planned("drafter", "kv-capacity") if among(RELEASE, "0.35-") else None
        checks.append(("KV plan: kv-capacity", _plan_changes_nothing, plain, roomy))
    if "mtp" in parts:
        runs = pair("mtp", "hybrid", _HYBRID | {"speculative_config": _MTP}, _one_at_a_time, _together)
        checks.append(("MTP: same tokens", _same_tokens, shop, *runs))
        checks.append(("MTP: no added sync", _no_added_sync, shop, *runs))
        checks.append(("MTP: against no drafts", _drafts_change_nothing, plain, *runs))
    if "ngram" in parts:
        # vLLM's CPU path misplaces the convolution window after a draft that is shorter than the rest.
        drafts = _NGRAM | {"num_speculative_tokens": 1 if shop.on_cpu else 3}
        runs = pair("ngram", "hybrid", _HYBRID | {"speculative_config": drafts}, _together)
        checks.append(("n-grams: no added sync", _no_added_sync, shop, *runs))
        checks.append(("n-grams: against no drafts", _drafts_change_nothing, plain, *runs))
    if "llama" in parts:
        runs = pair("llama", "llama", {}, _one_at_a_time)
        checks.append(("Llama: same tokens", _same_tokens, shop, *runs))
        checks.append(("Llama: no added sync", _no_added_sync, shop, *runs))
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


def _largest_difference(plain, answers):
    """From the scores that stock gives the same text in one prefill, with no drafts and no cached prefix."""
    differences = []
    for answer in answers:
        text = [*answer.prompt_token_ids, *answer.token_ids]
        scores = plain.result().complete(text, max_tokens=1, prompt_logprobs=0).prompt_logprobs
        for token, score, given in zip(
            answer.token_ids,
            scores[len(answer.prompt_token_ids) :],
            answer.logprobs.token_logprobs,
            strict=True,
        ):
            differences.append(abs(score[str(token)]["logprob"] - given))
    return max(differences)


def _drafts_change_nothing(plain, *runs):
    stock, patched = (_largest_difference(plain, run.result().answers[_together]) for run in runs)
    accepted, drafted = (runs[1].result().counts[each] for each in ("accepted", "drafted"))
    evidence = (
        f"within {patched:.3f} nats (stock: {stock:.3f}); {accepted} of {drafted} draft tokens accepted"
    )
    if patched < TOLERANCE and not 0 < accepted < drafted:
        raise NotTried(f"the drafts were not both right and wrong: {evidence}")
    return patched < TOLERANCE, evidence


def _plan_changes_nothing(plain, future):
    if future is None:
        raise NotTried("kv-capacity needs vLLM 0.35")
    if not (run := future.result()).replanned:
        raise NotTried("this release plans the model by itself")
    difference = _largest_difference(plain, run.answers[_sharing_prefixes])
    evidence = (
        f"within {difference:.3f} nats of the plain plan; attention blocks of {run.inside['blocks']} tokens, "
        f"padded: {run.inside['padded'] or 'none'}; {run.counts['hits']} tokens from the prefix cache"
    )
    return difference < TOLERANCE and run.counts["hits"] > 0, evidence
