"""Keeps a model runner from mixing up the state of different requests, and from crashing on a batch."""
