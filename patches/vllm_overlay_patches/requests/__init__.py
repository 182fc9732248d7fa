"""Keeps one request from crashing EngineCore."""
