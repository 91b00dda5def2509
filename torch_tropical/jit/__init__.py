"""Turns a user's functions into programs, and compiles the kernel headers with them."""
