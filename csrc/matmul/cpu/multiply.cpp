// Plans a product, and shares its blocks among the threads.
#include "matmul/cpu/multiply.h"

#include "contract/cpu/merge_splits.h"
#include "matmul/cpu/pruned/pruned.h"
#include "matmul/split.h"

namespace tropical::cpu {
namespace {

BlockKernel* kernel_for(const Product& product, Isa isa, Method method) {
  if (product.user.semiring == nullptr)
    return for_isa(isa, []<Isa I> { return &multiply_block<I>; });
  // The kernel along outputs reads its first factor in vectors.
  const bool swaps = method.kernel == Kernel::kAlongOutputs && method.lanes == Axis::kColumns;
  return user_kernel<BlockKernel>(product.user.mirrored_if(swaps), name_of(isa),
                                  "multiply_user_block<#, #>", method.kernel,
                                  product.wants_indices());
}

Size bytes_per_worker(const Product& product, const Plan& plan) {
  // A LogSum has four numbers, and Buffers has room for two.
  if (product.semiring == kLog) return sizeof(Buffers) + sizeof Buffers::states;
  if (plan.method.kernel != Kernel::kPacked) return sizeof(Buffers);
  return PackedLayout(product, plan.rows.longest(), plan.columns.longest()).bytes;
}

Size scratch_bytes(const Product& product, const Plan& plan) {
  return plan.workers * bytes_per_worker(product, plan) +
         Splits::scratch_bytes(product, plan.k.parts());
}

void merge(const Splits& splits) {
  if (splits.whole.user.sums) {
    return user_kernel<void(const Splits&)>({splits.whole.user.semiring}, name_of(Isa::kBaseline),
                                            "merge_user_splits<UserScoring>")(splits);
  }
  visit_split_product(splits, [](const auto& split) { merge_splits(split); });
}

}  // namespace

void multiply(const Product& product, Overrides forced, const Host& host) {
  const int vector_bytes = vector_bytes_of(host.isa);
  Plan plan = choose_plan(product, {host.threads, vector_bytes}, forced);
  while (plan.workers > 1 && scratch_bytes(product, plan) > host.most_scratch_bytes) {
    plan = choose_plan(product, {plan.workers / 2, vector_bytes}, forced);
  }
  // If the probe decides against pruning, its memory stays allocated through the dense product.
  const Size spare_bytes = host.most_scratch_bytes - scratch_bytes(product, plan);
  const auto pruning = pruned::plan_pruning(product, plan, vector_bytes, forced, spare_bytes);
  try {
    if (pruning && pruned::multiply_if_it_pays(product, *pruning, host)) return;
  } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the dense product needs far less.
  }

  BlockKernel* const kernel = kernel_for(product, host.isa, plan.method);
  char* const scratch = static_cast<char*>(host.allocate(scratch_bytes(product, plan)));
  const Size own_bytes = bytes_per_worker(product, plan);
  const Size blocks = plan.blocks();
  if (plan.k.parts() == 1) {
    return run_tasks(host, plan.workers, blocks, [&](int worker, Size task) {
      kernel(product, plan.method, plan.block(task), scratch + worker * own_bytes);
    });
  }
  const Splits splits{product, 0, plan.k.longest(), plan.k.parts(),
                      scratch + plan.workers * own_bytes};
  run_tasks(host, plan.workers, blocks * splits.splits, [&](int worker, Size task) {
    const auto [split, block] = divide(task, blocks);
    const Size first = split * splits.split_k;
    const Product part = product.with_terms(first, min(splits.split_k, product.k - first));
    kernel(splits.into_partials(part, split), plan.method, plan.block(block),
           scratch + worker * own_bytes);
  });
  merge(splits);
}

}  // namespace tropical::cpu
