// Lays out the lists, and shares the selection and then the blocks among the threads.
#include "product.h"

#include "../tasks.h"

namespace tropical::cpu::pruned {
namespace {

// The layout of the batch if its distinct matrices lay `step` apart.
BatchLayout renumbered(BatchLayout batch, Size step) {
  for (int dim = 0; dim < batch.rank; ++dim) {
    if (batch.strides[dim] == 0) continue;
    batch.strides[dim] = step;
    step *= batch.sizes[dim];
  }
  return batch;
}

Lists allocate_lists(const Product& product, const Operand& operand, Size pitch,
                     const void* offsets, const Host& host) {
  const ListBytes bytes(product, operand, pitch);
  char* const cuts = static_cast<char*>(host.allocate(bytes.total()));
  char* const candidates = cuts + bytes.cuts;
  const Operand copy{candidates + bytes.candidates, operand.lines, bytes.copy_pitch, 1,
                     renumbered(operand.batch, operand.lines * bytes.copy_pitch)};
  return {bytes.copy == 0 ? operand : copy,
          renumbered(operand.batch, operand.lines),
          offsets,
          cuts,
          candidates,
          pitch};
}

}  // namespace

bool multiply_if_it_pays(const Product& product, const PrunedPlan& plan, const Steps& steps,
                         BlockKernel* dense, const Host& host) {
  const Look look = look_at(product, plan, steps, host);
  const pruning::Verdict verdict = look.verdict;
  const char* const offsets = look.offsets;
  if (verdict.prunes == 0) return false;

  const auto lists_of = [&](const Operand& operand, const char* own_offsets) {
    return allocate_lists(product, operand, plan.list_pitch(),
                          verdict.has_offsets ? own_offsets : nullptr, host);
  };
  const Work work{
      product,
      {lists_of(product.a, offsets), lists_of(product.b, offsets + padded_line_bytes(product))},
      verdict.rank,
      plan.layout,
      dense};
  const int workers = plan.blocks.workers;
  char* const scratch = static_cast<char*>(host.allocate(workers * plan.layout.bytes));

  for (const int side : {0, 1}) {
    const Operand& operand = side == 0 ? product.a : product.b;
    const BatchLayout batches = split_by_broadcast(operand.batch).distinct;
    const Cut lines(operand.lines, kSelectedLines, kSelectedLines);
    run_tasks(host, workers, batches.count() * lines.parts(), [&](int worker, Size task) {
      steps.select(work, side, batches.offset(task / lines.parts()),
                   lines.part(task % lines.parts()), scratch + worker * plan.layout.bytes);
    });
  }
  run_tasks(host, workers, plan.blocks.blocks(), [&](int worker, Size task) {
    steps.multiply(work, plan.blocks.block(task), scratch + worker * plan.layout.bytes);
  });
  return true;
}

}  // namespace tropical::cpu::pruned
