"""Patches for how the KV cache is laid out, and for resuming from the prefix cache."""
