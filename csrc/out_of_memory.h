// What an allocation throws, so that a kernel can go on without scratch memory that only adds
// speed.
#pragma once

#include <stdexcept>

namespace tropical {

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tropical
