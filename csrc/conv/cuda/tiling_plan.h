#pragma once

#include <optional>

#include "conv/cuda/tiling.h"
#include "platform/host.h"

namespace tropical::conv {

// Empty if the kernel that takes boxes is quicker, or no tile fits.
std::optional<Tiling> choose_tiling(const Convolution& convolution, bool sums, Size score_bytes,
                                    std::optional<When> forced, const cuda::Device& device);

}  // namespace tropical::conv
