// What the CPU kernels borrow from PyTorch: its threads and its allocator.
#pragma once

#include <torch/csrc/stable/ops.h>

#include "../../cpu/kernels.h"
#include "../allocation.h"

namespace tropical::ops {

// The instruction set in use, as a position in cpu::instruction_sets().
int chosen_isa();

// Heeds the settings that force a kernel.
void multiply_on_cpu(const Product& product, const cpu::Host& host);

inline void run_workers(int workers, const std::function<void(int)>& body) {
  torch::stable::parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) body(static_cast<int>(worker));
  });
}

inline cpu::Host host_with(Scratch& scratch) {
  return {static_cast<int>(torch::stable::get_num_threads()), run_workers, std::ref(scratch)};
}

}  // namespace tropical::ops
