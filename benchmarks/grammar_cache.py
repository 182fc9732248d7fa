"""The memory of xgrammar's cache, as vLLM sets it up, while new schemas keep coming."""

import argparse
import json

import psutil
import xgrammar
from transformers import AutoTokenizer

from vllm_overlay_patches.fakes.model import model_folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=8, help="as VLLM_XGRAMMAR_CACHE_MB")
    parser.add_argument("--schemas", type=int, default=1600)
    options = parser.parse_args()
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(AutoTokenizer.from_pretrained(model_folder()))
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=8, cache_limit_bytes=options.megabytes << 20)
    before = psutil.Process().memory_full_info().uss
    for count in range(1, options.schemas + 1):
        fields = {f"field {count} {at}": {"type": "string"} for at in range(30)}
        compiler.compile_json_schema(json.dumps({"type": "object", "properties": fields}))
        if not count % 100:
            grown = psutil.Process().memory_full_info().uss - before
            counted = compiler.get_cache_size_bytes()
            print(f"{count} schemas: {grown >> 20} MiB, of which it counts {counted >> 20}")


if __name__ == "__main__":
    main()
