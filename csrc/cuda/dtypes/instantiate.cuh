// Each dtype's kernels are instantiated in a file of their own, so that they compile in parallel.
#pragma once

#include "../direct/launch.cuh"
#include "../staged/launch.cuh"
#include "../tiled/launch.cuh"

#define TT_INSTANTIATE(T)                                                \
  namespace tropical::cuda {                                             \
  template void launch_direct<T>(const DirectLaunch&, void*);            \
  template void launch_staged<T>(const Pass&, const StagedPlan&, void*); \
  template void launch_tiled<T, false>(TiledLaunch&, TileShape, void*);  \
  template void launch_tiled<T, true>(TiledLaunch&, TileShape, void*);   \
  }
