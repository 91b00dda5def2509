// Convolutions on CUDA.
#pragma once

#include <optional>

#include "conv/convolution.h"
#include "platform/cuda/device.h"
#include "platform/host.h"

namespace tropical::cuda {

// `tiles` overrides the choice between the tiled kernel and the one that takes boxes.
void run(const conv::Product& product, std::optional<When> tiles, const Device& device,
         const Allocate& allocate, void* stream);
void run(const conv::WeightSums& sums, const Device& device, const Allocate& allocate,
         void* stream);
void run(const conv::Scatter& scatter, const Device& device, void* stream);

// Returns false, having done nothing, if it has no tiles for this product.
bool convolve_in_tiles(const conv::Product& product, std::optional<When> forced,
                       const Device& device, void* stream);

}  // namespace tropical::cuda
