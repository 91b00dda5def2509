#pragma once

#include <optional>

#include "platform/cuda/device.h"
#include "platform/host.h"
#include "sparse/cuda/sharing.h"

namespace tropical::sparse {

constexpr int kMostLanesEach = 4;

// `takes_several_lanes` says whether the kernel with kMostLanesEach is built for these entries.
Sharing choose_sharing(const Layout& layout, int entry_bytes, bool takes_several_lanes,
                       std::optional<When> split, const cuda::Device& device);

}  // namespace tropical::sparse
