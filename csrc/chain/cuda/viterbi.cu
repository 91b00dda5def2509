// Chooses the kernels that decode sequences.
#include "chain/cuda/band.cuh"
#include "chain/cuda/few_states.cuh"
#include "chain/cuda/kernels.cuh"
#include "chain/cuda/many_states.cuh"
#include "chain/cuda/trace_back.cuh"

namespace tropical::cuda {
namespace {

using chain::BestScores;
using chain::Decoding;

// Each lane loads its predecessors of several steps at once. They pass through shared memory.
template <class Lane>
__device__ void go_back(const Predecessors& kept, const Lane& lane, double alpha) {
  constexpr int kChunk = 32;
  __shared__ unsigned char chunk[kChunk][kFewStatesThreads];
  const Decoding& problem = kept.problem;
  const chain::Run& run = lane.run();
  if (lane.is_active(0)) alpha += problem.final.at(run.sequence, 0, lane.state());
  auto best = best_of_lanes<min(Lane::kLanes, kWarpSize)>(Winner<double>{alpha, lane.state()});
  if constexpr (Lane::kLanes > kWarpSize) {
    __shared__ Winner<double> of_warps[2];
    if (lane_id() == 0) of_warps[warp_id()] = best;
    __syncthreads();
    best = better_of(of_warps[0], of_warps[1]);
  }
  const bool writes = lane.has_run() && lane.state() == 0;
  const Size used = problem.conclude(run.sequence, run.length, best.score, writes);
  Size* const path = problem.paths + run.sequence * problem.steps;
  int state = best.k;
  for (Size first = lane.most_turns() / kChunk * kChunk; first >= 0; first -= kChunk) {
    const auto count = static_cast<int>(max<Size>(min<Size>(used - first, kChunk), 0));
    const int loaded = lane.is_active(0) ? count : 0;
    const unsigned char* const own = kept.row(run.sequence, first) + lane.state();
    int predecessors[kChunk];
    unrolled<kChunk>([&](int i) {
      predecessors[i] = i < loaded && (i > 0 || first > 0) ? own[i * problem.states] : 0;
    });
    Lane::wait();
    unrolled<kChunk>([&](int i) { chunk[i][threadIdx.x] = predecessors[i]; });
    Lane::wait();
    if (!writes) continue;
#pragma unroll 4
    for (int i = count - 1; i >= 0; --i) {
      path[first + i] = state;
      state = chunk[i][threadIdx.x + state];
    }
  }
  if (!lane.has_run()) return;
  for (Size step = used + lane.state(); step < problem.steps; step += Lane::kLanes) {
    path[step] = kNoWinner;
  }
}

// A whole sequence goes forward and back in one launch.
template <int Width, class Varying>
__global__ void __launch_bounds__(kFewStatesThreads)
    decode_few_states(const __grid_constant__ Predecessors kept) {
  Lane<BestScores<double>, Width, Varying> lane(kept.recurrence);
  const chain::Run& run = lane.run();
  const bool keeps = kept.predecessors != nullptr;
  const double alpha =
      lane.go_forward(keeps ? kept.row(run.sequence, run.first) + lane.state() : nullptr);
  if (kept.recurrence.values == nullptr && keeps) go_back(kept, lane, alpha);
}

// Makes the entries of each row adjacent. A thread takes one.
template <class T>
struct RowCopy {
  chain::Transitions from;
  Size matrices_per_family;
  T* copy;

  __device__ void operator()(Size item) const {
    const Size row = item / from.states;
    const Size number = row / from.states;
    const Size matrix = from.matrix(number / matrices_per_family, number % matrices_per_family + 1);
    copy[item] = from.scores.as<T>()[matrix + from.entry(row % from.states, item % from.states)];
  }
};

class Decoder : public ChainLauncher {
 public:
  Decoder(const ChainLauncher& launcher, const Decoding& problem)
      : ChainLauncher(launcher), problem_(problem) {}

  void run() {
    if (problem_.tries_float32()) {
      auto recurrence = recurrence_of<float>(problem_, *this);
      recurrence.values = static_cast<float*>(alphas());
      if (has_table()) {
        recurrence.table = table();
        launch_many_states<float>(recurrence, allocate, device, stream);
      } else if (!chain::chosen(overrides.table, true) || !launch_over_band(recurrence, stream)) {
        launch_by_arcs(recurrence, device, stream);
      }
      Size* const undecided = take<Size>(problem_.count);
      trace<float>(Tracing<float>{problem_, recurrence.values, undecided});
      problem_ = problem_.second_pass(undecided);
    }
    keeps_moves(problem_, overrides) ? align(problem_, *this) : run_in_float64();
  }

  void find_transfers(const BestScores<double>& recurrence) const {
    step_through({problem_, recurrence});
  }

 private:
  bool has_table() const { return problem_.is_dense() && chain::chosen(overrides.table, true); }

  bool has_few_states() const {
    const bool varies = problem_.transitions.varies_in_time();
    return has_table() && problem_.states <= (varies ? kWarpSize : kMostFewStates);
  }

  // Both passes use the same memory.
  void* alphas() {
    const bool is_single = problem_.tries_float32() && keeps_moves(problem_, overrides);
    if (alphas_ == nullptr) {
      alphas_ = take<float>(is_single ? 1 : 2, problem_.steps, problem_.count, problem_.states);
    }
    return alphas_;
  }

  // The kernel for many states gains from adjacent entries, if it reads them often.
  chain::Table table() {
    constexpr Size kFewestUses = 8;
    const chain::Transitions& all = problem_.transitions;
    if (table_.exists()) return table_;
    table_ = {all};
    if (has_few_states() || all.to_stride <= 1 || uses_of_each_matrix(problem_) < kFewestUses) {
      return table_;
    }
    const Size steps = all.varies_in_time() ? problem_.steps - 1 : 1;
    const Size entries = Size{all.states} * all.states;
    const auto copy = [&]<class T>(T) {
      T* const rows = take<T>(problem_.families(), steps, entries);
      for_each(RowCopy<T>{all, steps, rows}, problem_.families() * steps * entries);
      table_.scores.data = rows;
    };
    all.scores.is_wide ? copy(0.0) : copy(0.0F);
    table_.family_stride = steps * entries;
    table_.step_stride = all.varies_in_time() ? entries : 0;
    table_.from_stride = all.states;
    table_.to_stride = 1;
    return table_;
  }

  void run_in_float64() {
    Predecessors kept{problem_, recurrence_of<double>(problem_, *this)};
    BestScores<double>& recurrence = kept.recurrence;
    problem_.transitions = recurrence.sequences.transitions;
    if (has_table()) recurrence.table = table();
    cut_if_long(problem_, recurrence, *this);
    const Size blocks = recurrence.runs();
    if (problem_.k == 1 && has_few_states()) {
      kept.predecessors = take<unsigned char>(problem_.count, problem_.steps, problem_.states);
      if (blocks == problem_.count) return step_through(kept);
    }
    recurrence.values = static_cast<double*>(alphas());
    step_through(kept);
    if (problem_.k > 1) return find_k_best(problem_, recurrence, *this);
    if (kept.predecessors == nullptr) {
      const Tracing<double> tracing{problem_, recurrence.values};
      return problem_.transitions.scores.is_wide ? trace<double>(tracing) : trace<float>(tracing);
    }
    kept.origins = take<unsigned char>(blocks, problem_.states);
    for_each(FindOrigins{kept}, blocks * problem_.states);
    for_each_team(FindEnds{kept}, problem_.count);
    for_each(FillBlocks{kept}, blocks);
  }

  void step_through(const Predecessors& kept) const {
    const BestScores<double>& recurrence = kept.recurrence;
    const bool is_wide = recurrence.table.scores.is_wide;
    if (!has_table()) {
      launch_by_arcs(recurrence, device, stream);
    } else if (!has_few_states()) {
      is_wide ? launch_many_states<double>(recurrence, allocate, device, stream)
              : launch_many_states<float>(recurrence, allocate, device, stream);
    } else if (recurrence.table.varies_in_time()) {
      with_narrowest_width<4, 8, 16, 32>(recurrence, [&]<int Width>(Grid grid) {
        launch_kernel(is_wide ? decode_few_states<Width, double> : decode_few_states<Width, float>,
                      grid, kFewStatesThreads, stream, kept);
      });
    } else {
      with_narrowest_width<2, 4, 8, 16, 32, 40, 48, 64>(recurrence, [&]<int Width>(Grid grid) {
        launch_kernel(decode_few_states<Width, void>, grid, kFewStatesThreads, stream, kept);
      });
    }
  }

  template <class T, class Score>
  void trace(const Tracing<Score>& tracing) const {
    const auto arcs = static_cast<Size>(problem_.transitions.arcs());
    const Size warps =
        min<Size>(ceil_div(arcs + 1, kTraceArcsPerThread * kWarpSize + 1), kMostStepWarps);
    launch_kernel(trace_back<T, Score>, {problem_.count}, static_cast<int>(warps) * kWarpSize,
                  stream, tracing);
  }

  Decoding problem_;
  chain::Table table_{};
  void* alphas_ = nullptr;
};

}  // namespace

void decode(const Decoding& problem, const ChainLauncher& launcher) {
  Decoder(launcher, problem).run();
}

}  // namespace tropical::cuda
