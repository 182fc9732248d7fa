"""Serves requests of every kind through a real model runner, with and without faults, and compares them."""

import contextlib
import itertools
import random

import pytest
from PIL import Image
from vllm import PoolingParams, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.sampling_params import StructuredOutputsParams

from tests.live.recovery.in_process import core_of
from tests.recovery.lines import Injected, Tracer
from vllm_overlay_patches.engine.recovery import budget, ranks, replay
from vllm_overlay_patches.engine.recovery.journal import copy_of
from vllm_overlay_patches.fakes.engine import admit

TOKENS = 7
PREAMBLE = "A preamble that is long enough to fill a block of the cache. "
MOST_STEPS = 3000
_NOT_UNDER_TEST = "vllm_overlay_patches.engine.recovery"


def greedy(**options):
    defaults = {"temperature": 0, "max_tokens": TOKENS, "ignore_eos": True, "logprobs": 2}
    return SamplingParams(**defaults | options)


def text_requests(length=1, prompt_logprobs=1):
    grammar = StructuredOutputsParams(regex="[a-f]{2}-[0-9]{3}")
    return {
        "long": (PREAMBLE * length + "One", greedy(prompt_logprobs=prompt_logprobs), {}),
        "cached": (PREAMBLE * length + "Two", greedy(), {}),
        "penalised": ("Again", greedy(frequency_penalty=-2.0, logprobs=20), {}),
        "grammar": ("Code:", greedy(structured_outputs=grammar, ignore_eos=False, max_tokens=12), {}),
    }


def sampling_requests(adapter):
    eager_to_stop = {"logit_bias": {70: 40.0}, "stop_token_ids": [70], "min_tokens": 4}
    letters = StructuredOutputsParams(regex="abcdefg")
    return {
        "seeded": ("Dice", greedy(temperature=1.0, seed=5, n=2), {}),
        "at least four": ("Go", greedy(**eager_to_stop), {"priority": -1}),
        "stop string": ("Spell", greedy(structured_outputs=letters, stop="de", ignore_eos=False), {}),
        "adapted": (PREAMBLE + "Two", greedy(), {"lora_request": LoRARequest("adapter", 1, str(adapter))}),
    }


def image_requests():
    def seeing(*colours):
        images = [Image.new("RGB", (112, 112), colour) for colour in colours]
        prompt = "See <|vision_start|><|image_pad|><|vision_end|> " * len(images)
        return {"prompt": prompt, "multi_modal_data": {"image": images}}, greedy(), {}

    return {"red": seeing("red"), "blue": seeing("blue"), "both": seeing("green", "red")}


def pooling_requests():
    return {
        str(size): (PREAMBLE * size + str(size), PoolingParams(task="embed"), {}) for size in (3, 1, 4, 0)
    }


class Trial:
    def __init__(self, llm, requests, tolerance=1e-3, turns=False):
        budget.FAULTS_IN_A_PERIOD = float("inf")
        self._llm, self._engine, self._core = llm, llm.llm_engine, core_of(llm)
        self._requests, self._tolerance = requests, tolerance
        self._has_turns = turns and replay._keeps_all_but_the_last_token(self._core)
        self._supervisor, self._step = self._core.scheduler._overlay_supervisor, self._core.step_fn
        scheduler = self._core.scheduler
        self.calm = self.serve()
        assert self._core.scheduler is scheduler, "the undisturbed run had a fault"

    def with_faults_in_steps(self, *steps):
        """After the model has run, so that its tokens are lost."""
        remaining = list(steps)

        def sabotage(step):
            if remaining and step >= remaining[0]:
                self._core._process_aborts_queue = fail

        def fail():
            del self._core._process_aborts_queue
            # A new kind each time, since a fault that recurs would start a search.
            raise type("Injected", (Injected,), {})(remaining.pop(0))

        self.check(self.serve(sabotage))
        assert not remaining

    def with_faults_at_lines(self, count, seed=0):
        """Half of them in the worker. Returns how many were reached."""
        survey = Tracer(_is_under_test)
        with survey.on():
            self.check(self.serve())
        groups = [[], []]
        for point in survey.points():
            groups["/v1/core/" in point.code.co_filename].append(point)
        reached = 0
        for point in itertools.chain(*(random.Random(seed).sample(each, count // 2) for each in groups)):
            print("raising at", point, flush=True)
            tracer = Tracer(_is_under_test, point)
            with tracer.on():
                self.check(self.serve())
            reached += tracer.has_raised
        return reached

    def serve(self, before_step=lambda _: None):
        assert self._llm.reset_prefix_cache()
        self._core.reset_encoder_cache()
        for name, (prompt, params, options) in self._requests.items():
            self._engine.add_request(name, prompt, params.clone(), **options)
        if not self._core.is_pooling_model:
            self._engine.add_request("aborted", "Never mind", greedy(max_tokens=400))
        answers = {"turns": self._add_turns()}
        for step in range(MOST_STEPS):
            if step == 3:
                self._engine.abort_request(["aborted"])
            if not (self._core.scheduler.has_requests() or self._core.batch_queue):
                assert not self._engine.has_unfinished_requests()
                assert not list(self._supervisor.replay_queue.journal) and not self._core.scheduler.requests
                assert self._core.scheduler.kv_cache_manager.usage == 0
                self._core.step_fn = self._step
                return answers
            self._wait_for_grammars()
            before_step(step)
            answers |= {each.request_id: each for each in self._engine.step() if each.finished}
        raise AssertionError("requests never end")

    def check(self, answers):
        assert answers.keys() == self.calm.keys() == {"turns", *self._requests}
        assert answers["turns"] == self.calm["turns"]
        for name in self._requests:
            answer, calm = answers[name], self.calm[name]
            if self._core.is_pooling_model:
                assert answer.outputs.data.tolist() == self._near(calm.outputs.data.tolist()), name
                continue
            assert _scores(answer.prompt_logprobs) == self._near(_scores(calm.prompt_logprobs)), name
            for sample, expected in zip(answer.outputs, calm.outputs, strict=True):
                self._check_sample(name, sample, expected)

    def _check_sample(self, name, sample, calm):
        for place, (token, expected) in enumerate(zip(sample.token_ids, calm.token_ids, strict=False)):
            scores = {token: each.logprob for token, each in calm.logprobs[place].items()}
            assert token in scores, (name, sample.token_ids, calm.token_ids)
            assert sample.logprobs[place][token].logprob == self._near(scores[token]), (name, place)
            if token != expected:  # only a tie may fall the other way
                assert scores[token] == self._near(scores[expected]), (name, place)
                return
        parts = ("token_ids", "text", "finish_reason", "stop_reason")
        assert [getattr(sample, part) for part in parts] == [getattr(calm, part) for part in parts], name
        assert len(sample.logprobs) == len(calm.logprobs)

    def _near(self, value):
        return pytest.approx(value, abs=self._tolerance)

    def _add_turns(self):
        """`LLM` has no streaming input, so turns go straight to the engine core, and are read there."""
        outputs = []

        def step():
            by_client, ran = self._step()
            for each in (each for batch in (by_client or {}).values() for each in batch.outputs):
                if each.request_id == "turns":
                    outputs.extend([*each.new_token_ids, *[each.finish_reason] * each.finished])
            return by_client, ran

        self._core.step_fn = step
        for index, prompt in enumerate(([40, 41, 42], [50, 51], [60], [0]) * self._has_turns):
            turn = admit(self._engine.input_processor, greedy(max_tokens=2, logprobs=None), prompt)
            turn.request_id, turn.resumable = "turns", index < 3
            self._engine.engine_core.add_request(copy_of(turn))
        return outputs

    def _wait_for_grammars(self):
        for request in self._core.scheduler.requests.values():
            with contextlib.suppress(AttributeError):
                request.structured_output_request._grammar.exception(60)


def _scores(rows):
    return [max(each.logprob for each in row.values()) for row in rows or () if row]


def _is_under_test(frame):
    """vLLM's code within a step, but for the places where the engine must stop."""
    module = frame.f_globals.get("__name__", "")
    if not module.startswith("vllm.") or frame.f_code.co_name in ("<module>", "__del__"):
        return False
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name in ranks._BOOKKEEPING or module.startswith((*ranks._HALF_DONE, "triton")):
            return False
        if module == f"{_NOT_UNDER_TEST}.supervisor":
            return True
        frame = frame.f_back
    return False
