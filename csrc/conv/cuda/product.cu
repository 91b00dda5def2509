// Launches a convolution by boxes, where tiles.cu has no better way.
#include "conv/cuda/conv.h"
#include "conv/windows.h"
#include "structured/cuda/boxes.cuh"

namespace tropical::cuda {

void run(const conv::Product& product, std::optional<When> tiles, const Device& device,
         const Allocate& allocate, void* stream) {
  if (convolve_in_tiles(product, tiles, device, stream)) return;
  const conv::OutputWindows windows(product.convolution);
  structured::visit_reduction(
      product.arrays, [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
        launch_boxes<Reduction>(product.arrays, windows, name, device, allocate, stream);
      });
}

}  // namespace tropical::cuda
