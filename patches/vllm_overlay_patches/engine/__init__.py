"""Keeps EngineCore serving after faults that nobody has reported, and tells the affected clients."""
