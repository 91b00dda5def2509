#include "launch_tiled.cuh"

template void tropical::cuda::launch_tiled<double, false>(TiledLaunch&, TileShape, void*);
template void tropical::cuda::launch_tiled<double, true>(TiledLaunch&, TileShape, void*);
