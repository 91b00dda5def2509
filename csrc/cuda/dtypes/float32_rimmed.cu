#include "../tiled/launch.cuh"

namespace tropical::cuda {

void launch_rimmed(TiledLaunch& launch, TileShape shape, void* stream) {
  (launch.pass.product.indices.data
       ? launch_tiles_of<float, true, kWidestRim>
       : launch_tiles_of<float, false, kWidestRim>)(launch, shape, stream);
}

}  // namespace tropical::cuda
