"""Probes of the model runners, and of the layers and models that they run."""

import ast
import inspect
from types import SimpleNamespace

import numpy as np

from vllm_overlay import Target
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat import xpu_kernels
from vllm_overlay_patches.compat.code import mentions, names_used_by, source_matches, source_of, takes
from vllm_overlay_patches.compat.probes import Finding, finding, probe

_PREPARE_INPUTS = "GPUModelRunner._prepare_inputs"
_GDN_LAYERS = ("Qwen3NextGatedDeltaNet", "GatedDeltaNetAttention", "QwenGatedDeltaNetAttention")
GDN_UPDATE = "fused_sigmoid_gating_delta_rule_update"


@probe()
def gathers_counts_by_previous_row(target: Target) -> Finding:
    prepare = target.find(_PREPARE_INPUTS)
    return finding(
        faulty=mentions(prepare, "prev_positions") and mentions(prepare, "num_accepted_tokens_cpu")
    )


@probe()
def reads_host_counts_in_every_cache_mode(target: Target) -> Finding:
    return finding(fixed=mentions(target.find(_PREPARE_INPUTS), "mamba_cache_mode"))


@probe()
def withholds_counts_without_drafts(target: Target) -> Finding:
    return finding(faulty=mentions(target.find(_PREPARE_INPUTS), "num_accepted_tokens"))


@probe("the runner gives the model no negative token id")
def embeds_draft_placeholders(target: Target) -> Finding:
    return finding(fixed="clamp_" in names_used_by(target.find("GPUModelRunner._preprocess")))


@probe("the scheduler encodes every input that the drafter looks into")
def drafter_reads_unencoded_inputs(target: Target) -> Finding:
    if target.has("EncoderRunner"):
        faulty = takes(target.find("EncoderRunner.gather_mm_embeddings"), "draft_lookahead")
    else:
        faulty = target.has("GPUModelRunner._gather_mm_embeddings")
    return finding(faulty=faulty, fixed="encoder_window_end" in source_of("vllm.v1.core.sched.scheduler"))


@probe("a row of the block table is cleared when its request moves")
def leaves_a_moved_row_behind(target: Target) -> Finding:
    target.find("BlockTable.clear_row")
    rows, lengths = np.ones((2, 1), dtype=np.int32), np.ones(2, dtype=np.int32)
    table = SimpleNamespace(block_table=SimpleNamespace(np=rows), num_blocks_per_row=lengths)
    inspect.unwrap(target.get("BlockTable.move_row"))(table, 1, 0)
    return finding(fixed=not rows[1].any())


@probe("the V2 runner's dummy block tables name only the null block")
def reuses_block_tables_in_dummy_runs(target: Target) -> Finding:
    fixed = "zero_" in names_used_by(target.get("BlockTables.get_dummy_block_tables"))
    return finding(faulty=locate("vllm.v1.worker.gpu.model_states.mamba_hybrid"), fixed=fixed)


@probe("a dummy run gives its attention layers no slots to write to")
def reuses_slots_in_dummy_runs(target: Target) -> Finding:
    return finding(fixed=".fill_(-1)" in inspect.getsource(target.find("GPUModelRunner._dummy_run")))


@probe()
def marks_prefills_by_the_prompts_end(target: Target) -> Finding:
    return finding(faulty=mentions(target.get("GPUModelRunner._build_attention_metadata"), "is_prefilling"))


@probe("the runner marks the prefills that run as decodes")
def runs_a_last_token_as_a_prefill(target: Target) -> Finding:
    prepare = target.find("MambaHybridModelState.prepare_attn")
    return finding(fixed=mentions(prepare, "prefill_runs_as_decode_np"))


@probe("the pooler copies the hidden states that outlive their step")
def pools_views_of_graph_outputs(target: Target) -> Finding:
    return finding(fixed=mentions(target.find("AllPool.forward"), "clone_finished"))


@probe("the V2 runner tells the KV connector before it zeroes blocks")
def zeroes_blocks_before_they_are_saved(target: Target) -> Finding:
    return finding(
        faulty="new_block_ids_to_zero" in names_used_by(target.find("GPUModelRunner.update_requests")),
        fixed="handle_preemptions" in names_used_by(target.get("GPUModelRunner.execute_model")),
    )


@probe("TurboQuant reserves its scratch memory before the workspace is locked")
def grows_a_locked_workspace(target: Target) -> Finding:
    fixed = target.has("TurboQuantMetadataBuilder._reserve_workspace")
    return finding(faulty=target.has("current_workspace_manager"), fixed=fixed)


@probe("the layer reads its decodes from the front of the batch")
def reads_decodes_after_prefills(target: Target) -> Finding:
    decode = target.find("BailingMoELinearAttention._decode_infer")
    faulty = mentions(decode, "num_prefill_tokens")
    return finding(faulty=faulty, fixed=not faulty and mentions(decode, "num_decodes"))


@probe()
def treats_draftless_gdn_steps_as_plain(_: Target) -> Finding:
    """A metadata builder that adds up the drafts takes a batch with none for a non-speculative one."""
    sums_drafts = r"num_decode_draft_tokens_cpu\[[^\]]*\]\s*\.sum\(\)"
    return finding(faulty=source_matches("vllm.v1.attention.backends.gdn_attn", sums_drafts))


@probe()
def passes_gdn_gates_ungathered(target: Target) -> Finding:
    """Gathering twice would be as wrong as not gathering, so `a` and `b` may only have been cut to length."""
    if not (core := gdn_core_in(target)):
        return Finding.UNKNOWN
    nodes = list(ast.walk(ast.parse(f"class Layer:\n{inspect.getsource(target.get(core))}")))
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == GDN_UPDATE)
    arguments = ({each.arg: ast.unparse(each.value) for each in call.keywords} for call in calls)
    speculative = [(each.get("a"), each.get("b")) for each in arguments if "num_accepted_tokens" in each]
    is_gathered = any(
        {"a", "b"} & {name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
        and any(sign in ast.unparse(node.value) for sign in ("indx", "index_select"))
        for node in nodes
        if isinstance(node, ast.Assign)
    )
    return finding(faulty=speculative == [("a", "b")] and not is_gathered)


def gdn_core_in(target: Target) -> str:
    """Returns the path of the GDN layer's `_forward_core`, if this module defines the layer."""
    cores = filter(target.has, (f"{name}._forward_core" for name in _GDN_LAYERS))
    return next((path for path in cores if target.get(path).__module__ == target.module.__name__), "")


@probe()
def xpu_op_has_no_drafts(target: Target) -> Finding:
    return finding(fixed=mentions(target.find(xpu_kernels.OP_BODY), "num_accepted_tokens"))


@probe("the XPU kernel takes every batch of draft tokens")
def xpu_kernel_refuses_ragged_drafts(target: Target) -> Finding:
    fixed = not xpu_kernels.refuses_ragged_drafts()
    return finding(faulty=not xpu_op_has_no_drafts.is_faulty(target), fixed=fixed)


@probe()
def is_llm_scaler_without_drafts(target: Target) -> Finding:
    return finding(faulty=xpu_kernels.llm_scaler_layers_in(target))


@probe()
def takes_a_zero_sum_for_no_image(target: Target) -> Finding:
    parsers = _own_methods(target, "_parse_and_validate_image_input")
    return finding(faulty=any("sum" in names_used_by(target.get(path)) for path in parsers))


@probe()
def searches_the_prompt_for_placeholders(target: Target) -> Finding:
    used = {name for path in mrope_methods_in(target) for name in names_used_by(target.get(path))}
    return finding(faulty=used & {"image_token_id", "video_token_id", "im_patch_id"})


def mrope_methods_in(target: Target) -> list[str]:
    return _own_methods(target, "get_mrope_input_positions")


def _own_methods(target: Target, method: str) -> list[str]:
    return [
        f"{name}.{method}"
        for name, kind in vars(target.module).items()
        if isinstance(kind, type) and kind.__module__ == target.module.__name__ and method in vars(kind)
    ]
