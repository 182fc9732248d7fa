"""Runs a history of requests on vLLM's real EngineCore, over a fake model that detects wrong KV blocks."""
