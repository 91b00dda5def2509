#include "instantiate.cuh"

TT_INSTANTIATE(Bool)
