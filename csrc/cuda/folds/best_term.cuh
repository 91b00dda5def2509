// The fold of the semirings that have a winning term. A user's sum takes the place of its score.
//
// A fold decides what becomes of an output's terms in the staged and direct kernels. It is made
// from the position of a first output, from which its offsets count.
#pragma once

#include "../results.cuh"

namespace tropical::cuda {

template <class Scoring, bool WithIndices>
class BestTerm {
 public:
  using Entry = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using State = Winner<Score>;
  static constexpr int kTermsAtStart = 0;
  static constexpr int kUnrolledTerms = 2;
  static constexpr bool kIsHeavy = false;  // On registers.
  static constexpr int kSharedBytes = sizeof(Score) + (WithIndices ? sizeof(int) : 0);

  __device__ BestTerm(const Pass& pass, Size position)
      : scoring_{pass.minimizes}, results_(pass, position) {}

  __device__ Score read(Entry entry) const { return scoring_.to_score(entry); }
  static __device__ State empty(int first_k) { return {Scoring::start(), first_k}; }
  // The state after the first kTermsAtStart terms of two lines.
  static __device__ State start(const Entry* /*x*/, const Entry* /*y*/) { return empty(0); }
  __device__ void add(State& best, Score x, Score y, int k) const {
    accumulate<Scoring, WithIndices>(best, scoring_.term(x, y), k);
  }
  // Called at least once in kTermsBetweenSettling terms.
  static __device__ void settle(State& /*best*/) {}
  __device__ void include(State& best, Entry addend) const {
    best = results_.with_addend(best, addend);
  }

  // Each thread leaves `Rows` states in shared memory, and a team then merges those of one row.
  template <int Rows>
  static __device__ void leave(void* shared, int row, State best) {
    scores(shared, row)[threadIdx.x] = best.score;
    if constexpr (WithIndices) ks<Rows>(shared, row)[threadIdx.x] = best.k;
  }
  template <int Rows>
  static __device__ State of_team(const Teams& teams, void* shared, int row) {
    return best_of_team<Scoring, WithIndices>(teams, scores(shared, row), ks<Rows>(shared, row));
  }

  // As in results.cuh.
  template <class ForEach>
  __device__ void store_each(int offset, const ForEach& for_each) const {
    results_.moved_by(offset).template store_each<WithIndices>(for_each);
  }

 private:
  static __device__ Score* scores(void* shared, int row) {
    return static_cast<Score*>(shared) + row * kTeamBlockThreads;
  }
  template <int Rows>
  static __device__ int* ks(void* shared, int row) {
    return reinterpret_cast<int*>(scores(shared, Rows)) + row * kTeamBlockThreads;
  }

  Scoring scoring_;
  Results<Scoring> results_;
};

}  // namespace tropical::cuda
