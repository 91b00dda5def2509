#include "instantiate.cuh"

TT_INSTANTIATE(signed char)
