"""Sequences: a chain of states over time."""
