"""Tracks published security advisories, and whether each affects a release or an install."""
