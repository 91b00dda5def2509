// The product for shapes that leave little to reuse: tiny matrices, vectors, a short K. A thread
// owns a patch of outputs and reads their lines straight from global memory, with any strides. A
// team of threads may share a patch, each taking every n-th k, so that lines are read in runs and
// few outputs still fill the card. With no barrier in the loop over k, many loads stay in flight.
// For folds, see folds/best_term.cuh.
#pragma once

#include "../memory.cuh"
#include "place.cuh"

namespace tropical::cuda {

template <class Fold, Patch Shape>
class PatchProduct {
  using T = typename Fold::Entry;
  using Score = typename Fold::Score;
  static constexpr int kAcross = Shape == Patch::kSquare ? kPatchSide : 1;
  static constexpr int kYLines = Shape == Patch::kStrip ? 1 : kPatchSide;
  static constexpr int kOutputs = kPatchSide * kAcross;
  static constexpr int kTermsInFlight = sizeof(T) == 8 && Shape != Patch::kStrip ? 2 : 4;

 public:
  static constexpr int kSharedBytes = kOutputs * kTeamBlockThreads * Fold::kSharedBytes;
  // A heavy strip of floats spills a little with four, but keeps more loads in flight.
  static constexpr int kBlocksPerSm =
      Shape == Patch::kSquare || (Fold::kIsHeavy && (Shape == Patch::kStack || sizeof(T) == 8)) ? 2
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
    each([&](int o) { states_[o] = Fold::empty(first_k); });
  }

  __device__ void fold(int terms) {
#pragma unroll 1
    for (; terms >= kTermsInFlight; terms -= kTermsInFlight) fold_terms<kTermsInFlight>();
    if (kTermsInFlight > 2 && (terms & 2) != 0) fold_terms<2>();
    if ((terms & 1) != 0) fold_terms<1>();
  }

  __device__ void store_alone() {
    const Fold fold(launch_.pass, place_.position);
    if (has_addend()) {
      each([&](int o) { fold.include(states_[o], place_.addend[has(o) ? addend_offset(o) : 0]); });
    }
    fold.store_each(0, [&](const auto& store) {
      each([&](int o) { store(output_offset(o), states_[o], has(o)); });
    });
  }

  // A barrier: the whole block must call it. The members take the outputs in turn.
  __device__ void store_as_team(void* shared) const {
    each([&](int o) { Fold::template leave<kOutputs>(shared, o, states_[o]); });
    __syncthreads();
    const Teams& teams = launch_.plan.teams;
    const Fold fold(launch_.pass, place_.position);
#pragma unroll 1
    for (int o = teams.member(); o < kOutputs; o += teams.size()) {
      if (!place_.has_patch() || !has(o)) continue;
      auto state = Fold::template of_team<kOutputs>(teams, shared, o);
      if (has_addend()) fold.include(state, place_.addend[addend_offset(o)]);
      fold.store_each(0, [&](const auto& store) { store(output_offset(o), state, true); });
    }
    __syncthreads();
  }

 private:
  template <class Body>
  static __device__ void each(const Body& body) {
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) body(o);
  }

  __device__ bool has_addend() const { return launch_.pass.product.addend.data != nullptr; }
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
  __device__ void fold_terms() {
    const Fold fold(launch_.pass, place_.position);
    Score x[Terms][kPatchSide];
    Score y[Terms][kYLines];
#pragma unroll
    for (int term = 0; term < Terms; ++term) {
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        x[term][i] = fold.read(load_read_only(x_[i]));
        x_[i] += launch_.x_k_step;
        if (i >= kYLines) continue;
        y[term][i] = fold.read(load_read_only(y_[i]));
        y_[i] += launch_.y_k_step;
      }
    }
#pragma unroll
    for (int term = 0; term < Terms; ++term, k_ += launch_.plan.teams.size()) {
      each([&](int o) { fold.add(states_[o], x[term][o / kAcross], y[term][o % kYLines], k_); });
    }
    each([&](int o) { Fold::settle(states_[o]); });
  }

  const DirectLaunch& launch_;
  const Place<T>& place_;
  const T* x_[kPatchSide];
  const T* y_[kYLines];
  int k_;
  typename Fold::State states_[kOutputs];
};

template <class Fold, Patch Shape>
__global__ void __launch_bounds__(kTeamBlockThreads, PatchProduct<Fold, Shape>::kBlocksPerSm)
    direct_product(const __grid_constant__ DirectLaunch launch) {
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Teams& teams = launch.plan.teams;
  const int member = teams.member();
  const int terms = (launch.pass.split_length() - member + teams.size() - 1) >> teams.size_bits;
  Place<typename Fold::Entry> place(launch);
#pragma unroll 1
  for (int round = 0; round < launch.plan.rounds; ++round, place.advance(launch)) {
    PatchProduct<Fold, Shape> patch(launch, place, member);
    if (place.has_patch()) patch.fold(terms);
    if (teams.size_bits > 0) {
      patch.store_as_team(shared);
    } else if (place.has_patch()) {
      patch.store_alone();
    }
  }
}

}  // namespace tropical::cuda
