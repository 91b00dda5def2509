"""Seeded transitions of each form, and the dense matrices that they stand for."""

import math

import torch

import torch_tropical as tt
from tests.support.sequences import KINDS, SHARINGS, make_sequences

OFFSETS = {
    "stay_or_advance": [0, 1],
    "skipping": [0, 1, 2],
    "band": [-2, -1, 0, 1, 2, 3],
    "falling": [1, 0, -1],
    "shuffled": [0, 2, -1, 1],
    "off_diagonal": [1, 2],
    "gaps": [-3, 0, 1, 5],
    "wide": list(range(-11, 12)),
    "far": [0, 2**40],
}
LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}
FORMS = ["dense", *OFFSETS, *LAYOUTS]


def in_form(scores, form, states):
    """Transitions from the tensor that make_patterned() gives, as a leaf can stand for them."""
    if form == "dense":
        return scores
    if form in OFFSETS:
        return tt.Banded(scores, OFFSETS[form])
    sparse = torch.sparse_coo_tensor(sparse_arcs(states).to(scores.device), scores, (states,) * 2)
    return sparse if form == "coo" else sparse.to_sparse(layout=LAYOUTS[form])


def sparse_arcs(states):
    """State 0 leads to most states, and some have no arc at all."""
    chances = torch.full((states, states), min(0.6, 4 / states))
    chances[0] = 0.9
    return torch.bernoulli(chances, generator=torch.Generator().manual_seed(states)).nonzero().T


def as_dense(scores, form, states):
    """The same arcs, entry by entry."""
    if form == "dense":
        return scores
    if form in LAYOUTS:
        dense = scores.new_full((states, states), -math.inf)
        return dense.index_put(tuple(sparse_arcs(states).to(scores.device)), scores)[None, None]
    numbers = torch.arange(states, device=scores.device)
    dense = scores.new_full((*scores.shape[:2], states, states), -math.inf)
    for row, offset in enumerate(OFFSETS[form]):
        dense = torch.where(numbers - numbers[:, None] == offset, scores[:, :, row, None], dense)
    return dense


def make_patterned(shape, form, sharing="shared", kind="normal", dtype=torch.float32, seed=0):
    """As make_sequences(), but `transitions` holds only the scores of the form's arcs."""
    if form == "dense":
        return make_sequences(shape, sharing, kind, dtype, seed)
    inputs = make_sequences(shape, "shared", kind, dtype, seed)
    (batch, time, states), (by_batch, by_time) = shape, SHARINGS[sharing]
    if form in OFFSETS:
        size = batch**by_batch, (time - 1) ** by_time, len(OFFSETS[form]), states
    else:
        size = sparse_arcs(states).shape[1:]
    scores = torch.randn(size).to(dtype)
    return inputs | {"transitions": KINDS[kind](scores) if scores.numel() else scores}


def on_form(function, form, convert=in_form):
    """Makes a function of sequences take the tensors of make_patterned()."""

    def converted(emissions, transitions, *others, **options):
        own = convert(transitions, form, emissions.shape[2])
        return function(emissions, own, *others, **options)

    return converted


def on_dense(function, form):
    return on_form(function, form, as_dense)
