#include "instantiate.cuh"

TT_INSTANTIATE(Float16)
