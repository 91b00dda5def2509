"""Compiles, caches and loads the kernels of users' semirings."""
