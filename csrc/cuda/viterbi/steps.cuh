// Computes the alphas of a range of steps, for more states than a warp has lanes.
//
// A block owns a group of sequences that share their transitions, and a tile of next states, one to
// a lane. So a warp reads a stretch of a row of transitions once, and uses it for the whole group,
// whose previous alphas are broadcast from shared memory. Warps share out the previous states too,
// which keeps many loads in flight, and merge their maxima at the end.
#pragma once

#include "../memory.cuh"
#include "../winner.cuh"
#include "plan.h"

namespace tropical::cuda {

struct Steps : Sequences {
  StepPlan plan;
  void* alphas;  // Laid out by Sequences::position.
  Size first_step;
  Size end_step;
};

template <class T, int Group>
class StepBlock {
 public:
  using Score = Widened<T>;

  struct alignas(lesser<int>(Group * sizeof(Score), kVectorBytes)) Scores {
    Score of[Group];
  };

  // `shared` has Scores for each thread.
  __device__ StepBlock(const Steps& problem, Scores* shared) : problem_(problem), shared_(shared) {
    const StepPlan& plan = problem.plan;
    const Transitions& transitions = problem.transitions;
    const unsigned group = blockIdx.x / static_cast<unsigned>(plan.tiles);
    const unsigned family = group / static_cast<unsigned>(plan.groups_per_family);
    const Size place = (group - family * plan.groups_per_family) * Group;
    first_sequence_ = family * transitions.sharers + place;
    members_ = static_cast<int>(lesser<Size>(Group, transitions.sharers - place));
    columns_ = plan.column_warps * kWarpSize;
    split_ = threadIdx.x / columns_;
    state_ = (blockIdx.x - group * plan.tiles) * columns_ + threadIdx.x % columns_;
    column_ = static_cast<const T*>(transitions.data) + family * transitions.family_stride +
              lesser(state_, problem.states - 1) * transitions.to_stride;
  }

  __device__ void run() const {
    Size longest = 1;
#pragma unroll
    for (int member = 0; member < Group; ++member) {
      if (member < members_) longest = greater(longest, problem_.length(first_sequence_ + member));
    }
    for (Size step = problem_.first_step; step < lesser(problem_.end_step, longest); ++step) {
      step == 0 ? start() : advance(step);
      __syncthreads();
    }
  }

 private:
  __device__ Score& alpha(int member, Size step, Size state) const {
    const Size position = problem_.position(first_sequence_ + member, step, state);
    return static_cast<Score*>(problem_.alphas)[position];
  }

  // Splits take turns at writing the members' alphas.
  __device__ bool writes(int member) const { return member < members_ && state_ < problem_.states; }

  __device__ void start() const {
    for (int member = split_; writes(member); member += problem_.plan.splits) {
      alpha(member, 0, state_) = problem_.first_alpha<T>(first_sequence_ + member, state_);
    }
  }

  __device__ Score emission(int member, Size step) const {
    return writes(member) ? problem_.emissions.at<T>(first_sequence_ + member, step, state_) : 0;
  }

  __device__ void advance(Size step) const {
    const int splits = problem_.plan.splits;
    Score emitted = emission(split_, step);  // Early, to hide the wait.
    Scores best;
#pragma unroll
    for (Score& score : best.of) score = lowest<T>();
    for (Size first = 0; first < problem_.states; first += blockDim.x) {
      fold_rows(step, first, static_cast<int>(lesser<Size>(blockDim.x, problem_.states - first)),
                best);
    }
    Score* const maxima = shared_->of;  // Group x splits x columns.
#pragma unroll
    for (int member = 0; member < Group; ++member) {
      maxima[member * blockDim.x + threadIdx.x] = best.of[member];
    }
    __syncthreads();
    for (int member = split_; writes(member); member += splits) {
      const Score* const rivals = maxima + member * blockDim.x + threadIdx.x - split_ * columns_;
      Score merged = lowest<T>();
#pragma unroll 8
      for (int split = 0; split < splits; ++split)
        merged = larger(merged, rivals[split * columns_]);
      alpha(member, step, state_) = merged + emitted;
      emitted = emission(member + splits, step);
    }
  }

  __device__ void fold_rows(Size step, Size first, int rows, Scores& best) const {
    if (threadIdx.x < rows) {
      Scores before;
#pragma unroll
      for (int member = 0; member < Group; ++member) {
        before.of[member] = alpha(lesser(member, members_ - 1), step - 1, first + threadIdx.x);
      }
      shared_[threadIdx.x] = before;
    }
    __syncthreads();
    const Transitions& transitions = problem_.transitions;
    const int share = (rows + problem_.plan.splits - 1) / problem_.plan.splits;
    const int end = lesser(rows, (split_ + 1) * share);
    int row = split_ * share;
    const T* entry =
        column_ + (step - 1) * transitions.step_stride + (first + row) * transitions.from_stride;
    for (; row + kRowsInFlight <= end; row += kRowsInFlight) fold<kRowsInFlight>(row, entry, best);
    for (; row + 4 <= end; row += 4) fold<4>(row, entry, best);
    for (; row < end; ++row) fold<1>(row, entry, best);
    __syncthreads();
  }

  template <int Rows>
  __device__ void fold(int first_row, const T*& entry, Scores& best) const {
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
        best.of[member] = larger(best.of[member], before.of[member] + widen(entries[row]));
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

template <class T, int Group>
__global__ void __launch_bounds__(kMostStepThreads)
    run_steps(const __grid_constant__ Steps problem) {
  extern __shared__ __align__(kVectorBytes) unsigned char step_memory[];
  using Block = StepBlock<T, Group>;
  Block(problem, reinterpret_cast<typename Block::Scores*>(step_memory)).run();
}

}  // namespace tropical::cuda
