"""What vLLM's tests need: their source, pytest's plugins and model configurations."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zlib
from collections.abc import Callable
from pathlib import Path

from environments import locked, tool

_PLUGINS = ("pytest==8.4.2", "pytest-asyncio==1.2.0", "pytest-timeout==2.4.0", "tblib==3.1.0")
_REAL_MODEL, _ITS_FILES = (
    "openai-community/gpt2",
    ("config.json", "tokenizer.json", "vocab.json", "merges.txt"),
)
_DOWNLOAD = """
import sys, huggingface_hub
for name in sys.argv[2:]:
    huggingface_hub.hf_hub_download(sys.argv[1], name, local_dir=".")
"""


def _decoder(family: str, context: int) -> dict[str, object]:
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "max_position_embeddings": context,
        "vocab_size": 50304,
        "eos_token_id": 50256,
        "hidden_size": 768,
        "num_attention_heads": 12,
        "num_hidden_layers": 12,
        "torch_dtype": "float16",
    }


# The tests only configure these, so each is a few invented numbers and GPT-2's tokenizer.
_MODELS: dict[str, dict[str, object]] = {
    _REAL_MODEL: {},
    "gpt2": {},
    **{f"facebook/opt-{size}": {"config.json": _decoder("OPT", 2048)} for size in ("125m", "350m")},
    **{
        name: {"config.json": _decoder("Llama", context)}
        for name, context in {
            "meta-llama/Llama-3.2-1B": 131072,
            "Qwen/Qwen1.5-7B": 32768,
            "Qwen/Qwen3-0.6B": 40960,
            "Qwen/Qwen3.5-0.8B": 262144,
        }.items()
    },
    "llava-hf/llava-1.5-7b-hf": {  # the scheduler's tests count on 576 tokens an image
        "config.json": {
            "architectures": ["LlavaForConditionalGeneration"],
            "model_type": "llava",
            "torch_dtype": "float16",
            "image_token_index": 50257,
            "text_config": _decoder("Llama", 4096),
        },
        "preprocessor_config.json": {
            "image_processor_type": "CLIPImageProcessor",
            "size": 336,
            "crop_size": 336,
        },
        "processor_config.json": {
            "processor_class": "LlavaProcessor",
            "patch_size": 14,
            "num_additional_image_tokens": 1,
            "vision_feature_select_strategy": "default",
        },
        "tokenizer_config.json": {
            "tokenizer_class": "GPT2Tokenizer",
            "additional_special_tokens": ["<image>"],
        },
    },
}


def fetch_tests(release: str, cache: Path) -> Path:
    """Only `tests/`, so that the archive's own `vllm/` cannot be imported."""

    def unpack(folder: Path) -> None:
        address, _, digest = _archive_address(release).partition("#sha256=")
        archive, _ = urllib.request.urlretrieve(address, folder / "source.tar.gz")
        if digest and hashlib.sha256(Path(archive).read_bytes()).hexdigest() != digest:
            raise RuntimeError("the source distribution does not have the hash that the index gives")
        with tarfile.open(archive) as members:
            wanted = (each for each in members if each.name.startswith(f"vllm-{release}/tests/"))
            members.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.10.9 has none
            members.extractall(folder, (each for each in wanted if each.isfile() and ".." not in each.name))
        os.remove(archive)
        (folder / f"vllm-{release}/pytest.ini").write_text("[pytest]\n")  # or pytest looks in the parents

    return _kept(cache / f"source-{release}", unpack) / f"vllm-{release}"


def _archive_address(release: str) -> str:
    """From pip's index. `pip download` would start to build the archive."""
    settings = subprocess.check_output([tool("pip"), "config", "list"], text=True)
    index = re.findall(r"\.index-url='(.*)'", settings)[:1] or ["https://pypi.org/simple"]
    with urllib.request.urlopen(f"{index[0].rstrip('/')}/vllm/", timeout=120) as page:
        if link := re.search(
            rf'href="([^"]*\bvllm-{re.escape(release)}\.tar\.gz[^"]*)"', page.read().decode()
        ):
            return str(urllib.parse.urljoin(page.url, link[1]))
    raise RuntimeError(f"the package index has no source distribution of vLLM {release}")


def install_plugins(python: Path, cache: Path) -> Path:
    def install(folder: Path) -> None:
        subprocess.run(
            [tool("uv"), "pip", "install", "--quiet", "--python", python, "--target", folder, *_PLUGINS],
            check=True,
        )

    return _kept(cache / f"plugins-{_digest([_PLUGINS, str(python.resolve())])}", install)


def fake_models(python: Path, cache: Path) -> Path:
    """Laid out as the hub's cache, from which the tests then read offline."""

    def write(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as real:
            subprocess.run([python, "-c", _DOWNLOAD, _REAL_MODEL, *_ITS_FILES], cwd=real, check=True)
            for model, own in _MODELS.items():
                home, revision = folder / f"models--{model.replace('/', '--')}", "f" * 40
                snapshot = shutil.copytree(real, home / "snapshots" / revision)
                (home / "refs").mkdir()
                (home / "refs/main").write_text(revision)
                for name, content in {
                    "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"},
                    **own,
                }.items():
                    (snapshot / name).write_text(json.dumps(content))

    return _kept(cache / f"models-{_digest(_MODELS)}", write)


def _digest(recipe: object) -> str:
    return f"{zlib.crc32(json.dumps(recipe).encode()):08x}"


def _kept(folder: Path, make: Callable[[Path], None]) -> Path:
    with locked(folder):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (unfinished := Path(scratch, "unfinished")).mkdir()
                make(unfinished)
                unfinished.rename(folder)
    return folder
