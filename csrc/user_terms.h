// How a piece of work names a semiring that a user has defined.
//
// Such work is planned, packed and merged as if it were in max_min, or in min_max if the semiring
// minimizes. Only the kernels that compute terms differ, and those are compiled on first use.
#pragma once

#include "scalar.h"

namespace tropical {

class UserSemiring;

// What a kernel's term of x and y is. torch_tropical/jit/_source.py has the same list.
enum class Reading : unsigned char { kAsWritten, kMirrored, kFirstAlone };

struct UserTerms {
  const UserSemiring* semiring = nullptr;  // Null for those that are built in.
  Reading reading = Reading::kAsWritten;
  bool sums = false;  // Whether it adds by a function, and so has no winning term.

  // For whatever swaps the operands, which the built-in operations do not notice.
  TT_INLINE UserTerms mirrored_if(bool swaps) const {
    if (!swaps || reading == Reading::kFirstAlone) return *this;
    return {semiring, reading == Reading::kMirrored ? Reading::kAsWritten : Reading::kMirrored,
            sums};
  }
};

}  // namespace tropical
