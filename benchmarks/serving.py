"""Times each way of calling vLLM on a stock server and a patched one, both bound by their CPU.

The model takes no time, which is the worst case for the overlay. A small input is a sentence, and a large
one is a conversation of 40 messages and about 4,000 tokens. Each round sends 128 requests at once.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.paired import summary
from tests.live import models
from tests.live.server import MODEL_NAME, running, shim_environment

STREAMS, OUTPUT_TOKENS = 128, 128
ROUTES = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "embeddings": "/v1/embeddings",
}
OFFLINE = "offline"
ENGINE = {
    "worker_cls": "benchmarks.instant_model.InstantWorker",
    "dtype": "float32",
    "max_model_len": 8192,
    "max_num_seqs": STREAMS,
    "max_num_batched_tokens": 8192 * STREAMS,  # no prefill is chunked, since the instant model always samples
    "kv_cache_memory_bytes": 1 << 29,
}
VARIABLES = {"VLLM_LOGGING_LEVEL": "WARNING"}
VOCABULARY = "the tide rises over grey stones and a small boat waits for morning light to return".split()  # noqa: SIM905


class Workload(NamedTuple):
    interface: str
    is_streamed: bool
    size: str

    def __str__(self):
        return f"{self.interface}, {'streamed' if self.is_streamed else 'whole'}, {self.size}"


def conversation(size, chance):
    turns, words = (1, 16) if size == "small" else (39, 96)
    roles = itertools.islice(itertools.cycle(("user", "assistant")), turns)
    return [{"role": role, "content": " ".join(chance.choices(VOCABULARY, k=words))} for role in roles]


def body_of(workload, messages):
    text = " ".join(each["content"] for each in messages)
    generation = {"stream": workload.is_streamed, "temperature": 0}
    return {
        "chat": {"messages": messages, "max_tokens": OUTPUT_TOKENS, **generation},
        "completions": {"prompt": text, "max_tokens": OUTPUT_TOKENS, **generation},
        "responses": {"input": messages, "max_output_tokens": OUTPUT_TOKENS, **generation},
        "messages": {"messages": messages, "max_tokens": OUTPUT_TOKENS, **generation},
        "embeddings": {"input": text},
        OFFLINE: {"prompt": text},
    }[workload.interface]


def cpu_seconds(process):
    """psutil counts in ticks of 10 ms, so this reads the process's own clock."""
    return time.clock_gettime(~process.pid << 3 | 2)


class Online:
    """One server, which `measure` sends a round of requests."""

    def __init__(self, server):
        self.server, self.api_server = server, psutil.Process(server.process.pid)

    def measure(self, workload, bodies):
        texts = [json.dumps({"model": MODEL_NAME, **each}) for each in bodies]
        others = self.api_server.children(recursive=True)

        def clocks():
            return time.perf_counter(), cpu_seconds(self.api_server), sum(map(cpu_seconds, others))

        before = clocks()
        asyncio.run(self._send_all(ROUTES[workload.interface], texts))
        spent = (after - earlier for after, earlier in zip(clocks(), before, strict=True))
        return dict(zip(("time", "API server CPU", "engine CPU"), spent, strict=True))

    async def _send_all(self, route, texts):
        async def send(text):
            async with session.post(route, data=text) as reply:
                content = await reply.read()
            if reply.status != 200 or b'"error":{' in content.replace(b" ", b""):
                raise RuntimeError(f"{route} answered {reply.status}: {content[-500:]}")

        connector, headers = aiohttp.TCPConnector(limit=0), {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(self.server.url, connector=connector, headers=headers) as session:
            await asyncio.gather(*map(send, texts))


class Offline:
    """One `LLM` in a process of its own."""

    llm = None

    def __init__(self, process):
        self.process = process

    def measure(self, _, bodies):
        return {"time": self.process.submit(self.generate, [each["prompt"] for each in bodies]).result()}

    @classmethod
    def start(cls, model, variables):
        os.environ.update(variables)
        sys.path[:0] = variables["PYTHONPATH"].split(os.pathsep)
        from vllm import LLM

        cls.llm = LLM(str(model), enforce_eager=True, **ENGINE)

    @classmethod
    def generate(cls, prompts):
        from vllm import SamplingParams

        began = time.perf_counter()
        cls.llm.generate(prompts, SamplingParams(temperature=0, max_tokens=OUTPUT_TOKENS), use_tqdm=False)
        return time.perf_counter() - began


@contextlib.contextmanager
def side(interface, overlay, scratch):
    if interface == OFFLINE:
        variables = shim_environment(scratch, overlay) | VARIABLES
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(Offline.start, scratch / "model", variables).result()
            yield Offline(process)
        return
    pooling = {"runner": "pooling", "convert": "embed"} if interface == "embeddings" else {}
    with running(scratch / "model", ENGINE | pooling, overlay, scratch, variables=VARIABLES) as server:
        yield Online(server)


def measure_pair(workloads, options, scratch, chance, figures):
    """Starts two servers, and adds what each round cost on each to `figures`."""
    with contextlib.ExitStack() as stack:
        starts = [side(workloads[0].interface, overlay, scratch) for overlay in (False, not options.control)]
        with ThreadPoolExecutor() as pool:
            sides = list(pool.map(stack.enter_context, starts))
        for workload, turn in itertools.product(workloads, range(-1, options.rounds)):
            bodies = [body_of(workload, conversation(workload.size, chance)) for _ in range(STREAMS)]
            for index in (0, 1) if turn % 2 else (1, 0):
                for measure, seconds in sides[index].measure(workload, bodies).items():
                    if turn >= 0:  # the first round fills the caches
                        figures[workload][measure][index].append(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    interfaces, sizes, modes = [*ROUTES, OFFLINE], ["small", "large"], ["streamed", "whole"]
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=interfaces)
    parser.add_argument("--sizes", nargs="+", choices=sizes, default=sizes)
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--rounds", type=int, default=6, help="for each pair of servers")
    parser.add_argument(
        "--servers", type=int, default=3, help="pairs, since no two processes are equally fast"
    )
    parser.add_argument("--runner-ms", default="0", help="the model runner's CPU time in each step")
    parser.add_argument("--control", action="store_true", help="both sides are stock")
    options, chance = parser.parse_args(), random.Random()
    os.environ.update(PYTHONPATH=str(Path(__file__).parents[1]), BENCHMARK_RUNNER_MS=options.runner_ms)
    by_kind_of_server = defaultdict(list)
    for interface, mode, size in itertools.product(options.interfaces, options.modes, options.sizes):
        kind = interface if interface in ("embeddings", OFFLINE) else "generation"
        if mode == "whole" or kind == "generation":
            by_kind_of_server[kind].append(Workload(interface, mode == "streamed", size))
    with tempfile.TemporaryDirectory() as folder:
        models.in_subprocess(models.write_with_real_words, Path(folder, "model"))
        for workloads in by_kind_of_server.values():
            figures = defaultdict(lambda: defaultdict(lambda: ([], [])))
            for _ in range(options.servers):
                measure_pair(workloads, options, Path(folder), chance, figures)
            for workload, measures in figures.items():
                print(
                    workload,
                    *(f"  {name}: {summary(*both)}" for name, both in measures.items()),
                    sep="\n",
                    flush=True,
                )


if __name__ == "__main__":
    main()
