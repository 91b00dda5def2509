#include "launch_tiled.cuh"

template void tropical::cuda::launch_tiled<float, true>(TiledLaunch&, TileShape, void*);
