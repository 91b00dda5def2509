// The product for shapes that leave little to reuse: tiny matrices, vectors, a short K. A thread
// owns a patch of outputs and reads their lines straight from global memory, with any strides. A
// team of threads may share a patch, each taking every n-th k, so that lines are read in runs and
// few outputs still fill the GPU. With no barrier in the loop over k, many loads stay in flight.
#pragma once

#include "matmul/cuda/direct.h"
#include "matmul/cuda/epilogue.cuh"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// Where a thread's current patch lies in the operands and the result.
template <class T>
struct Place {
  // The first output of the patch, and its member's first term.
  const T* x;
  const T* y;
  const T* addend;
  Size position;
  Places left;  // What the team still has to do, this patch included.

  __device__ explicit Place(const DirectLaunch& launch) {
    const DirectPlan& plan = launch.plan;
    const Product& product = launch.pass.product;
    const Size number = plan.teams.item();
    const int in_run = number & ((1 << plan.run_bits) - 1);
    const auto [rest, inner] = launch.inner.divide(number >> plan.run_bits);
    const auto [slowest, outer] = launch.outer.divide(rest);
    const bool by_columns = plan.order == Order::kByColumns;
    const Size batch =
        plan.order == Order::kByBatches ? (slowest << plan.run_bits) + in_run : slowest;
    const Size row = by_columns ? inner : outer;
    const Size column = by_columns ? (outer << plan.run_bits) + in_run : inner;

    const Size k = launch.pass.split_start() + plan.teams.member();
    const T* a = product.a.matrix<const T>(batch) + product.a.offset(row, k);
    const T* b = product.b.matrix<const T>(batch) + product.b.offset(column, k);
    addend = addend_at<T>(product, batch, row, column);
    position = product.position(batch, row, column);

    const bool exists = batch < plan.batch_teams && column < plan.column_teams;
    const int batches = exists ? launch.batches.of(batch) : 0;
    const int rows = launch.rows.of(row);
    const int columns = launch.columns.of(column);
    left = arrange(plan.long_side, batches, rows, columns);
    x = plan.long_side == Axis::kColumns ? b : a;
    y = plan.long_side == Axis::kColumns ? a : b;
  }

  __device__ bool has_patch() const { return min(min(left.along, left.across), left.beyond) > 0; }

  __device__ void advance(const DirectLaunch& launch) {
    x += launch.round.x;
    y += launch.round.y;
    addend += launch.round.addend;
    position += launch.round.output;
    left.along -= launch.in_round.along;
    left.across -= launch.in_round.across;
    left.beyond -= launch.in_round.beyond;
  }
};

// Lets a team's members pass states to each other through shared memory. Each row holds one state
// per thread. Storing them word by word avoids bank conflicts and leaves out a Winner's padding.
template <class Reducer>
struct SharedStates {
  using State = typename Reducer::State;
  static constexpr int kWords = kHasIndex<Reducer>
                                    ? sizeof(typename Reducer::Value) / sizeof(int) + 1
                                    : sizeof(State) / sizeof(int);

  struct Words {
    int of[sizeof(State) / sizeof(int)];
  };

  int* words;

  __device__ void put(int row, const State& state) const {
    const auto own = bit_cast<Words>(state);
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words[(row * kWords + i) * kTeamBlockThreads + threadIdx.x] = own.of[i];
  }

  __device__ State get(int row, int thread) const {
    Words own{};
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      own.of[i] = words[(row * kWords + i) * kTeamBlockThreads + thread];
    return bit_cast<State>(own);
  }
};

template <class Reducer, Patch Shape>
class PatchProduct {
  using T = typename Reducer::Entry;
  using Score = typename Reducer::Value;
  static constexpr int kAcross = Shape == Patch::kSquare ? kPatchSide : 1;
  static constexpr int kYLines = Shape == Patch::kStrip ? 1 : kPatchSide;
  static constexpr int kOutputs = kPatchSide * kAcross;
  static constexpr int kTermsInFlight = sizeof(T) == 8 && Shape != Patch::kStrip ? 2 : 4;

 public:
  static constexpr int kSharedBytes =
      kOutputs * kTeamBlockThreads * SharedStates<Reducer>::kWords * sizeof(int);
  // A strip of floats with large states spills a little at 4, but keeps more loads in flight.
  static constexpr int kBlocksPerSm =
      Shape == Patch::kSquare ||
              (kHasLargeState<Reducer> && (Shape == Patch::kStack || sizeof(T) == 8))
          ? 2
          : 4;

  __device__ PatchProduct(const DirectLaunch& launch, const Place<T>& place, int first_k)
      : launch_(launch), place_(place), x_{place.x}, y_{place.y}, k_(first_k) {
#pragma unroll
    for (int i = 1; i < kPatchSide; ++i) {
      // Lines past the edge repeat the last one.
      x_[i] = x_[i - 1] + (i < place.left.along ? launch.along.x : 0);
      if constexpr (Shape == Patch::kSquare)
        y_[i] = y_[i - 1] + (i < place.left.across ? launch.across.y : 0);
      if constexpr (Shape == Patch::kStack)
        y_[i] = y_[i - 1] + (i < place.left.along ? launch.along.y : 0);
    }
    unrolled<kOutputs>([&](int o) {
      states_[o] = Reducer::empty();
      if constexpr (kHasIndex<Reducer>) states_[o].k = first_k;
    });
  }

  __device__ void reduce(int terms) {
#pragma unroll 1
    for (; terms >= kTermsInFlight; terms -= kTermsInFlight) reduce_terms<kTermsInFlight>();
    if (kTermsInFlight > 2 && (terms & 2) != 0) reduce_terms<2>();
    if ((terms & 1) != 0) reduce_terms<1>();
  }

  __device__ void store_alone() {
    const Epilogue<Reducer> epilogue(launch_.pass, place_.position);
    if (epilogue.has_addend()) {
      unrolled<kOutputs>([&](int o) {
        epilogue.include(states_[o], place_.addend[has(o) ? addend_offset(o) : 0]);
      });
    }
    epilogue.store_each([&](const auto& store) {
      unrolled<kOutputs>([&](int o) { store(output_offset(o), states_[o], has(o)); });
    });
  }

  // A barrier: the whole block must call it. The members take the outputs in turn.
  __device__ void store_as_team(SharedStates<Reducer> shared) const {
    unrolled<kOutputs>([&](int o) { shared.put(o, states_[o]); });
    __syncthreads();
    const Teams& teams = launch_.plan.teams;
    const Epilogue<Reducer> epilogue(launch_.pass, place_.position);
#pragma unroll 1
    for (int o = teams.member(); o < kOutputs; o += teams.size()) {
      if (!place_.has_patch() || !has(o)) continue;
      auto state = shared.get(o, threadIdx.x);
#pragma unroll(kHasLargeState<Reducer> ? 1 : 4)
      for (int step = 1; step < teams.size(); ++step)
        Reducer::merge(state, shared.get(o, teams.mate(step)));
      if (epilogue.has_addend()) epilogue.include(state, place_.addend[addend_offset(o)]);
      epilogue.store(output_offset(o), state);
    }
    __syncthreads();
  }

 private:
  __device__ bool has(int o) const {
    return (o / kAcross < place_.left.along) & (o % kAcross < place_.left.across);
  }
  __device__ Size addend_offset(int o) const {
    return o / kAcross * launch_.along.addend + o % kAcross * launch_.across.addend;
  }
  __device__ Size output_offset(int o) const {
    return o / kAcross * launch_.along.output + o % kAcross * launch_.across.output;
  }

  template <int Terms>
  __device__ void reduce_terms() {
    const Reducer reducer{{launch_.pass.minimizes}};
    Score x[Terms][kPatchSide];
    Score y[Terms][kYLines];
#pragma unroll
    for (int term = 0; term < Terms; ++term) {
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        x[term][i] = reducer.read(load_read_only(x_[i]));
        x_[i] += launch_.x_k_step;
        if (i >= kYLines) continue;
        y[term][i] = reducer.read(load_read_only(y_[i]));
        y_[i] += launch_.y_k_step;
      }
    }
#pragma unroll
    for (int term = 0; term < Terms; ++term, k_ += launch_.plan.teams.size()) {
      unrolled<kOutputs>(
          [&](int o) { reducer.add(states_[o], x[term][o / kAcross], y[term][o % kYLines], k_); });
    }
    unrolled<kOutputs>([&](int o) { settle(reducer, states_[o]); });
  }

  const DirectLaunch& launch_;
  const Place<T>& place_;
  const T* x_[kPatchSide];
  const T* y_[kYLines];
  int k_;
  typename Reducer::State states_[kOutputs];
};

template <class Reducer, Patch Shape>
__global__ void __launch_bounds__(kTeamBlockThreads, PatchProduct<Reducer, Shape>::kBlocksPerSm)
    direct_product(const __grid_constant__ DirectLaunch launch) {
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Teams& teams = launch.plan.teams;
  const int member = teams.member();
  const int terms = (launch.pass.split_length() - member + teams.size() - 1) >> teams.size_bits;
  Place<typename Reducer::Entry> place(launch);
#pragma unroll 1
  for (int round = 0; round < launch.plan.rounds; ++round, place.advance(launch)) {
    PatchProduct<Reducer, Shape> patch(launch, place, member);
    if (place.has_patch()) patch.reduce(terms);
    if (teams.size_bits > 0) {
      patch.store_as_team({reinterpret_cast<int*>(shared)});
    } else if (place.has_patch()) {
      patch.store_alone();
    }
  }
}

}  // namespace tropical::cuda
