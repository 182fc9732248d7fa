"""Tests the answers of a running server, over HTTP. It needs no vLLM."""
