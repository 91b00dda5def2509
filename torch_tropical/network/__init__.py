"""Tropical tensor networks: einsum, and plans that can be inspected, saved and run."""
