"""vLLM's real admission, scheduler and grammar manager, with a script in place of the model."""

import contextlib
import copy
import functools
import inspect
import io
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from vllm import config as configs
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import single_type_kv_cache_manager as kv_managers
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from vllm_overlay import attached
from vllm_overlay_patches.fakes.model import CONTEXT_LENGTH, VOCABULARY_SIZE, encode, model_folder

PROMPT = encode("Answer:")
BLOCK_SIZE = 16
_FILLER = encode(".")[0]
_signature = functools.lru_cache(16)(inspect.signature)


def call_with_known(function: Callable[..., Any], /, *leading: Any, **arguments: Any) -> Any:
    """Passes only the arguments that this release's function takes."""
    known = _signature(function).parameters
    return function(*leading, **{name: value for name, value in arguments.items() if name in known})


@functools.cache
def _model_config() -> Any:
    return configs.ModelConfig(model=model_folder(), dtype="float32", enforce_eager=True)


def engine_config(drafts: int = 0, batch_size: int = 4, backend: str = "xgrammar", parser: str = "") -> Any:
    config = configs.VllmConfig(
        model_config=_model_config(),
        device_config=configs.DeviceConfig("cpu"),
        cache_config=configs.CacheConfig(block_size=BLOCK_SIZE, enable_prefix_caching=False),
        scheduler_config=configs.SchedulerConfig(
            max_model_len=CONTEXT_LENGTH,
            is_encoder_decoder=False,
            max_num_seqs=batch_size,
            max_num_batched_tokens=CONTEXT_LENGTH * batch_size,
            async_scheduling=False,
        ),
        structured_outputs_config=configs.StructuredOutputsConfig(backend=backend, reasoning_parser=parser),
    )
    config.cache_config.num_gpu_blocks = 1 + batch_size * CONTEXT_LENGTH // BLOCK_SIZE
    if drafts:  # set afterwards, since the checks on drafting ask about the device
        config.speculative_config = configs.SpeculativeConfig(
            model="ngram", num_speculative_tokens=drafts, prompt_lookup_min=1, prompt_lookup_max=2
        )
    return config


def input_processor(config: Any) -> Any:
    return call_with_known(
        InputProcessor, config, tokenizer=cached_tokenizer_from_config(config.model_config)
    )


def admit(processor: Any, params: Any, tokens: Sequence[int] = PROMPT) -> Any:
    """Returns the request that EngineCore would get. Raises if a server would refuse it."""
    prompt = {"type": "token", "prompt_token_ids": list(tokens)}
    name = f"request-{next(attached(processor, itertools.count))}"
    return call_with_known(processor.process_inputs, name, prompt, params, supported_tasks=("generate",))


def warm_up() -> None:
    """Does the slow, lazy parts once, before a process forks. Starts no thread."""
    input_processor(engine_config())
    __import__("xgrammar")
    for backend in ("outlines", "lm_format_enforcer"):  # admission imports them, whatever the request
        with contextlib.suppress(ImportError):
            __import__(f"vllm.v1.structured_output.backend_{backend}")


class ScriptedEngine:
    """The model writes its script wherever the grammar lets it, and drafts the script's next tokens."""

    def __init__(
        self,
        drafts: int = 0,
        batch_size: int = 4,
        async_scheduling: bool = False,
        connector: Any = None,
        **grammars: str,
    ) -> None:
        """With `async_scheduling`, a step is scheduled before the last one's output is read."""
        self._drafts, self._overlapped = drafts, async_scheduling
        config = engine_config(drafts, batch_size, **grammars)
        config.scheduler_config.async_scheduling = async_scheduling
        config.kv_transfer_config = connector
        self.processor = input_processor(config)
        self._grammars = StructuredOutputManager(config)
        self.scheduler = (AsyncScheduler if async_scheduling else Scheduler)(
            config, kv_cache_config(config), self._grammars, block_size=BLOCK_SIZE
        )
        self.outputs: list[Any] = []
        """What the API server would have been sent."""
        self.alter_draft: Callable[[list[int]], list[int]] = list
        self._scripts: dict[str, Sequence[int]] = {}
        self._in_flight: tuple[Any, Any] | None = None
        self._log = io.StringIO()
        logging.getLogger(Scheduler.__module__).addHandler(logging.StreamHandler(self._log))

    def log(self) -> str:
        """What the scheduler has logged."""
        return self._log.getvalue()

    def compile_grammar(self, params: Any, resumable: bool = False) -> Any:
        return self._new_request(params, resumable).structured_output_request.grammar

    def add(self, params: Any, script: Sequence[int], session: str | None = None) -> Any:
        """Requests with the same `session` are chunks of one request's streaming input."""
        request = self._new_request(params, resumable=session is not None)
        request.request_id = session or request.request_id
        self._scripts[request.request_id] = script
        self.scheduler.add_request(request)
        return request

    def generate(self, params: Any, script: Sequence[int]) -> Any:
        request = self.add(params, script)
        self.run()
        return request

    def run(self) -> None:
        """Steps until every request has finished, or waits for its next input chunk."""
        for _ in range(CONTEXT_LENGTH):
            if not self.scheduler.has_unfinished_requests():
                return
            self.step()
        raise RuntimeError("a request never finished")

    def step(self) -> None:
        scheduler_output = self.scheduler.schedule()
        if not self._overlapped:
            self._read(
                scheduler_output,
                self.sample(scheduler_output, self.scheduler.get_grammar_bitmask(scheduler_output)),
            )
            if self._drafts:
                self.scheduler.update_draft_token_ids(self.draft())
            return
        if self._in_flight:
            self._read(*self._in_flight)
        own = self.draft()  # the runner verifies these, whatever the scheduler makes of its copy
        self.scheduler.update_draft_token_ids_in_output(copy.deepcopy(own), scheduler_output)
        masks = self.scheduler.get_grammar_bitmask(scheduler_output)
        self._in_flight = (
            scheduler_output,
            self.sample(scheduler_output, masks, dict(zip(own.req_ids, own.draft_token_ids, strict=True))),
        )

    def sample(
        self, scheduler_output: Any, masks: Any, own_drafts: dict[str, list[int]] | None = None
    ) -> Any:
        """Returns the runner's output for a step. Draft tokens are accepted up to the first wrong one."""
        drafted = scheduler_output.scheduled_spec_decode_tokens
        rows_of = rows_by_request(masks, drafted, self._drafts) if masks else {}
        if own_drafts:
            drafted = {name: own_drafts.get(name, [])[: len(tokens)] for name, tokens in drafted.items()}
        names = [name for name in scheduler_output.num_scheduled_tokens if name in self.scheduler.requests]
        sampled = []
        for name in names:
            tokens: list[int] = []
            for index, draft in enumerate([*drafted.get(name, ()), None]):
                wanted = self._scripted(name, index)
                tokens.append(_best_allowed(wanted, rows_of[name][index]) if name in rows_of else wanted)
                if tokens[-1] != draft:
                    break
            sampled.append(tokens)
        return runner_output(names, sampled)

    def draft(self) -> Any:
        names = [request.request_id for request in self.scheduler.running]
        drafts = ([self._scripted(name, ahead) for ahead in range(self._drafts)] for name in names)
        return DraftTokenIds(names, list(map(self.alter_draft, drafts)))

    def _read(self, scheduler_output: Any, sampled: Any) -> None:
        for for_client in self.scheduler.update_from_output(scheduler_output, sampled).values():
            self.outputs += for_client.outputs

    def _scripted(self, name: str, ahead: int) -> int:
        script, position = self._scripts[name], self.scheduler.requests[name].num_output_tokens + ahead
        return script[position] if position < len(script) else _FILLER

    def _new_request(self, params: Any, resumable: bool = False) -> Any:
        request = Request.from_engine_core_request(admit(self.processor, params), None)
        request.resumable = resumable
        self._grammars.grammar_init(request)
        if request.structured_output_request and hasattr(
            request.structured_output_request._grammar, "result"
        ):
            request.structured_output_request._grammar.exception()
        return request


def runner_output(names: list[str], sampled: list[list[int]]) -> Any:
    return call_with_known(
        ModelRunnerOutput,
        req_ids=names,
        req_id_to_index={name: index for index, name in enumerate(names)},
        sampled_token_ids=sampled,
        logprobs=None,
        prompt_logprobs_dict={},
        pooler_output=[],
    )


def rows_by_request(masks: Any, drafted: dict[str, list[int]], drafts: int) -> dict[str, list[Any]]:
    """Later releases give each request rows for a full draft; earlier ones only for the one it has."""
    names, rows = masks.structured_output_request_ids, iter(masks.grammar_bitmask)
    full = len(masks.grammar_bitmask) == len(names) * (1 + drafts)
    return {
        name: list(itertools.islice(rows, 1 + (drafts if full else len(drafted.get(name, ())))))
        for name in names
    }


def allows(mask: Any, token: int) -> bool:
    return bool(int(mask[token // 32]) >> token % 32 & 1)


def _best_allowed(wanted: int, mask: Any) -> int:
    return next(token for token in itertools.chain([wanted], range(VOCABULARY_SIZE)) if allows(mask, token))


def kv_cache_config(config: Any) -> Any:
    if hasattr(kv_managers, "register_all_kvcache_specs"):
        kv_managers.register_all_kvcache_specs(config)
    shape = {"block_size": BLOCK_SIZE, "num_kv_heads": 1, "head_size": 64, "dtype": torch.float32}
    if hasattr(kv, "KVCacheGroupSpec"):
        group = kv.KVCacheGroupSpec(["attention"], kv.FullAttentionSpec(**shape))
    else:
        layer = kv_managers.FullAttentionManager.layer_config(kv.AttentionSpec(**shape))
        group = kv.KVCacheGroup.from_layers({"attention": layer})
    return kv.KVCacheConfig(
        num_blocks=config.cache_config.num_gpu_blocks, kv_cache_tensors=[], kv_cache_groups=[group]
    )
