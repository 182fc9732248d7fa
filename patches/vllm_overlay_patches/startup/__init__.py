"""Fixes faults that keep a server from starting, and makes it start sooner."""
