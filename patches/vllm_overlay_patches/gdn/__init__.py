"""Speculative decoding of Gated DeltaNet layers."""
