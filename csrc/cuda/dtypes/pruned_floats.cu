#include "../pruned/launch.cuh"

TT_INSTANTIATE_PRUNED(float)
TT_INSTANTIATE_PRUNED(double)
