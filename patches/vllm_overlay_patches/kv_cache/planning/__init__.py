"""The arithmetic of KV cache plans. Nothing here imports vLLM or torch."""
