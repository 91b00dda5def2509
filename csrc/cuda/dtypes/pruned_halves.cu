#include "../pruned/launch.cuh"

TT_INSTANTIATE_PRUNED(Float16)
TT_INSTANTIATE_PRUNED(BFloat16)
