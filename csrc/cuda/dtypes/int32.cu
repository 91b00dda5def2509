#include "instantiate.cuh"

TT_INSTANTIATE(int)
