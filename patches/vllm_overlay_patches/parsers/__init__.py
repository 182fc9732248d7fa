"""Faults in turning a model's text into tool calls, reasoning and content."""
