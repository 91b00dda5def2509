// Viterbi for more states than a warp has lanes. One kernel computes the alphas of all steps, and a
// second traces the best paths back through them.
//
// A block owns a group of sequences that share their transitions, and a tile of next states, one to
// a lane. So a warp reads a stretch of a row of transitions once, and uses it for the whole group,
// whose previous alphas are broadcast from shared memory. Warps share out the previous states too,
// which keeps many loads in flight, and merge their maxima at the end.
#include <cooperative_groups.h>

#include "chain/cuda/viterbi.h"
#include "platform/cuda/launch.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

struct Steps : Sequences {
  StepPlan plan;
  void* alphas;  // Laid out by Sequences::position.
  // In float32, the best alpha of each 32 states, by as_ordered: steps x count x warps_across.
  // A block that owns all states keeps them in shared memory.
  int* peaks;
  int warps_across = static_cast<int>(ceil_div(states, kWarpSize));
};

// Maps the bits of floats to integers of the same order, and back. A warp finds the maximum of
// integers in one instruction.
__device__ __forceinline__ int as_ordered(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

__device__ __forceinline__ int best_of_warp(int key) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, key);
#else
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    key = max(key, __shfl_xor_sync(kWholeWarp, key, distance));
  }
  return key;
#endif
}

// Score is float for the first pass of sequences.h, or double.
template <class T, class Score, int Group, bool IsTiled>
class StepBlock {
 public:
  using Scores = Vector<Score, Group>;

  // `shared` has Scores for each thread.
  __device__ StepBlock(const Steps& problem, unsigned task, Scores* shared)
      : problem_(problem), shared_(shared) {
    const StepPlan& plan = problem.plan;
    const Transitions& transitions = problem.transitions;
    const unsigned group = task / static_cast<unsigned>(plan.tiles);
    const unsigned family = group / static_cast<unsigned>(plan.groups_per_family);
    const Size place = (group - family * plan.groups_per_family) * Group;
    first_sequence_ = family * transitions.sharers + place;
    members_ = static_cast<int>(min<Size>(Group, transitions.sharers - place));
    columns_ = plan.column_warps * kWarpSize;
    split_ = threadIdx.x / columns_;
    state_ = (task - group * plan.tiles) * columns_ + threadIdx.x % columns_;
    column_ = static_cast<const T*>(transitions.data) + family * transitions.family_stride +
              min(state_, problem.states - 1) * transitions.to_stride;
  }

  // The longest of the group's sequences.
  __device__ Size length() const {
    Size longest = 0;
#pragma unroll
    for (int member = 0; member < Group; ++member) {
      if (member < members_) longest = max(longest, problem_.length(first_sequence_ + member));
    }
    return longest;
  }

  __device__ void run(Size step) const {
    step == 0 ? start() : advance(step);
    __syncthreads();
  }

 private:
  __device__ Score& alpha(int member, Size step, Size state) const {
    const Size position = problem_.position(first_sequence_ + member, step, state);
    return static_cast<Score*>(problem_.alphas)[position];
  }

  __device__ bool has_state() const { return state_ < problem_.states; }

  __device__ int* peaks(int member, Size step) const {
    if constexpr (IsTiled) {
      return problem_.peaks +
             (step * problem_.count + first_sequence_ + member) * problem_.warps_across;
    } else {
      __shared__ int last_two_steps[2][Group][kMostStepWarps];
      return last_two_steps[step & 1][member];
    }
  }

  // The whole warp must call this, with the same member.
  __device__ void write(int member, Size step, Score score) const {
    if (has_state()) alpha(member, step, state_) = score;
    if constexpr (is_same_v<Score, float>) {
      const int peak =
          best_of_warp(has_state() ? as_ordered(__float_as_int(score)) : lowest<int>());
      if (threadIdx.x % kWarpSize == 0) {
        peaks(member, step)[static_cast<unsigned>(state_) / kWarpSize] = peak;
      }
    }
  }

  __device__ void start() const {
    for (int member = split_; member < members_; member += problem_.plan.splits) {
      write(member, 0,
            has_state() ? problem_.first_alpha<T, Score>(first_sequence_ + member, state_) : 0);
    }
  }

  // What a member's new alpha needs from memory, besides its maximum.
  struct Inputs {
    Widened<T> emission;
    int peak;  // The maximum of this over a warp is the previous step's best alpha.
  };

  __device__ Inputs inputs(int member, Size step) const {
    Inputs own{0, lowest<int>()};
    if (member >= members_) return own;
    if (has_state())
      own.emission = problem_.emissions.at<T>(first_sequence_ + member, step, state_);
    if constexpr (is_same_v<Score, float>) {
      const int* const before = peaks(member, step - 1);
      const int lane = threadIdx.x % kWarpSize;
      if (lane < problem_.warps_across) own.peak = before[lane];
#pragma unroll 1
      for (int i = lane + kWarpSize; IsTiled && i < problem_.warps_across; i += kWarpSize) {
        own.peak = max(own.peak, before[i]);
      }
    }
    return own;
  }

  __device__ void advance(Size step) const {
    const int splits = problem_.plan.splits;
    Inputs own = inputs(split_, step);  // Early, to hide the wait.
    Scores best;
#pragma unroll
    for (Score& score : best.entries) score = lowest<T>();
    const int rows = splits * problem_.plan.rows_per_split;
    for (Size first = 0; first < problem_.states; first += rows) {
      reduce_rows(step, first, static_cast<int>(min<Size>(rows, problem_.states - first)), best);
    }
    Score* const maxima = shared_->entries;  // Group x splits x columns.
#pragma unroll
    for (int member = 0; member < Group; ++member) {
      maxima[member * blockDim.x + threadIdx.x] = best.entries[member];
    }
    __syncthreads();
    for (int member = split_; member < members_; member += splits) {
      const Score* const rivals = maxima + member * blockDim.x + threadIdx.x - split_ * columns_;
      Score merged = lowest<T>();
#pragma unroll 8
      for (int split = 0; split < splits; ++split)
        merged = maximum(merged, rivals[split * columns_]);
      if constexpr (is_same_v<Score, float>) {
        merged = alpha_sum(merged, -__int_as_float(as_ordered(best_of_warp(own.peak))));
      }
      write(member, step, alpha_sum<Score>(merged, own.emission));
      own = inputs(member + splits, step);
    }
  }

  __device__ void reduce_rows(Size step, Size first, int rows, Scores& best) const {
    if (threadIdx.x < rows) {
      const Score* own = &alpha(0, step - 1, first + threadIdx.x);
      Scores before;
#pragma unroll
      for (int member = 0; member < Group; ++member, own += problem_.states) {
        before.entries[member] = member == 0 || member < members_ ? *own : 0;
      }
      shared_[threadIdx.x] = before;
    }
    __syncthreads();
    const Transitions& transitions = problem_.transitions;
    const int share = problem_.plan.rows_per_split;
    const int end = min(rows, (split_ + 1) * share);
    int row = split_ * share;
    const T* entry =
        column_ + (step - 1) * transitions.step_stride + (first + row) * transitions.from_stride;
    for (; row + kRowsInFlight <= end; row += kRowsInFlight)
      reduce<kRowsInFlight>(row, entry, best);
#pragma unroll 1
    for (; row + 4 <= end; row += 4) reduce<4>(row, entry, best);
#pragma unroll 1
    for (; row < end; ++row) reduce<1>(row, entry, best);
    __syncthreads();
  }

  template <int Rows>
  __device__ void reduce(int first_row, const T*& entry, Scores& best) const {
    T entries[Rows];
#pragma unroll
    for (int row = 0; row < Rows; ++row, entry += problem_.transitions.from_stride) {
      entries[row] = load_read_only(entry);
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const Scores before = shared_[first_row + row];
#pragma unroll
      for (int member = 0; member < Group; ++member) {
        best.entries[member] = maximum(
            best.entries[member], alpha_sum<Score>(before.entries[member], widen(entries[row])));
      }
    }
  }

  static constexpr int kRowsInFlight = 64 / sizeof(Score);

  const Steps& problem_;
  Scores* shared_;
  const T* column_;
  Size first_sequence_;
  Size state_;
  int members_;
  int columns_;
  int split_;
};

// Where a group has several tiles, the launch is cooperative, and all blocks meet after each step.
template <class T, class Score, int Group, bool IsTiled>
__global__ void __launch_bounds__(kMostStepThreads, 1)
    run_steps(const __grid_constant__ Steps problem) {
  extern __shared__ __align__(kVectorBytes) unsigned char step_memory[];
  using Block = StepBlock<T, Score, Group, IsTiled>;
  auto* const shared = reinterpret_cast<typename Block::Scores*>(step_memory);
  if constexpr (IsTiled) {
    bool has_work = false;
    for (Size i = threadIdx.x; i < problem.count; i += blockDim.x)
      has_work |= problem.length(i) > 0;
    if (__syncthreads_or(has_work) == 0) return;
    for (Size step = 0; step < problem.steps; ++step) {
      for (unsigned task = blockIdx.x; task < problem.plan.tasks(); task += gridDim.x) {
        const Block block(problem, task, shared);
        if (step < block.length()) block.run(step);
      }
      cooperative_groups::this_grid().sync();
    }
  } else {
    const Block block(problem, blockIdx.x, shared);
    const Size length = block.length();
    for (Size step = 0; step < length; ++step) block.run(step);
  }
}

constexpr int kTraceStatesPerThread = 4;

struct Tracing : Decoding {
  void* alphas;
  // The float32 pass leaves here the length of each sequence that must be redone in float64, and 0
  // for the others. Null if there is only one pass.
  Size* undecided;
};

// Every thread gets the best of term(0) ... term(states - 1). Successive calls must alternate
// between two `finalists`, which spares a second barrier.
template <class Score, class Term>
__device__ __forceinline__ Winner<Score> best_of_block(Size states, const Term& term,
                                                       Winner<Score>* finalists) {
  // A thread with nothing better than -inf names state 0, which is right if no other has.
  Winner<Score> best{lowest<Score>(), 0};
  for (Size first = threadIdx.x; first < states; first += kTraceStatesPerThread * blockDim.x) {
    Score terms[kTraceStatesPerThread];
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      terms[i] = term(min<Size>(first + i * blockDim.x, states - 1));
    }
#pragma unroll
    for (int i = 0; i < kTraceStatesPerThread; ++i) {
      if (beats(terms[i], best.score)) {
        best = {terms[i], static_cast<int>(min<Size>(first + i * blockDim.x, states - 1))};
      }
    }
  }
  best = best_of_lanes<kWarpSize>(best);
  if (blockDim.x == kWarpSize) return best;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) finalists[threadIdx.x / kWarpSize] = best;
  __syncthreads();
  return best_of_lanes<kWarpSize>(finalists[min(lane, blockDim.x / kWarpSize - 1)]);
}

// One warp fetches the steps of a written path side by side, and sums them in order.
template <class T>
__device__ void rescore(const Tracing& problem, Size sequence, Size length) {
  __shared__ PathStep fetched[kWarpSize];
  PathScore score;
  for (Size first = 0; first <= length; first += kWarpSize) {
    const int count = static_cast<int>(min<Size>(kWarpSize, length + 1 - first));
    if (threadIdx.x < count) {
      fetched[threadIdx.x] = problem.path_step<T>(sequence, length, first + threadIdx.x,
                                                  static_cast<const float*>(problem.alphas));
    }
    __syncwarp();
#pragma unroll 8
    for (int i = 0; i < count; ++i) score.add(fetched[i]);
    __syncwarp();
  }
  problem.conclude<T>(sequence, length, score.total(), threadIdx.x == 0);
  if (threadIdx.x == 0 && score.is_trusted()) problem.undecided[sequence] = 0;
}

// A block owns a sequence, and at each step searches the predecessors of the path's state.
template <class T, class Score>
__global__ void __launch_bounds__(kMostStepThreads)
    trace_back(const __grid_constant__ Tracing problem) {
  __shared__ Winner<Score> finalists[2][kMostStepWarps];
  const Size sequence = blockIdx.x;
  const Size length = problem.length(sequence);
  if (is_same_v<Score, double> && problem.undecided != nullptr && length == 0) return;
  const auto alphas_at = [&](Size step) {
    return static_cast<const Score*>(problem.alphas) + problem.position(sequence, step, 0);
  };

  const Score* const last = alphas_at(max<Size>(length - 1, 0));
  const auto total = [&](Size state) {
    return length == 0 ? 0 : last[state] + problem.final.at<T>(sequence, 0, state);
  };
  auto best = best_of_block(problem.states, total, finalists[length & 1]);
  const Size path_length = problem.conclude<T>(sequence, length, best.score, threadIdx.x == 0);
  Size* const path = problem.paths + sequence * problem.steps;
  for (Size step = path_length + threadIdx.x; step < problem.steps; step += blockDim.x) {
    path[step] = kNoWinner;
  }

  const Transitions& transitions = problem.transitions;
  const T* const matrices = transitions.matrix<T>(sequence, 1);
  for (Size step = path_length - 1; step >= 0; --step) {
    if (threadIdx.x == 0) path[step] = best.k;
    if (step == 0) break;
    const Score* const before = alphas_at(step - 1);
    const T* const column =
        matrices + (step - 1) * transitions.step_stride + best.k * transitions.to_stride;
    const auto term = [&](Size from) {
      return before[from] + widen(column[from * transitions.from_stride]);
    };
    best = best_of_block(problem.states, term, finalists[step & 1]);
  }

  if constexpr (is_same_v<Score, float>) {
    if (threadIdx.x == 0) problem.undecided[sequence] = length;
    __syncwarp();
    if (threadIdx.x < kWarpSize && path_length > 0) rescore<T>(problem, sequence, path_length);
  }
}

namespace {

template <class T, class Score, int Group>
void launch_steps(const Steps& steps, const Device& device, void* stream) {
  const StepPlan& plan = steps.plan;
  const int threads = plan.column_warps * plan.splits * kWarpSize;
  const int shared_bytes = threads * Group * sizeof(Score);
  if (plan.tiles == 1) {
    return launch_kernel(run_steps<T, Score, Group, false>, {plan.groups}, threads, stream, steps,
                         shared_bytes);
  }
  launch_cooperatively(run_steps<T, Score, Group, true>, plan.tasks(), threads, device, stream,
                       steps, shared_bytes);
}

template <class T, class Score>
void run_pass(const Tracing& problem, int* peaks, const Device& device, void* stream) {
  const Steps steps{problem, plan_steps(problem, sizeof(Score), device), problem.alphas, peaks};
  steps.plan.group == 1
      ? launch_steps<T, Score, 1>(steps, device, stream)
      : launch_steps<T, Score, kGroupBytes / sizeof(Score)>(steps, device, stream);
  const Size warps =
      min<Size>(ceil_div(problem.states, kTraceStatesPerThread * kWarpSize), kMostStepWarps);
  launch_kernel(trace_back<T, Score>, {problem.count}, static_cast<int>(warps) * kWarpSize, stream,
                problem);
}

}  // namespace

void decode_in_blocks(const Decoding& decoding, void* alphas, Size* undecided, const Device& device,
                      void* stream) {
  visit_type(FloatTypes{}, static_cast<int>(decoding.dtype), [&]<class T>(T) {
    if (!decoding.tries_float32()) {
      return run_pass<T, double>({decoding, alphas, nullptr}, nullptr, device, stream);
    }
    if constexpr (!is_same_v<T, double>) {
      int* const spare_half = static_cast<int*>(alphas) + decoding.position(0, decoding.steps, 0);
      run_pass<T, float>({decoding, alphas, undecided}, spare_half, device, stream);
      run_pass<T, double>({decoding.with_lengths(undecided), alphas, undecided}, nullptr, device,
                          stream);
    }
  });
}

}  // namespace tropical::cuda
