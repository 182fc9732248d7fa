"""Keeps the scheduler from stalling, losing tokens, or giving a request the wrong KV cache blocks."""
