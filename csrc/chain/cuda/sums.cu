// Chooses the kernels of the forward algorithm and its derivatives, and hands decoding on.
#include "chain/cuda/arcs.cuh"
#include "chain/cuda/few_states.cuh"
#include "chain/cuda/kernels.cuh"
#include "chain/cuda/many_states.cuh"
#include "chain/cuda/narrow_band.cuh"

namespace tropical::cuda {
namespace {

template <class R, int Width>
__global__ void __launch_bounds__(kFewStatesThreads)
    step_few_states(const __grid_constant__ R recurrence) {
  Lane<R, Width>(recurrence).go_forward();
}

struct SumKernels : ChainLauncher {
  // With few states a table pays only if it stays in registers.
  static bool takes_table(const chain::Sequences& sequences) {
    return sequences.states > kMostFewStates || !sequences.transitions.varies_in_time();
  }
  static bool repays_table(const chain::Sequences& sequences) { return takes_table(sequences); }

  // The probes must leave room on the device to gain from their blocks.
  bool repays_time_blocks(const chain::Sequences& sequences) const {
    constexpr Size kFewestSteps = 1024;
    const Size lanes = sequences.count * (sequences.states + 1) * sequences.states;
    return sequences.steps >= kFewestSteps && lanes <= Size{device.multiprocessors} * kWarpSize;
  }

  template <class R>
  void step_through(const R& recurrence) const {
    if (!recurrence.table.exists() || !takes_table(recurrence.sequences)) {
      if (!chain::chosen(overrides.table, true) || !launch_narrow_band(recurrence, stream)) {
        launch_by_arcs(recurrence, device, stream);
      }
    } else if (recurrence.sequences.states > kMostFewStates) {
      launch_many_states<double>(recurrence, allocate, device, stream);
    } else {
      with_narrowest_width<4, 8, 16, 32, 48, 64>(recurrence, [&]<int Width>(Grid grid) {
        launch_kernel(step_few_states<R, Width>, grid, kFewStatesThreads, stream, recurrence);
      });
    }
  }

  template <class R>
  void find_transfers(const R& recurrence) const {
    step_through(recurrence);
  }
};

void run(const chain::Decoding& problem, const SumKernels& kernels) { decode(problem, kernels); }

}  // namespace

void run(const chain::Task& task, const chain::Overrides& overrides, const Allocate& allocate,
         const Device& device, void* stream) {
  const SumKernels kernels{{overrides, allocate, device, stream}};
  std::visit([&](const auto& own) { run(own, kernels); }, task);
}

}  // namespace tropical::cuda
