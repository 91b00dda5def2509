// The CPU kernels, as the operators see them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plan.h"

namespace tropical::cpu {

// What the kernels borrow from the framework.
struct Host {
  int threads;
  // Calls body(0) ... body(workers - 1), in parallel where it can.
  std::function<void(int workers, const std::function<void(int)>& body)> run_workers;
  // Memory aligned to 64 bytes, which lives until the kernel returns.
  std::function<void*(Size bytes)> allocate;
  // A product takes fewer threads to stay within this, but at least one.
  Size most_scratch_bytes = highest<Size>();
};

// The instruction sets that this processor runs, the fastest last.
std::vector<std::string> instruction_sets();

// `instruction_set` is a position in instruction_sets().
int vector_bytes_of(int instruction_set);
// Only the log semiring has normalizers.
void multiply(const Product& product, int instruction_set, Forced forced, const Host& host,
              void* normalizers = nullptr);

// Always deterministic.
void scatter_gradient(const Scatter& scatter, const Host& host);

}  // namespace tropical::cpu
