"""Small services that several patch families use. Nothing here wraps any of vLLM's code."""
