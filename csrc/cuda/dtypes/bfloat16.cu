#include "instantiate.cuh"

TT_INSTANTIATE(BFloat16)
