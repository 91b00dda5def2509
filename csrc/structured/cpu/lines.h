// What both structures come to on the CPU: a run of outputs, each of whose terms is a line of
// neighbouring entries times one factor.
#pragma once

#include "platform/cpu/isa.h"
#include "structured/arrays.h"

namespace tropical::cpu {

// Term k is the line at `entries + starts[k] * pitch`, times factors[k]. The line is the kernel's
// left operand, whichever it is in the product.
struct Lines {
  const void* entries;
  Indices starts;
  Size pitch;
  const void* factors;
  structured::Interval k;
  const Size* order;  // If not null, the k in the order in which they win ties.
  // If not null, the outputs that have each term.
  const structured::Interval* present;
  bool is_padded;  // Whether a whole vector can be read from a line that is shorter.
  // Whether the product has_plain_loop(), and no term is NaN. It then takes no `present` or
  // `order`, starts of 8 bytes and a pitch of 1.
  bool is_plain;

  Size outputs;
  Size first_output;
  Size output_stride;
  Size first_addend;
  Size addend_stride;
};

// Runs that each have their own terms, as the rows of a sparse matrix do.
struct LineRuns {
  Size count = 1;
  Indices bounds;  // Run i has the k from bounds[i] up to bounds[i + 1]. If null, the one run has
                   // Lines::k.
  Size output_pitch;
  Size addend_pitch;
};

// Whether it repays a second loop, which takes the bare maximum or minimum of its entries.
TT_INLINE bool has_plain_loop(const structured::ProductArrays& product) {
  const bool adds =
      product.semiring == kMaxPlus || product.semiring == position_of<MinPlus>(Semirings{});
  return adds && (product.dtype == Dtype::kFloat32 || product.dtype == Dtype::kFloat64);
}

using LineKernel = void(const structured::ProductArrays& product, const Lines& terms,
                        const LineRuns& runs);

// Instantiated in line_kernels.cpp.
template <Isa>
LineKernel* built_in_line_kernel(const structured::ProductArrays& product);

LineKernel* line_kernel(const structured::ProductArrays& product, bool lines_are_left, Isa isa);

}  // namespace tropical::cpu
