"""Reads a crash log, and recognises the faults in it."""
