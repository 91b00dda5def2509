"""Sparse tensors that store chosen entries of a dense one, zeros included."""

import torch

LAYOUTS = ["csr", "csr32", "csc", "coo", "shuffled"]


def stored_as(layout, dense, present):
    """Built from its values. In CSR and CSC, each matrix of a batch needs as many entries."""
    if layout in ("coo", "shuffled"):
        indices, values = present.nonzero().T, dense[present]
        if layout == "coo":
            return coo(indices, values, dense.shape, is_coalesced=True)
        order = torch.randperm(len(values), device=dense.device)
        return coo(indices[:, order], values[order], dense.shape)
    shape = dense.shape
    if layout == "csc":
        dense, present = dense.mT, present.mT
    dtype = torch.int32 if layout == "csr32" else torch.int64
    offsets = torch.constant_pad_nd(present.sum(-1).cumsum(-1), (1, 0)).to(dtype)
    each = *shape[:-2], int(present.sum()) // max(shape[:-2].numel(), 1)
    within = present.nonzero()[:, -1].to(dtype).contiguous().view(each)
    build = torch.sparse_csc_tensor if layout == "csc" else torch.sparse_csr_tensor
    return build(offsets, within, dense[present].view(each), shape, check_invariants=False)


def coo(indices, values, shape, **options):
    indices = torch.as_tensor(indices, device=values.device)
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False, **options)


def csr(row_offsets, columns, values, shape):
    """Unchecked, so it may be malformed."""
    indices = (torch.tensor(x, device=values.device).long() for x in (row_offsets, columns))
    return torch.sparse_csr_tensor(*indices, values, shape, check_invariants=False)


def random_pattern(shape, entries):
    """With that many entries in each matrix."""
    return (torch.rand(shape).flatten(-2).argsort(-1) < entries).view(shape)
