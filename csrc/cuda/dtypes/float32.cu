#include "instantiate.cuh"

TT_INSTANTIATE(float)
