"""The `vllm-overlay` command."""
