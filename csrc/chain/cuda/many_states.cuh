// Takes a recurrence through dense steps of many states, in one launch.
//
// A block owns a group of sequences that share their table, and a tile of next states, one to a
// lane. So a warp reads a stretch of a row of the table once, and uses it for the whole group,
// whose messages are broadcast from shared memory. Warps share out the previous states too, which
// keeps many loads in flight, and merge their terms at the end.
#pragma once

#include <cooperative_groups.h>

#include "chain/cuda/many_states.h"
#include "chain/cuda/warp.cuh"
#include "chain/run.h"

namespace tropical::cuda {

template <class R>
struct ManyStates {
  R recurrence;
  StepPlan plan;
  // These two have rows for the last two steps. A block that owns all states keeps its peaks in
  // shared memory.
  typename R::Score* peaks;     // Of each 32 states, if the recurrence lowers its steps.
  typename R::Score* outgoing;  // If those are not the values.
  int warps_across = static_cast<int>(ceil_div(recurrence.sequences.states, kWarpSize));
};

// T is the type of the table's entries.
template <class R, class T, int Group, bool IsTiled>
class StepBlock {
  using Score = typename R::Score;
  using Lanes = chain::OneState<Score>;
  static constexpr bool kTakesMaxima = R::Terms::kIdempotent;

 public:
  using Scores = Vector<Score, Group>;

  // `shared` has Scores for each thread.
  __device__ StepBlock(const ManyStates<R>& problem, unsigned task, Scores* shared)
      : problem_(problem),
        recurrence_(problem.recurrence),
        sequences_(recurrence_.sequences),
        shared_(shared) {
    const StepPlan& plan = problem.plan;
    const chain::Table& table = recurrence_.table;
    const unsigned group = task / static_cast<unsigned>(plan.tiles);
    family_ = group / static_cast<unsigned>(plan.groups_per_family);
    const Size place = (group - family_ * plan.groups_per_family) * Group;
    first_sequence_ = family_ * table.sharers + place;
    members_ = static_cast<int>(min<Size>(Group, table.sharers - place));
    columns_ = plan.column_warps * kWarpSize;
    split_ = threadIdx.x / columns_;
    state_ = static_cast<int>(task - group * plan.tiles) * columns_ + threadIdx.x % columns_;
    column_ = table.scores.template as<T>() + table.matrix(family_, 1) +
              table.entry(0, min(state_, sequences_.states - 1));
  }

  // The longest of the group's sequences.
  __device__ Size length() const {
    Size longest = 0;
#pragma unroll
    for (int member = 0; member < Group; ++member) {
      if (member < members_) longest = max(longest, sequences_.length(first_sequence_ + member));
    }
    return longest;
  }

  __device__ void run(Size turn, Size length) const {
    const Size step = R::kDirection > 0 ? turn : length - 1 - turn;
    const int splits = problem_.plan.splits;
    Inputs own{};
    if constexpr (kTakesMaxima) own = inputs(split_, step);  // Early, to hide the wait.
    Score* const terms = shared_->entries;                   // Group x splits x columns.
    if (turn > 0) {
      const Scores reduced = reduce_all_rows(step);
#pragma unroll
      for (int member = 0; member < Group; ++member) {
        terms[member * blockDim.x + threadIdx.x] = reduced.entries[member];
      }
      __syncthreads();
    }
    for (int member = split_; member < members_; member += splits) {
      if (!kTakesMaxima || member != split_) own = inputs(member, step);
      const Score* const parts = terms + member * blockDim.x + threadIdx.x - split_ * columns_;
      Score merged = R::Terms::empty();
#pragma unroll 8
      for (int split = 0; split < (turn > 0 ? splits : 0); ++split) {
        R::Terms::merge(merged, parts[split * columns_]);
      }
      finish(member, step, own, merged);
    }
    __syncthreads();
  }

 private:
  // What a member's new value needs from memory, besides its terms.
  struct Inputs {
    typename R::template Inputs<Lanes> of_state;
    Score peak;  // The maximum of this over a warp is that of the step before.
  };

  __device__ bool has_state() const { return state_ < sequences_.states; }

  // Maxima may go on through padding, which spares them a look at the length.
  __device__ chain::Run run_of(int member) const {
    const Size sequence = first_sequence_ + member;
    const Size length = kTakesMaxima ? sequences_.steps : sequences_.length(sequence);
    return {.sequence = sequence,
            .family = family_,
            .length = length,
            .first = R::kDirection > 0 ? 0 : length - 1,
            .slot = sequence};
  }

  __device__ Score* outgoing(int member, Size step) const {
    if constexpr (!R::kHasSources) return recurrence_.row({.slot = first_sequence_ + member}, step);
    return problem_.outgoing + sequences_.row(first_sequence_ + member, step & 1);
  }

  __device__ Score* peaks(int member, Size step) const {
    if constexpr (IsTiled) {
      return problem_.peaks +
             ((step & 1) * sequences_.count + first_sequence_ + member) * problem_.warps_across;
    } else {
      __shared__ Score last_two_steps[2][Group][kMostStepWarps];
      return last_two_steps[step & 1][member];
    }
  }

  __device__ Score share_of_peak(int member, Size step) const {
    Score peak = lowest<Score>();
    if (!R::kLowers || step == 0 || member >= members_) return peak;
    const Score* const before = peaks(member, step - 1);
    if (lane_id() < problem_.warps_across) peak = before[lane_id()];
#pragma unroll 1
    for (int i = lane_id() + kWarpSize; IsTiled && i < problem_.warps_across; i += kWarpSize) {
      peak = maximum(peak, before[i]);
    }
    return peak;
  }

  __device__ Inputs inputs(int member, Size step) const {
    Inputs own{{}, share_of_peak(member, step)};
    if (member < members_ && has_state()) {
      own.of_state = recurrence_.fetch(Lanes{state_}, run_of(member), step);
    }
    return own;
  }

  // The whole warp must call this, with the same member.
  __device__ void finish(int member, Size step, const Inputs& own, Score terms) const {
    const chain::Run run = run_of(member);
    if (step >= run.length) return;
    const Lanes lanes{state_};
    const Score shift = R::kLowers ? R::shift_of(peak_of_warp(own.peak)) : 0;
    Score value = lowest<Score>();
    if (has_state()) {
      if (step == run.first) {
        value = recurrence_.start(lanes, run);
      } else if (R::trusts(terms, own.of_state)) {
        value = recurrence_.from_table(lanes, run, step, own.of_state, shift, terms);
      } else if constexpr (!kTakesMaxima) {
        value = from_arcs_instead(recurrence_, run, step, state_, shift,
                                  recurrence_.row(run, step - R::kDirection));
      }
      lanes.store(recurrence_.row(run, step), value);
      if (R::kHasSources) lanes.store(outgoing(member, step), R::outgoing(value, own.of_state));
    }
    if constexpr (R::kLowers) {
      const Score peak = peak_of_warp(value);
      if (lane_id() == 0) peaks(member, step)[static_cast<unsigned>(state_) / kWarpSize] = peak;
    }
  }

  __device__ Scores reduce_all_rows(Size step) const {
    Scores reduced;
#pragma unroll
    for (Score& score : reduced.entries) score = R::Terms::empty();
    const int rows = problem_.plan.splits * problem_.plan.rows_per_split;
    for (int first = 0; first < sequences_.states; first += rows) {
      const int count = min(rows, sequences_.states - first);
      stage_messages(step, first, count);
      __syncthreads();
      reduce_rows(step, first, count, reduced);
      __syncthreads();
    }
    return reduced;
  }

  __device__ void stage_messages(Size step, int first, int rows) const {
    if (threadIdx.x - lane_id() >= rows) return;
    const Score* own = outgoing(0, step - R::kDirection) + first + threadIdx.x;
    Scores messages;
#pragma unroll
    for (int member = 0; member < Group; ++member, own += sequences_.states) {
      const bool exists = threadIdx.x < rows && (member == 0 || member < members_);
      messages.entries[member] = exists ? *own : 0;
    }
    if constexpr (R::kLowers && !kTakesMaxima) {
#pragma unroll
      for (int member = 0; member < Group; ++member) {
        const Score shift = R::shift_of(peak_of_warp(share_of_peak(member, step)));
        messages.entries[member] = R::message(messages.entries[member], shift);
      }
    }
    shared_[threadIdx.x] = messages;
  }

  __device__ void reduce_rows(Size step, int first, int rows, Scores& reduced) const {
    const chain::Table& table = recurrence_.table;
    const int share = problem_.plan.rows_per_split;
    const int end = min(rows, (split_ + 1) * share);
    int row = split_ * share;
    const T* entry =
        column_ + (R::later(step) - 1) * table.step_stride + (first + row) * table.from_stride;
    for (; row + kRowsInFlight <= end; row += kRowsInFlight) {
      reduce<kRowsInFlight>(row, entry, reduced);
    }
#pragma unroll 1
    for (; row + 4 <= end; row += 4) reduce<4>(row, entry, reduced);
#pragma unroll 1
    for (; row < end; ++row) reduce<1>(row, entry, reduced);
  }

  template <int Rows>
  __device__ void reduce(int first_row, const T*& entry, Scores& reduced) const {
    T entries[Rows];
#pragma unroll
    for (int row = 0; row < Rows; ++row, entry += recurrence_.table.from_stride) {
      entries[row] = load_read_only(entry);
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const Scores messages = shared_[first_row + row];
#pragma unroll
      for (int member = 0; member < Group; ++member) {
        R::add(reduced.entries[member], messages.entries[member], entries[row]);
      }
    }
  }

  static constexpr int kRowsInFlight = 64 / sizeof(Score);

  const ManyStates<R>& problem_;
  const R& recurrence_;
  const chain::Sequences& sequences_;
  Scores* shared_;
  const T* column_;
  Size first_sequence_;
  unsigned family_;
  int state_;
  int members_;
  int columns_;
  int split_;
};

// Where a group has several tiles, the launch is cooperative, and all blocks meet after each step.
template <class R, class T, int Group, bool IsTiled>
__global__ void __launch_bounds__(kMostStepThreads, 1)
    step_many_states(const __grid_constant__ ManyStates<R> problem) {
  extern __shared__ __align__(kVectorBytes) unsigned char step_memory[];
  using Block = StepBlock<R, T, Group, IsTiled>;
  auto* const shared = reinterpret_cast<typename Block::Scores*>(step_memory);
  const chain::Sequences& all = problem.recurrence.sequences;
  if constexpr (IsTiled) {
    bool has_work = false;
    for (Size i = threadIdx.x; i < all.count; i += blockDim.x) has_work |= all.length(i) > 0;
    if (__syncthreads_or(has_work) == 0) return;
    for (Size turn = 0; turn < all.steps; ++turn) {
      for (unsigned task = blockIdx.x; task < problem.plan.tasks(); task += gridDim.x) {
        const Block block(problem, task, shared);
        if (const Size length = block.length(); turn < length) block.run(turn, length);
      }
      cooperative_groups::this_grid().sync();
    }
  } else {
    const Block block(problem, blockIdx.x, shared);
    const Size length = block.length();
    for (Size turn = 0; turn < length; ++turn) block.run(turn, length);
  }
}

template <class T, int Group, class R>
void launch_groups(const ManyStates<R>& problem, const Device& device, void* stream) {
  const StepPlan& plan = problem.plan;
  const int threads = plan.column_warps * plan.splits * kWarpSize;
  const int shared_bytes = threads * Group * sizeof(typename R::Score);
  if (plan.tiles == 1) {
    return launch_kernel(step_many_states<R, T, Group, false>, {plan.groups}, threads, stream,
                         problem, shared_bytes);
  }
  launch_cooperatively(step_many_states<R, T, Group, true>, plan.tasks(), threads, device, stream,
                       problem, shared_bytes);
}

template <class T, class R>
void launch_many_states(const R& recurrence, const Allocate& allocate, const Device& device,
                        void* stream) {
  using Score = typename R::Score;
  const chain::Sequences& all = recurrence.sequences;
  ManyStates<R> problem{recurrence, plan_steps(all, sizeof(Score), device)};
  if (R::kLowers && problem.plan.tiles > 1) {
    problem.peaks = chain::take<Score>(allocate, 2, all.count, problem.warps_across);
  }
  if (R::kHasSources) problem.outgoing = chain::take<Score>(allocate, 2, all.count, all.states);
  problem.plan.group == 1 ? launch_groups<T, 1>(problem, device, stream)
                          : launch_groups<T, kGroupBytes / sizeof(Score)>(problem, device, stream);
}

}  // namespace tropical::cuda
