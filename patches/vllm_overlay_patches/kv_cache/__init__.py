"""Patches for how the KV cache is planned and resumed from."""
