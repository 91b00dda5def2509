#pragma once

#include <optional>

#include "platform/cuda/device.h"
#include "platform/host.h"
#include "sparse/cuda/sharing.h"

namespace tropical::sparse {

constexpr int kMostLanesEach = 4;

Sharing choose_sharing(const Layout& layout, int entry_bytes, int lanes_each,
                       std::optional<When> split, const cuda::Device& device);

}  // namespace tropical::sparse
