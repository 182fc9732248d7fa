"""The compiled ops of vLLM's CPU gated delta rule, in torch. A state is [head, key, value]."""

import importlib
from itertools import pairwise

import torch
from torch.nn import functional

CPU_OPS = "vllm.model_executor.layers.mamba.ops.cpu"


def install():
    if not (ops := getattr(importlib.import_module(f"{CPU_OPS}.gdn_attention"), "ops", None)):
        return  # the first release with this layer has it in torch already
    ops.fused_gdn_gating_cpu = gates
    ops.chunk_gated_delta_rule_cpu = prefill
    ops.fused_sigmoid_gating_delta_rule_update_cpu = decode
    ops.fused_sigmoid_gating_delta_rule_update_spec_cpu = verify_drafts
    convolution = importlib.import_module(f"{CPU_OPS}.causal_conv1d")

    def convolve_one_token(tokens, windows, weight, bias, activation, slots, *_):
        chosen = windows.index_select(0, slots)
        result = convolution.causal_conv1d_update_torch(
            tokens.unsqueeze(-1), chosen, weight, bias, activation
        )
        windows.index_copy_(0, slots.long(), chosen)
        return result.squeeze(-1)

    convolution.causal_conv1d_update_cpu_vec = convolve_one_token


def gates(A_log, a, b, dt_bias):
    log_decay = functional.softplus(a.float() + dt_bias.float()) * -torch.exp(A_log.float())
    return log_decay.unsqueeze(0), torch.sigmoid(b.float()).unsqueeze(0)


def prefill(*, query, key, value, g, beta, initial_state, cu_seqlens, initial_state_indices=None, **_):
    slots = torch.arange(len(cu_seqlens) - 1) if initial_state_indices is None else initial_state_indices
    result = _recur(query, key, value, g, beta, initial_state, cu_seqlens, slots, slots.unsqueeze(1))
    return result.unsqueeze(0), initial_state


def decode(*, q, k, v, a, b, A_log, dt_bias, initial_state_source, initial_state_indices, cu_seqlens, **_):
    slots = initial_state_indices
    step_gates = gates(A_log, a, b, dt_bias)
    return _recur(
        q, k, v, *step_gates, initial_state_source, cu_seqlens, slots, slots.unsqueeze(1)
    ).unsqueeze(1)


def verify_drafts(*, q, k, v, a, b, A_log, dt_bias, initial_state_source, cu_seqlens, **drafts):
    slots, accepted = drafts["spec_state_indices"], drafts["num_accepted_tokens"]
    resume_from = [row[count - 1] for row, count in zip(slots.tolist(), accepted.tolist(), strict=False)]
    return _recur(q, k, v, *gates(A_log, a, b, dt_bias), initial_state_source, cu_seqlens, resume_from, slots)


def _recur(queries, keys, values, log_decay, strength, states, boundaries, read_slots, write_slots):
    """Token i of a sequence leaves its state in the sequence's i-th write slot, or in its last."""
    values = values.reshape(-1, *values.shape[-2:])
    queries, keys = (_unit_heads(each, values.shape[1]) for each in (queries, keys))
    queries = queries / keys.shape[-1] ** 0.5
    decay, strength = log_decay[0].exp(), strength[0]
    result = torch.zeros_like(values)
    for span, source, targets in zip(
        pairwise(boundaries.tolist()), read_slots, write_slots.tolist(), strict=False
    ):
        state = states[int(source)].to(torch.float32, copy=True)
        for step, token in enumerate(range(*span)):
            state *= decay[token].view(-1, 1, 1)
            surprise = values[token] - torch.einsum("hk,hkv->hv", keys[token], state)
            state += torch.einsum("h,hk,hv->hkv", strength[token], keys[token], surprise)
            result[token] = torch.einsum("hk,hkv->hv", queries[token], state)
            states[targets[min(step, len(targets) - 1)]] = state
    return result


def _unit_heads(vectors, head_count):
    vectors = vectors.reshape(-1, *vectors.shape[-2:]).float()
    vectors = vectors / torch.sqrt(vectors.pow(2).sum(dim=-1, keepdim=True) + 1e-6)
    return vectors.repeat_interleave(head_count // vectors.shape[1], dim=1)
