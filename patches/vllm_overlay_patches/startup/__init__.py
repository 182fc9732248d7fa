"""Faults that stop a server from starting."""
