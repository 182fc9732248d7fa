"""Brings the fixes for published security advisories to the releases that came before them."""
