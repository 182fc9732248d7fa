"""Runs reproductions on stock and patched vLLM, and judges the difference."""
