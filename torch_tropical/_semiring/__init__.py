"""Semirings: the built-in ones, and how a user's functions become one."""
