"""The models that the live tests serve."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def smollm_folder():
    wanted = ["config.json", "generation_config.json", "model.safetensors", *TOKENIZER_FILES]
    # By name, since some mirrors cannot list a repository.
    (folder,) = {Path(hf_hub_download(SMOLLM, name)).parent for name in wanted}
    return folder


def _copy_tokenizer(source, folder):
    for name in TOKENIZER_FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)


def write_hybrid(folder, layers=4, words_of=None):
    """A random Qwen3.5 with an MTP head, and the tokenizer of another model: by default, SmolLM2."""
    # Imported here, so that only the process that writes the model pays for them.
    import torch
    from safetensors.torch import save_file
    from transformers import Qwen3_5Config, Qwen3_5ForCausalLM

    words_of, width = words_of or smollm_folder(), 128
    source = json.loads((words_of / "config.json").read_text())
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
            tensor.fill_(-3.0)  # a slow decay makes the Mamba state matter
        weights[name.replace("model.", "model.language_model.", 1)] = tensor
        if name.startswith("model.layers.3."):
            weights[name.replace("model.layers.3.", "mtp.layers.0.")] = tensor
    weights["mtp.fc.weight"] = torch.eye(width, 2 * width)  # passes the embedding on
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        weights[f"mtp.{norm}.weight"] = torch.zeros(width)
    config.save_pretrained(folder)
    save_file({name: tensor.bfloat16() for name, tensor in weights.items()}, folder / "model.safetensors")
    _copy_tokenizer(words_of, folder)


def write_deep_hybrid(folder):
    write_hybrid(folder, layers=8)


def write_drafter(folder, heads=3, words_of=None, window=None, layers=1):
    """A random Llama. For a token, each head takes half the bytes of the hybrid's KV cache."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    words_of = words_of or smollm_folder()
    config = LlamaConfig(
        **({"sliding_window": window, "layer_types": ["sliding_attention"] * layers} if window else {}),
        vocab_size=json.loads((words_of / "config.json").read_text())["vocab_size"],
        hidden_size=32 * heads,
        intermediate_size=96,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        head_dim=32,
    )
    torch.manual_seed(8)
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    _copy_tokenizer(words_of, folder)


def write_deep_drafter(folder):
    write_drafter(folder, heads=1, layers=5)


def write_miniature(folder, layers=1, spread=0.02):
    """A random Llama with two stop tokens, and more embeddings than its tokenizer has tokens."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from vllm_overlay_patches.fakes import model

    stops = [model.STOP, model.OTHER_STOP]
    config = LlamaConfig(
        vocab_size=model.VOCABULARY_SIZE + 12,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=layers,
        initializer_range=spread,
        num_attention_heads=1,
        bos_token_id=model.STOP,
        eos_token_id=stops,
    )
    torch.manual_seed(9)
    LlamaForCausalLM(config).save_pretrained(folder)
    _copy_tokenizer(Path(model.model_folder()), folder)
    (folder / "chat_template.jinja").write_text("{% for each in messages %}{{ each.content }}:{% endfor %}")


def write_with_real_words(folder):
    """A random Llama of one layer, with SmolLM2's tokenizer and chat template."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    source = json.loads((smollm_folder() / "config.json").read_text())
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    words = {name: source[name] for name in ("vocab_size", "bos_token_id", "eos_token_id")}
    torch.manual_seed(9)
    LlamaForCausalLM(LlamaConfig(**sizes, **words, max_position_embeddings=8192)).save_pretrained(folder)
    _copy_tokenizer(smollm_folder(), folder)


def write_mamba2_hybrid(folder, words_of):
    """A random Granite, with the tokenizer of another model."""
    import torch
    from transformers import GraniteMoeHybridConfig, GraniteMoeHybridForCausalLM

    config = GraniteMoeHybridConfig(
        vocab_size=json.loads((words_of / "config.json").read_text())["vocab_size"],
        hidden_size=128,
        num_hidden_layers=4,
        layer_types=["mamba", "attention", "mamba", "mamba"],
        num_attention_heads=2,
        attention_multiplier=0.125,
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=128,
        mamba_n_heads=4,
        mamba_d_state=32,
        mamba_chunk_size=64,
        initializer_range=0.08,
    )
    torch.manual_seed(10)
    GraniteMoeHybridForCausalLM(config).bfloat16().save_pretrained(folder)
    _copy_tokenizer(words_of, folder)


def write_for_device(folder):
    """The device suite's models, which need no download."""
    write_miniature(llama := folder / "llama", layers=2, spread=0.2)
    if not importlib.util.find_spec("transformers.models.qwen3_5"):
        return
    write_hybrid(folder / "hybrid", layers=8, words_of=llama)
    write_mamba2_hybrid(folder / "mamba2", words_of=llama)
    for name, heads, window in (("drafter", 3, None), ("windowed", 3, 256), ("wide", 7, 256)):
        write_drafter(folder / name, heads, llama, window)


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
