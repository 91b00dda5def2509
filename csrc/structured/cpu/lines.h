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
  // If not null, the outputs that have each term. Whole vectors of a line must then be readable.
  const structured::Interval* present;

  Size outputs;
  Size first_output;
  Size output_stride;
  Size first_addend;
  Size addend_stride;
};

using LineKernel = void(const structured::ProductArrays& product, const Lines& terms);

// Instantiated in line_kernels.cpp.
template <Isa>
LineKernel* built_in_line_kernel(const structured::ProductArrays& product);

LineKernel* line_kernel(const structured::ProductArrays& product, bool lines_are_left, Isa isa);

}  // namespace tropical::cpu
