// One of a tile's two sweeps: the candidates of one operand meet all lines of the other.
//
// A warp walks its bundle's list, so its lanes never diverge. Each lane meets a candidate with a
// few adjacent lines of the other operand, which it reads as one vector.
#pragma once

#include "../winner.cuh"
#include "list_reader.cuh"

namespace tropical::cuda {

template <class Scoring>
class Sweep {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Bound = pruning::Bound<Scoring>;
  static constexpr int kLines = kBundleLines<T>;

  struct alignas(kLines * sizeof(T)) Entries {
    T of[kLines];
  };

 public:
  __device__ Sweep(const Pass& pass, ListReader<Score>& list)
      : bound_{{pass.minimizes}}, list_(list) {
#pragma unroll
    for (int i = 0; i < kLines * kLines; ++i) best_[i / kLines][i % kLines] = {Bound::zero(), 0};
  }

  // Reads only the candidates' k. Lanes past the edge repeat the last lines.
  __device__ void run_in_place(const Operand& other, Size batch, Size first_line, Bundle own) {
    const Size line =
        lesser(first_line + threadIdx.x % kWarpSize * kLines, (other.lines - 1) & -kLines);
    const auto* const first = reinterpret_cast<const char*>(other.matrix<const T>(batch) + line);
    const auto step = static_cast<unsigned>(other.k_stride * sizeof(T));
#pragma unroll 1
    for (int slab = own.first_slab; slab < own.end_slab; ++slab) {
      fold(slab, [&](int /*line*/, int code) {
        const auto k = static_cast<unsigned long long>(k_of(code));
        return *reinterpret_cast<const Entries*>(first + k * step);
      });
    }
  }

  template <class Ring>
  __device__ void run_staged(const Ring& ring, const void* stages) {
    constexpr unsigned kStep = kWarpSize * sizeof(Entries);
    const unsigned own =
        pinned_address(static_cast<const Entries*>(stages) + threadIdx.x % kWarpSize);
    ring.for_each([&](int slab, unsigned stage) {
      fold(slab, [&](int line, unsigned code) {
        // Addresses wrap, so one multiply-add finds the entries from the whole code.
        const unsigned origin = own + stage - code_of<T>(slab, line, slab * kSlabTerms) * kStep;
        return load_shared<Entries>(code * kStep + origin);
      });
    });
  }

  // Of a line of the bundle, and one of this lane's lines of the other operand.
  __device__ Winner<Score> winner(int own, int other) const {
    return {Bound::tidy(best_[own][other].score), k_of(best_[own][other].k)};
  }

 private:
  template <class Read>
  __device__ void fold(int slab, const Read& read) {
    // After a refill, the lines that were done take nothing.
#pragma unroll 1
    do {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        list_.take_until(code_of<T>(slab, line + 1, 0), [&](Candidate<Score> candidate) {
          const Entries entries = read(line, candidate.code);
#pragma unroll
          for (int i = 0; i < kLines; ++i) {
            const Score other = bound_.scoring.to_score(entries.of[i]);
            const Score term = bound_.quick_term(candidate.score, other);
            Winner<Score>& best = best_[line][i];
            assign_if(term > best.score, best.k, candidate.code);
            best.score = larger_number(best.score, term);
          }
        });
      }
    } while (list_.refill_if_spent());
  }

  Bound bound_;
  ListReader<Score>& list_;
  Winner<Score> best_[kLines][kLines];  // With codes in place of k.
};

}  // namespace tropical::cuda
