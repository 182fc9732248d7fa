"""Fixes that keep one request from ending the engine."""
