"""Memory, threads and descriptors of a stock and a patched server, with hang-ups and preemptions."""

import argparse
import contextlib
import itertools
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil

from tests.fuzz.online import QUICK_RUNNER
from tests.live import models
from tests.live.server import MODEL_NAME, running

CLIENTS, READINGS = 24, 10
OPTIONS = {"dtype": "float32", "max_model_len": 256, "max_num_seqs": CLIENTS, "num_gpu_blocks_override": 12}


def ask(server, seed):
    dice = random.Random(seed)
    prompt = [dice.randrange(5, 2000) for _ in range(dice.randint(110, 127))]  # soon in need of another block
    body = {"model": MODEL_NAME, "prompt": prompt, "max_tokens": 12, "stream": dice.random() < 0.5}
    if dice.random() < 0.5:
        fields = {f"field {seed} {at}": {"type": "string"} for at in range(30)}
        body["structured_outputs"] = {"json": {"type": "object", "properties": fields}}
    try:
        return server.http.post(
            "/v1/completions", json=body, timeout=dice.choice((0.2, 120, 120))
        ).status_code
    except httpx.TimeoutException:
        return "hung up"


def reading(server):
    front_end = psutil.Process(server.process.pid)
    others = front_end.children(recursive=True)
    engine = next(each for each in others if "EngineCore" in "".join(each.cmdline()))
    helpers = sum(each.memory_full_info().pss for each in others if "isolation" in "".join(each.cmdline()))
    parts = [
        f"{name} {each.memory_info().rss >> 20} MiB, {each.num_threads()} threads, {each.num_fds()} files"
        for name, each in (("front end", front_end), ("engine", engine))
    ]
    return "; ".join([*parts, f"helpers {helpers >> 20} MiB"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rest", type=float, default=0, help="seconds between rounds")
    parser.add_argument("--grammar-cache", default="512", help="VLLM_XGRAMMAR_CACHE_MB")
    options = parser.parse_args()
    variables = QUICK_RUNNER | {"VLLM_XGRAMMAR_CACHE_MB": options.grammar_cache}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models.in_subprocess(models.write_miniature, scratch / "model")
        start = partial(running, scratch / "model", OPTIONS, scratch=scratch, variables=variables)
        servers = {name: stack.enter_context(start(name == "patched")) for name in ("stock", "patched")}
        clients, seeds = stack.enter_context(ThreadPoolExecutor(CLIENTS)), itertools.count()
        outcomes, began = {name: Counter() for name in servers}, time.monotonic()
        for minutes in (options.minutes * (1 + each) / READINGS for each in range(READINGS)):
            while time.monotonic() - began < 60 * minutes:
                batch = list(itertools.islice(seeds, CLIENTS))
                for name, server in servers.items():
                    outcomes[name].update(clients.map(partial(ask, server), batch))
                time.sleep(options.rest)
            for name, server in servers.items():
                done = f"{dict(outcomes[name])}, {server.metric('num_preemptions_total'):.0f} preemptions"
                print(f"{minutes:g} min, {name}: {done}; {reading(server)}", flush=True)


if __name__ == "__main__":
    main()
