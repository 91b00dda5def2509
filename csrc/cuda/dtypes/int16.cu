#include "instantiate.cuh"

TT_INSTANTIATE(short)
