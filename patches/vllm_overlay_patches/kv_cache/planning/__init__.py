"""The arithmetic of KV cache layouts. Nothing here imports vLLM or torch."""
