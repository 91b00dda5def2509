"""The matrix product, and its rules for each mode of PyTorch."""
