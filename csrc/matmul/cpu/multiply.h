// The CPU's matrix product as the operators see it, and its plan: by which kernel, in which
// blocks, and on how many threads.
#pragma once

#include <optional>

#include "matmul/cpu/block.h"
#include "matmul/log_gradients.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

struct Machine {
  int threads;
  int vector_bytes;
};

struct Overrides {
  std::optional<Kernel> kernel;
  std::optional<When> split;
  std::optional<When> pruning;  // Unless it is set, forcing one of the others means no pruning.
};

struct Plan {
  Method method;
  Partition batches;
  Partition rows;
  Partition columns;
  Partition k;  // With several parts, each yields a product of its own, and those are merged.
  int workers;
  double cycles;  // An estimate, for one core.

  Size blocks() const { return batches.parts() * rows.parts() * columns.parts(); }

  // In the order of the outputs' memory.
  Block block(Size number) const {
    const Size rest = number / columns.parts();
    return {batches.part(rest / rows.parts()), rows.part(rest % rows.parts()),
            columns.part(number % columns.parts())};
  }
};

// Shares a plan's blocks evenly among its workers, and drops those that get none.
void balance(Plan& plan);

// Reads sizes, strides, the dtype, the semiring and whether indices are wanted, but no entries.
// The log semiring has no packed kernel, so that must not be forced on it.
Plan choose_plan(const Product& product, Machine machine, Overrides forced);

// In the log semiring this takes the narrow kernels (along k or along outputs) whatever the shape.
void multiply(const Product& product, Overrides forced, const Host& host);

// Whether those should be quicker than contract/factored.h's real product and its repairs.
bool prefers_narrow_log(const Product& product, Isa isa);

// Always deterministic.
void scatter_gradient(const Scatter& scatter, const Host& host);

void run(const LogGradients& job, const Host& host);

}  // namespace tropical::cpu
