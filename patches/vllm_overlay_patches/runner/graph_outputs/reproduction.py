"""Reads a model's hidden states after another CUDA graph has been replayed."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import FAKE_GPU
from vllm_overlay_patches.fakes.fake_gpu.engine import Engine, text


def _prompt_logprobs_with_a_drafter() -> None:
    engine = Engine("gdn", "V1", "mtp")
    engine.require_right(engine.add(text(8), tokens=1, prompt_logprobs=0))


def _token_embeddings_in_chunks(length: int = 16) -> None:
    engine = Engine("embedding", "V1", long_prefill_token_threshold=8)
    first_chunk, whole = (engine.embed_tokens(text(length)[:end]) for end in (4, length))
    if not (error := float((first_chunk - whole[:4]).abs().max())) < 0.01:
        raise Fault(f"the embeddings of its first tokens are off by {error:.2f}")


CASES = Cases(FAKE_GPU, control=partial(_token_embeddings_in_chunks, 8))
CASES.add("prompt logprobs with an MTP drafter", _prompt_logprobs_with_a_drafter)
CASES.add("token embeddings of a prompt in two chunks", _token_embeddings_in_chunks, fails_on="-0.27")
