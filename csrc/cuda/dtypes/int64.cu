#include "instantiate.cuh"

TT_INSTANTIATE(long long)
