// The product for shapes that leave little to reuse: tiny matrices, vectors, a short K. A thread
// owns a patch of outputs and reads their lines straight from global memory, with any strides. A
// team of threads may share a patch, each taking every n-th k, so that lines are read in runs and
// few outputs still fill the card. With no barrier in the loop over k, many loads stay in flight.
#pragma once

#include "../memory.cuh"
#include "place.cuh"

namespace tropical::cuda {

template <class Scoring, Patch Shape, bool WithIndices>
class PatchProduct {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  static constexpr int kAcross = Shape == Patch::kSquare ? kPatchSide : 1;
  static constexpr int kYLines = Shape == Patch::kStrip ? 1 : kPatchSide;
  static constexpr int kOutputs = kPatchSide * kAcross;
  static constexpr int kTermsInFlight = sizeof(T) == 8 && Shape != Patch::kStrip ? 2 : 4;

 public:
  static constexpr int kSharedBytes =
      kOutputs * kTeamBlockThreads * (sizeof(Score) + (WithIndices ? sizeof(int) : 0));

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
    each([&](int o) { best_[o] = {lowest<T>(), first_k}; });
  }

  __device__ void fold(int terms) {
#pragma unroll 1
    for (; terms >= kTermsInFlight; terms -= kTermsInFlight) fold_terms<kTermsInFlight>();
    if (kTermsInFlight > 2 && (terms & 2) != 0) fold_terms<2>();
    if ((terms & 1) != 0) fold_terms<1>();
  }

  __device__ void store_alone() {
    const Results<Scoring> results(launch_.pass, place_.position);
    if (results.has_addend()) {
      each([&](int o) {
        best_[o] = results.with_addend(best_[o], place_.addend[has(o) ? addend_offset(o) : 0]);
      });
    }
    results.template store_each<WithIndices>([&](const auto& store) {
      each([&](int o) { store(output_offset(o), best_[o], has(o)); });
    });
  }

  // A barrier: the whole block must call it. The members take the outputs in turn.
  __device__ void store_as_team(Score* scores) const {
    int* const ks = reinterpret_cast<int*>(scores + kOutputs * kTeamBlockThreads);
    each([&](int o) {
      scores[o * kTeamBlockThreads + threadIdx.x] = best_[o].score;
      if constexpr (WithIndices) ks[o * kTeamBlockThreads + threadIdx.x] = best_[o].k;
    });
    __syncthreads();
    const Teams& teams = launch_.plan.teams;
    const Results<Scoring> results(launch_.pass, place_.position);
#pragma unroll 1
    for (int o = teams.member(); o < kOutputs; o += teams.size()) {
      if (!place_.has_patch() || !has(o)) continue;
      const int first = o * kTeamBlockThreads;
      Winner<Score> best = best_of_team<WithIndices>(teams, scores + first, ks + first);
      if (results.has_addend()) best = results.with_addend(best, place_.addend[addend_offset(o)]);
      results.template store<WithIndices>(output_offset(o), best);
    }
    __syncthreads();
  }

 private:
  template <class Body>
  static __device__ void each(const Body& body) {
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) body(o);
  }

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
    const Scoring scoring{launch_.pass.minimizes};
    Score x[Terms][kPatchSide];
    Score y[Terms][kYLines];
#pragma unroll
    for (int term = 0; term < Terms; ++term) {
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        x[term][i] = scoring.to_score(load_read_only(x_[i]));
        x_[i] += launch_.x_k_step;
        if (i >= kYLines) continue;
        y[term][i] = scoring.to_score(load_read_only(y_[i]));
        y_[i] += launch_.y_k_step;
      }
    }
#pragma unroll
    for (int term = 0; term < Terms; ++term, k_ += launch_.plan.teams.size()) {
      each([&](int o) {
        offer<WithIndices>(best_[o], scoring.term(x[term][o / kAcross], y[term][o % kYLines]), k_);
      });
    }
  }

  const DirectLaunch& launch_;
  const Place<T>& place_;
  const T* x_[kPatchSide];
  const T* y_[kYLines];
  int k_;
  Winner<Score> best_[kOutputs];
};

template <class Scoring, Patch Shape, bool WithIndices>
__global__ void __launch_bounds__(kTeamBlockThreads, Shape == Patch::kSquare ? 2 : 4)
    direct_product(const __grid_constant__ DirectLaunch launch) {
  extern __shared__ __align__(kVectorBytes) unsigned char shared[];
  const Teams& teams = launch.plan.teams;
  const int member = teams.member();
  const int terms = (launch.pass.split_length() - member + teams.size() - 1) >> teams.size_bits;
  Place<typename Scoring::Entry> place(launch);
#pragma unroll 1
  for (int round = 0; round < launch.plan.rounds; ++round, place.advance(launch)) {
    PatchProduct<Scoring, Shape, WithIndices> patch(launch, place, member);
    if (place.has_patch()) patch.fold(terms);
    if (teams.size_bits > 0) {
      patch.store_as_team(reinterpret_cast<typename Scoring::Score*>(shared));
    } else if (place.has_patch()) {
      patch.store_alone();
    }
  }
}

}  // namespace tropical::cuda
