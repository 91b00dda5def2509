// Picks the instruction set's kernels, and shares a plan's blocks among the threads.
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "../out_of_memory.h"
#include "kernels.h"
#include "pruned/product.h"
#include "split.h"
#include "tasks.h"
#include "viterbi/few_states.h"

namespace tropical::cpu {
namespace {

struct InstructionSet {
  const char* name;
  int vector_bytes;
  BlockKernel* kernel;
  pruned::StepsOf* pruned_steps;
  AlphaKernel* alpha_kernel;
};

const std::vector<InstructionSet>& supported() {
  static const auto sets = [] {
    std::vector<InstructionSet> found{{"baseline", 16, multiply_block_baseline,
                                       pruned::steps_for_baseline, fill_alphas_baseline}};
#ifdef __x86_64__
    // Not every compiler's __builtin_cpu_supports knows F16C.
    unsigned features[4] = {};
    __get_cpuid(1, &features[0], &features[1], &features[2], &features[3]);
    if ((features[2] & bit_F16C) == 0) return found;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", 32, multiply_block_avx2, pruned::steps_for_avx2, fill_alphas_avx2});
    }
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(
          {"avx512", 64, multiply_block_avx512, pruned::steps_for_avx512, fill_alphas_avx512});
    }
#endif
    return found;
  }();
  return sets;
}

BlockKernel* kernel_for(const Product& product, const InstructionSet& set, Method method) {
  if (product.user.semiring == nullptr) return set.kernel;
  // The kernel along outputs reads its first factor in vectors, and that along k takes indices
  // at run time.
  const bool swaps = method.kernel == Kernel::kAlongOutputs && method.lanes == Axis::kColumns;
  const bool indexed = method.kernel != Kernel::kAlongK && product.indices.data != nullptr;
  return user_kernel<BlockKernel>(product.user.mirrored_if(swaps), set.name,
                                  "multiply_user_block<#, #>", method.kernel, indexed);
}

Size bytes_per_worker(const Product& product, const Plan& plan) {
  if (product.semiring == kLog) return sizeof(LogBuffers);
  if (plan.method.kernel != Kernel::kPacked) return sizeof(Buffers);
  return PackedLayout(product, plan.rows.longest(), plan.columns.longest()).bytes;
}

Size scratch_bytes(const Product& product, const Plan& plan) {
  const Size parts = plan.k.parts() == 1 ? 0 : SplitProduct::scratch_bytes(product, plan.k);
  return plan.workers * bytes_per_worker(product, plan) + parts;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported()) names.emplace_back(set.name);
  return names;
}

int vector_bytes_of(int instruction_set) { return supported().at(instruction_set).vector_bytes; }

AlphaKernel* alpha_kernel_of(int instruction_set) {
  return supported().at(instruction_set).alpha_kernel;
}

void multiply(const Product& product, int instruction_set, Forced forced, const Host& host,
              void* normalizers) {
  const InstructionSet& set = supported().at(instruction_set);
  Plan plan = choose_plan(product, {host.threads, set.vector_bytes}, forced);
  while (plan.workers > 1 && scratch_bytes(product, plan) > host.most_scratch_bytes) {
    plan = choose_plan(product, {plan.workers / 2, set.vector_bytes}, forced);
  }
  // The memory of a look that is given up lasts through the dense product.
  const Size spare_bytes = host.most_scratch_bytes - scratch_bytes(product, plan);
  const auto pruning = pruned::plan_pruning(product, plan, set.vector_bytes, forced, spare_bytes);
  try {
    if (pruning && pruned::multiply_if_it_pays(product, *pruning, set.pruned_steps(product),
                                               set.kernel, host)) {
      return;
    }
  } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the dense product needs far less.
  }
  BlockKernel* const kernel = kernel_for(product, set, plan.method);
  char* const scratch = static_cast<char*>(host.allocate(scratch_bytes(product, plan)));
  const Size own_bytes = bytes_per_worker(product, plan);
  const Size blocks = plan.blocks();
  if (plan.k.parts() == 1) {
    run_tasks(host, plan.workers, blocks, [&](int worker, Size task) {
      kernel(product, normalizers, plan.method, plan.block(task), scratch + worker * own_bytes);
    });
    return;
  }
  const SplitProduct split(product, plan.k, scratch + plan.workers * own_bytes);
  run_tasks(host, plan.workers, blocks * plan.k.parts(), [&](int worker, Size task) {
    const Size part = task / blocks;
    kernel(split.part(part), split.normalizers_of_part(part), plan.method,
           plan.block(task % blocks), scratch + worker * own_bytes);
  });
  split.merge(normalizers);
}

}  // namespace tropical::cpu
