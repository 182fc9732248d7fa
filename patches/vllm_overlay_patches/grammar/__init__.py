"""Fixes to structured output."""
