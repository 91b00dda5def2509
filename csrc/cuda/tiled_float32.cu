#include "launch_tiled.cuh"

template void tropical::cuda::launch_tiled<float, false>(TiledLaunch&, TileShape, void*);
