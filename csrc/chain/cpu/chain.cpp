#include "chain/cpu/kernels.h"

namespace tropical::cpu {

void run(const chain::Task& task, const chain::Overrides& overrides, const Host& host) {
  ChainKernels kernels{host, overrides};
  std::visit([&](const auto& own) { run(own, kernels); }, task);
}

}  // namespace tropical::cpu
