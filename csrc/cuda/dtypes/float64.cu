#include "instantiate.cuh"

TT_INSTANTIATE(double)
