"""The package's dealings with PyTorch. No private name of PyTorch's is used anywhere else."""
