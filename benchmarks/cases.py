"""The cases of each part of the benchmark. Those of the CPU are scaled down."""

import itertools

from benchmarks.case import Case, Shape
from benchmarks.contenders import COMPILED, EAGER, PORTABLE, TRITON, TROPICAL_GEMM

# On CUDA, and on the CPU.
SHAPES: dict[str, tuple[Shape, Shape]] = {
    "large": ((1, 4096, 4096, 4096), (1, 1024, 1024, 1024)),
    "medium": ((1, 1024, 1024, 1024), (1, 256, 256, 256)),
    "batched": ((64, 256, 256, 256), (4, 256, 256, 256)),
    "small": ((4096, 32, 32, 32), (256, 32, 32, 32)),
    "tiny": ((2**20, 6, 6, 6), (2**16, 6, 6, 6)),
    "tall": ((1, 2**24, 4, 4), (1, 2**20, 4, 4)),
    "vector": ((1, 1, 8192, 8192), (1, 1, 2048, 2048)),
    "tall batches": ((16, 2**17, 64, 64), (2, 2**13, 64, 64)),
    "long": ((16, 128, 128, 2**17), (2, 64, 64, 2**14)),
}


def shapes(device: str, *names: str) -> list[Shape]:
    return [SHAPES[name][device == "cpu"] for name in names or SHAPES]


def dense(device: str) -> list[Case]:
    def peers(shape: Shape) -> tuple[str, ...]:
        batch, m, n, k = shape
        if device == "cpu":  # tropical-gemm's wheels have no CUDA kernels.
            return (TROPICAL_GEMM,) * (batch == 1) + (COMPILED, EAGER)
        # Tuning Triton takes seconds, and its tiles suit only square products.
        return (PORTABLE, TRITON) * (m == n == k >= 32) + (COMPILED, EAGER)

    return [Case(shape, peers=peers(shape)) for shape in shapes(device)]


def data(device: str) -> list[Case]:
    kinds = ["normal", "all negative", "half zero"]
    (large,) = shapes(device, "large")
    return [
        *itertools.starmap(
            Case, itertools.product(shapes(device), ["max_plus", "min_plus"], kinds)
        ),
        Case(large, "min_plus", "all positive"),
        Case(large, "max_plus", "results of both signs"),
        Case(large, "min_plus", "results of both signs"),
    ]


def cliffs(device: str) -> list[Case]:
    def neighbours(shape: Shape) -> list[Case]:
        batch, *sides = shape
        m, n, k = (side + 1 if side >= 32 else side for side in sides)
        layouts = ["contiguous", "a transposed", "b transposed"]
        one_past = [Case((batch, m, n, k))] if [m, n, k] != sides else []
        return [Case(shape, layout=layout) for layout in layouts] + one_past

    return [case for shape in shapes(device) for case in neighbours(shape)]


def dtypes(device: str) -> list[Case]:
    (large,) = shapes(device, "large")
    floats, integers = (
        ["float32", "float64", "float16", "bfloat16"],
        ["int8", "int16", "int32", "int64"],
    )
    return [
        *(Case(large, dtype=dtype) for dtype in floats + integers),
        *(
            Case(large, data=kind, dtype=dtype)
            for dtype in integers
            for kind in ["half zero", "saturating"]
        ),
        *(Case(large, "min_plus", dtype=dtype) for dtype in ["float16", "int16", "int32"]),
        *(Case(large, semiring) for semiring in ["max_times", "max_min", "min_max"]),
        *(Case(large, "or_and", kind, "bool") for kind in ["normal", "half zero"]),
    ]


def layouts(device: str) -> list[Case]:
    tiny, small, batched = shapes(device, "tiny", "small", "batched")
    return [
        Case(tiny, layout="batch innermost", peers=(COMPILED,)),
        Case((tiny[0] * 4, 2, 2, 2), layout="batch innermost"),
        Case(small, layout="batch innermost"),
        Case((small[0], 1, *batched[2:]), layout="broadcast weight", peers=(COMPILED,)),
        *(Case(shape, layout="broadcast weight") for shape in (tiny, small, batched)),
    ]


def addmm(device: str) -> list[Case]:
    return [Case(shape) for shape in shapes(device, "large", "batched", "tiny", "tall", "vector")]


def backward(device: str) -> list[Case]:
    table = shapes(device, "large", "batched", "small", "tiny", "tall")
    return [
        *(Case(shape, data=kind) for shape in table for kind in ["normal", "one winner"]),
        Case(table[0], dtype="float16"),
        Case(table[1], layout="broadcast weight"),
    ]
