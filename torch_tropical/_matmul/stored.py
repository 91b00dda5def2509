"""The operators that programs exported by earlier releases name, in terms of the present ones."""

from torch_tropical._torch.library import REGISTRATIONS, SUM_TERMS, WEIGH_TERMS

for _schema, _function in {
    "_log_product(Tensor? c, Tensor a, Tensor b) -> (Tensor, Tensor)": (
        lambda *arguments: SUM_TERMS(*arguments, "log")
    ),
    "_log_weights(Tensor normalizers, Tensor a, Tensor b, Tensor? x, Tensor? y, Tensor? z, "
    "int onto) -> Tensor": lambda *arguments: WEIGH_TERMS(*arguments, "log"),
}.items():
    REGISTRATIONS.impl(REGISTRATIONS.define(_schema), _function, "CompositeImplicitAutograd")
