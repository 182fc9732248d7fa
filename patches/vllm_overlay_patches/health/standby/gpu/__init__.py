"""Lets two engines share the weights and the KV cache on one NVIDIA GPU. All of this runs in workers."""
