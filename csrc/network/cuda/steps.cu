// Launches the kernels that only a network's steps use.
#include <utility>

#include "network/cuda/beam_kernels.cuh"
#include "network/cuda/narrow_kernel.cuh"
#include "network/cuda/steps.h"
#include "platform/cuda/launch.cuh"

namespace tropical::cuda {
namespace {

using network::kHasVariants;

template <class Scoring, int Columns = kMostColumns>
auto kernel_for(int columns, bool with_indices) -> void (*)(NarrowLaunch) {
  if constexpr (!kHasVariants<Scoring>) {
    return narrow_step<Scoring, 0, true>;
  } else {
    if constexpr (Columns > 0) {
      if (columns < Columns) return kernel_for<Scoring, Columns / 2>(columns, with_indices);
    }
    return with_indices ? narrow_step<Scoring, Columns, true>
                        : narrow_step<Scoring, Columns, false>;
  }
}

constexpr Size kEnoughThreads = Size{1} << 17;
constexpr int kBacktrackWarps = 16;

// A warp's lanes take neighbouring outputs, and the warps share each wave's chains.
__global__ void __launch_bounds__(kBacktrackWarps* kWarpSize)
    backtrack_in_waves(const __grid_constant__ network::Backtrack given) {
  const network::Backtrack& backtrack = in_shared_memory(given);
  const Size output = Size{blockIdx.x} * kWarpSize + lane_id();
  const int warps = blockDim.x / kWarpSize;
  for (int chain = 0, first = 0, turn = 0; chain < backtrack.chain_count; ++chain) {
    const auto [end, ends_wave] = backtrack.chains[chain];
    if (turn == warp_id() && output < backtrack.outputs) backtrack.follow(output, first, end);
    if (ends_wave) __syncthreads();
    turn = ends_wave || turn + 1 == warps ? 0 : turn + 1;
    first = end;
  }
}

template <class Body>
struct NumbersLaunch {
  Body body;
  Size count;
};
static_assert(sizeof(NumbersLaunch<network::Backtrack>) <= kMostArgumentBytes);

template <class Body>
__global__ void visit_numbers(const __grid_constant__ NumbersLaunch<Body> launch) {
  const Size number = Size{blockIdx.x} * blockDim.x + threadIdx.x;
  if (number < launch.count) launch.body(number);
}

// For visit_bodies: calls body(number) for each number below `count`, with a thread for each.
struct InThreads {
  void* stream;

  template <class Body>
  void operator()(const Body& body, Size count, double /*terms*/) const {
    constexpr int kThreads = 128;
    launch_kernel(visit_numbers<Body>, {ceil_div(count, kThreads)}, kThreads, stream,
                  NumbersLaunch<Body>{body, count});
  }
};

}  // namespace

void run(const network::NarrowStep& step, void* stream) {
  network::visit_step_scoring(step.dtype, step.semiring, step.is_bounded, [&]<class S>(S scoring) {
    const NarrowPlan plan = plan_narrow(step, kHasVariants<S>);
    NarrowLaunch launch{step.buffers, step.k, scoring.minimizes, {}, plan.patches};
    if (plan.swaps_inputs) {
      std::swap(launch.buffers.a, launch.buffers.b);
      std::swap(launch.k.stride.of[kA], launch.k.stride.of[kB]);
    }
    const bool with_indices = step.buffers.indices.data != nullptr;
    const auto kernel =
        or_users(kernel_for<S>(plan.patches.columns, with_indices), step.user,
                 "narrow_step<UserScoring, #, #>", plan.patches.columns, with_indices);
    for (const StepOffsets& origin : plan.origins) {
      launch.origin = origin;
      launch_kernel(kernel, {ceil_div(plan.patches.threads, kNarrowThreads)}, kNarrowThreads,
                    stream, launch);
    }
  });
}

void run(const network::Backtrack& backtrack, void* stream) {
  const Size warps =
      backtrack.outputs > kEnoughThreads ? 1 : min(backtrack.chain_count, kBacktrackWarps);
  if (warps == 1) return InThreads{stream}(backtrack, backtrack.outputs, backtrack.count);
  launch_kernel(backtrack_in_waves, {ceil_div(backtrack.outputs, kWarpSize)}, warps * kWarpSize,
                stream, backtrack);
}

void run(const network::Draw& draw, void* stream) {
  network::visit_bodies(draw, InThreads{stream});
}

void run(const network::BeamStep& beam, void* stream) {
  network::visit_entry_type(beam, [&]<class T>(T) {
    if (const Size branches = beam.branches(); branches > 0 && branches <= kMostBranchesInBlock) {
      return launch_kernel(branch_in_block<T>, {beam.candidates.outputs}, branches, stream, beam);
    }
    network::visit_bodies<T>(beam, InThreads{stream}, [&](network::Candidates& lists, Size kept) {
      select_best(lists, kept, InThreads{stream});
    });
  });
}

void run(const network::SpectrumStep& spectra, void* stream) {
  network::visit_bodies(spectra, kEnoughThreads, InThreads{stream});
}

}  // namespace tropical::cuda
