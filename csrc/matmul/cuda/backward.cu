// Launches the backward kernels as a plan says.
#include <cstdint>

#include "contract/cuda/merge_splits.cuh"
#include "matmul/cuda/backward.cuh"
#include "matmul/cuda/multiply.h"

namespace tropical::cuda {
namespace {

// Whether rows of outputs can be read as vectors. Only built for the int16 indices of autograd.
bool can_read_runs(const Scatter& scatter) {
  const auto aligned = [](const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % kVectorBytes == 0;
  };
  return scatter.own_is_left && scatter.indices.bytes == sizeof(short) &&
         scatter.other.lines % kOutputsInRun == 0 && aligned(scatter.output_gradients) &&
         aligned(scatter.indices.data);
}

template <class Scoring>
void sum_in_shared(ScatterLaunch& launch, const Device& device, void* stream) {
  const Group& group = launch.plan.group;
  launch.group_lines = Divisor(group.lines);
  launch.groups_in_matrix = Divisor(ceil_div(launch.scatter.gradient.lines, group.lines));
  launch.reads_runs = can_read_runs(launch.scatter);
  const bool is_private = launch.plan.summing == Summing::kPrivate;
  const auto kernel =
      or_users(is_private ? scatter_in_shared<Scoring, true> : scatter_in_shared<Scoring, false>,
               launch.scatter.user, "scatter_in_shared<UserScoring, #>", is_private);
  // Always the device's limit, so that one host thread cannot lower it under another's launch.
  if (group.shared_bytes > kModestSharedBytes) allow_shared_bytes(kernel, device.shared_bytes);
  const Size groups = ceil_div(launch.matrices, group.matrices) * launch.groups_in_matrix.value();
  launch_kernel(kernel, {groups, launch.plan.parts}, group.threads, stream, launch,
                group.shared_bytes);
}

template <class Scoring>
void sum_in_global(const ScatterLaunch& launch, void* stream) {
  const Scatter& scatter = launch.scatter;
  fill_with_zeros(launch.partials ? launch.partials : scatter.gradient.data,
                  launch.plan.parts * launch.entries * widened_size(scatter.dtype), stream);
  const bool by_line = launch.plan.summing == Summing::kByLine;
  const Size threads =
      by_line ? launch.matrices * scatter.gradient.lines * kWarpSize : scatter.outputs();
  const auto kernel =
      by_line
          ? or_users(scatter_by_line<Scoring>, scatter.user, "scatter_by_line<UserScoring>")
          : or_users(scatter_by_output<Scoring>, scatter.user, "scatter_by_output<UserScoring>");
  launch_kernel(kernel, {ceil_div(threads, kScatterThreads), launch.plan.parts}, kScatterThreads,
                stream, launch);
}

}  // namespace

void scatter_both_gradients(const Scatter& left, void* right_gradient, Size matrices_in_block,
                            void* stream) {
  dispatch(left, [&]<class Scoring>(Scoring scoring) {
    const BothLaunch launch{left,
                            right_gradient,
                            scoring.minimizes,
                            left.batches.distinct.count(),
                            static_cast<int>(matrices_in_block),
                            SmallDivisor(left.own.lines),
                            SmallDivisor(left.other.lines)};
    const auto built_in = left.indices.bytes == sizeof(short) ? scatter_both<Scoring, short>
                          : left.indices.bytes == sizeof(int) ? scatter_both<Scoring, int>
                                                              : scatter_both<Scoring, Size>;
    const auto kernel =
        or_users(built_in, left.user, "scatter_both<UserScoring, Signed<#>>", left.indices.bytes);
    launch_kernel(kernel, {ceil_div(launch.matrices, matrices_in_block)}, kBothThreads, stream,
                  launch, static_cast<int>(shared_bytes_for_both(left, matrices_in_block)));
  });
}

void scatter_gradient(const Scatter& scatter, const ScatterPlan& plan, const Device& device,
                      void* scratch, void* stream) {
  dispatch(scatter, [&]<class Scoring>(Scoring scoring) {
    ScatterLaunch launch{.scatter = scatter,
                         .plan = plan,
                         .minimizes = scoring.minimizes,
                         .partials = scratch,
                         .entries = scatter.entries(),
                         .matrices = scatter.batches.distinct.count(),
                         .senders = scatter.senders(),
                         .other_lines = Divisor(scatter.other.lines)};
    if (plan.summing == Summing::kPrivate || plan.summing == Summing::kShared) {
      sum_in_shared<Scoring>(launch, device, stream);
    } else {
      sum_in_global<Scoring>(launch, stream);
    }
    if (scratch == nullptr) return;
    using T = typename Scoring::Entry;
    launch_merge(
        SplitGradient<T>{static_cast<const Widened<T>*>(scratch), launch.entries, plan.parts,
                         launch.entries, static_cast<T*>(scatter.gradient.data)},
        device, stream);
  });
}

}  // namespace tropical::cuda
