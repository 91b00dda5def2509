#pragma once

#include <optional>

#include "platform/cuda/device.h"
#include "platform/host.h"
#include "sparse/cuda/sharing.h"

namespace tropical::sparse {

constexpr int kMostLanesEach = 4;

Sharing choose_sharing(const Layout& layout, int entry_bytes, int lanes_each,
                       std::optional<When> split, const cuda::Device& device);

// 2^bits threads look up each item of a level.
int item_bits_for(const Layout& layout, const Sharing& sharing, int level,
                  const cuda::Device& device);

}  // namespace tropical::sparse
