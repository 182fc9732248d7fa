"""The models that the live tests serve."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def smollm_folder():
    wanted = ["config.json", "generation_config.json", "model.safetensors", *TOKENIZER_FILES]
    return Path(snapshot_download(SMOLLM, allow_patterns=wanted))


def write_hybrid(folder, layers=4):
    """A random Qwen3.5 with an MTP head and SmolLM2's tokenizer."""
    # Imported here, so that only the process that writes the model pays for them.
    import torch
    from safetensors.torch import save_file
    from transformers import Qwen3_5Config, Qwen3_5ForCausalLM

    smollm, width = smollm_folder(), 128
    source = json.loads((smollm / "config.json").read_text())
    config = Qwen3_5Config(
        architectures=["Qwen3_5ForConditionalGeneration"],  # the layout that every release registers
        dtype="bfloat16",
        tie_word_embeddings=False,
        text_config={
            **{name: source[name] for name in ("vocab_size", "bos_token_id", "eos_token_id")},
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (layers // 4),
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 32,
            "mtp_num_hidden_layers": 1,
            "max_position_embeddings": 1024,
            "initializer_range": 0.05,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "partial_rotary_factor": 0.25,
                "mrope_section": [3, 3, 2],
                "mrope_interleaved": True,
            },
        },
        vision_config={
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 1,
            "out_hidden_size": width,
        },
        image_token_id=10,
        video_token_id=11,
        vision_start_token_id=12,
        vision_end_token_id=13,
    )
    torch.manual_seed(7)
    weights = {}
    for name, tensor in Qwen3_5ForCausalLM(config.text_config).state_dict().items():
        if name.endswith("embed_tokens.weight"):
            tensor.normal_()  # the last token then weighs enough for the MTP head to be right at times
        if name.endswith("A_log"):
            tensor.fill_(-3.0)  # a slow decay makes the recurrent state matter
        weights[name.replace("model.", "model.language_model.", 1)] = tensor
        if name.startswith("model.layers.3."):
            weights[name.replace("model.layers.3.", "mtp.layers.0.")] = tensor
    weights["mtp.fc.weight"] = torch.eye(width, 2 * width)  # passes the embedding on
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        weights[f"mtp.{norm}.weight"] = torch.zeros(width)
    config.save_pretrained(folder)
    save_file({name: tensor.bfloat16() for name, tensor in weights.items()}, folder / "model.safetensors")
    for name in TOKENIZER_FILES:
        shutil.copyfile(smollm / name, folder / name)


def write_deep_hybrid(folder):
    write_hybrid(folder, layers=8)


def write_drafter(folder):
    """A random one-layer Llama, whose KV cache takes 1.5 times the hybrid's bytes for a token."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    smollm = smollm_folder()
    config = LlamaConfig(
        vocab_size=json.loads((smollm / "config.json").read_text())["vocab_size"],
        hidden_size=96,
        intermediate_size=96,
        num_hidden_layers=1,
        num_attention_heads=3,
        num_key_value_heads=3,
        head_dim=32,
    )
    torch.manual_seed(8)
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    for name in TOKENIZER_FILES:
        shutil.copyfile(smollm / name, folder / name)


def write_miniature(folder):
    """A random one-layer Llama with two stop tokens, and more embeddings than its tokenizer has tokens."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from vllm_overlay_patches.stand_ins import model

    stops = [model.STOP, model.OTHER_STOP]
    config = LlamaConfig(
        vocab_size=model.VOCABULARY_SIZE + 12,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=model.STOP,
        eos_token_id=stops,
    )
    torch.manual_seed(9)
    LlamaForCausalLM(config).save_pretrained(folder)
    for name in TOKENIZER_FILES[:2]:
        shutil.copyfile(Path(model.model_folder(), name), folder / name)
    (folder / "chat_template.jinja").write_text("{% for each in messages %}{{ each.content }}:{% endfor %}")


def score_with_transformers(folder):
    """Reads lists of token ids, and prints the hybrid's log probability of each token after the first."""
    import torch
    from safetensors.torch import load_file
    from transformers import Qwen3_5Config, Qwen3_5ForCausalLM

    model = Qwen3_5ForCausalLM(Qwen3_5Config.from_pretrained(folder).text_config).float()
    saved = load_file(folder / "model.safetensors")
    model.load_state_dict(
        {name.replace("language_model.", ""): saved[name] for name in saved if not name.startswith("mtp.")}
    )
    scores = []
    for text in map(torch.tensor, json.load(sys.stdin)):
        with torch.no_grad():
            logprobs = model(text[None, :-1], use_cache=False).logits[0].log_softmax(-1)
        scores.append(logprobs.gather(1, text[1:, None]).flatten().tolist())
    print(json.dumps(scores))


def in_subprocess(function, folder, given=None):
    command = [sys.executable, __file__, function.__name__, folder]
    return subprocess.run(
        command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
