// One of a pruned tile's two sweeps: the candidates of one operand meet all lines of the other.
//
// A warp walks its bundle's list, so its lanes never diverge. Each lane meets a candidate with a
// few adjacent lines of the other operand, which it reads as one vector.
#pragma once

#include "matmul/cuda/pruned/lists.h"
#include "platform/cuda/ptx.cuh"

namespace tropical::cuda {

// Reads a warp's list. A window of it lies in shared memory, and the next one in registers.
template <class Score>
class ListReader {
  using Entry = Candidate<Score>;
  // Stops take_until as any later code does, so that its loop has a single test.
  static constexpr int kEndOfWindow = Entry::kEndOfList + 1;

 public:
  using Window = Entry[kWarpSize + 1];

  __device__ ListReader(const Entry* list, Window& window)
      : window_(window),
        source_(list + threadIdx.x % kWarpSize),
        waiting_(*source_),
        place_(pinned_address(&window[kWarpSize])),
        next_{0, kEndOfWindow} {
    if (threadIdx.x % kWarpSize == 0) window[kWarpSize] = next_;
    refill_if_spent();
  }

  // Calls use(candidate) up to the given code, or to the end of the window.
  template <class Use>
  __device__ void take_until(int end, const Use& use) {
#pragma unroll 1
    while (next_.code < end) {
      use(next_);
      next_ = load_shared<Entry>(place_ += sizeof(Entry));
    }
  }

  __device__ bool refill_if_spent() {
    if (__all_sync(kWholeWarp, next_.code != kEndOfWindow)) return false;
    place_ -= kWarpSize * sizeof(Entry);
    __syncwarp();
    window_[threadIdx.x % kWarpSize] = waiting_;
    waiting_ = *(source_ += kWarpSize);
    __syncwarp();
    next_ = load_shared<Entry>(place_);
    return true;
  }

 private:
  Window& window_;
  const Entry* source_;
  Entry waiting_;
  unsigned place_;
  Entry next_;
};

struct RingBarriers {
  unsigned long long filled[kPrunedStages];
  // Counts the warps that are done with the stage, in its lower half, and wraps after the last.
  unsigned long long drained[kPrunedStages];
};

// On sm_120 a copy to shared::cluster becomes a call into the driver. Compilers before 12.8 have no
// other target, but cannot build for sm_120 either.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TT_BULK_TARGET "shared::cta"
#else
#define TT_BULK_TARGET "shared::cluster"
#endif

#if __CUDA_ARCH__ >= 900
// Streams slabs through shared memory by TMA. No barrier holds the whole block, so a warp with few
// candidates in one slab goes on to the next.
template <int SlabBytes>
class SlabRing {
  static constexpr int kWarps = kPrunedThreads / kWarpSize;

 public:
  struct Source {
    const TensorMap& map;
    int first_line;
    int matrix;
    Bundle slabs;
  };

  // A barrier: the whole block must call it. `barriers` cannot be used again.
  __device__ SlabRing(const Source& source, RingBarriers& barriers, void* stages)
      : source_(source), barriers_(pinned_address(&barriers)), stages_(shared_address(stages)) {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < kPrunedStages; ++stage) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(stage)));
        barriers.drained[stage] = 0;
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int stage = 0; stage < kPrunedStages; ++stage)
      fetch(source.slabs.first_slab + stage, stage);
  }

  // Calls use(slab, its offset among the stages).
  template <class Use>
  __device__ void for_each(const Use& use) const {
    int stage = 0;
    int phase = 0;
#pragma unroll 1
    for (int slab = source_.slabs.first_slab; slab < source_.slabs.end_slab; ++slab) {
      await(filled(stage), phase);
      use(slab, stage * SlabBytes);
      __syncwarp();
      if (lane_id() == 0 && is_last_to_drain(stage)) fetch(slab + kPrunedStages, stage);
      __syncwarp();
      if (++stage == kPrunedStages) stage = 0, phase ^= 1;
    }
  }

 private:
  __device__ unsigned filled(int stage) const { return barriers_ + stage * sizeof(Size); }

  // The warp has used all that it read from the stage, so those reads have returned.
  __device__ bool is_last_to_drain(int stage) const {
    unsigned earlier;
    asm volatile("atom.shared.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "r"(filled(stage) + unsigned{sizeof(RingBarriers::filled)}), "n"(kWarps - 1)
                 : "memory");
    return earlier == kWarps - 1;
  }

  static __device__ void await(unsigned barrier, int phase) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; "
        "}" ::"r"(barrier),
        "r"(phase)
        : "memory");
  }

  __device__ void fetch(int slab, int stage) const {
    if (slab >= source_.slabs.end_slab) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled(stage)),
                 "n"(SlabBytes)
                 : "memory");
    asm volatile("cp.async.bulk.tensor.3d." TT_BULK_TARGET
                 ".global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(stages_ + stage * SlabBytes),
                 "l"(&source_.map), "r"(source_.first_line), "r"(slab * kSlabTerms),
                 "r"(source_.matrix), "r"(filled(stage))
                 : "memory");
  }

  Source source_;
  unsigned barriers_;
  unsigned stages_;
};
#endif

template <class Scoring>
class Sweep {
  using T = typename Scoring::Entry;
  using Score = typename Scoring::Score;
  using Bound = pruning::Bound<Scoring>;
  static constexpr int kLines = kBundleLines<T>;
  using Entries = Vector<T, kLines>;

 public:
  __device__ Sweep(const Pass& pass, ListReader<Score>& list)
      : bound_{{pass.minimizes}}, list_(list) {
#pragma unroll
    for (int i = 0; i < kLines * kLines; ++i) best_[i / kLines][i % kLines] = {Bound::zero(), 0};
  }

  // Reads only the candidates' k. Lanes past the edge repeat the last lines.
  __device__ void run_in_place(const Operand& other, Size batch, Size first_line, Bundle own) {
    const Size line =
        min(first_line + threadIdx.x % kWarpSize * kLines, (other.lines - 1) & -kLines);
    const auto* const first = reinterpret_cast<const char*>(other.matrix<const T>(batch) + line);
    const auto step = static_cast<unsigned>(other.k_stride * sizeof(T));
#pragma unroll 1
    for (int slab = own.first_slab; slab < own.end_slab; ++slab) {
      reduce(slab, [&](int /*line*/, int code) {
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
      reduce(slab, [&](int line, unsigned code) {
        // Addresses wrap, so one multiply-add finds the entries from the whole code.
        const unsigned origin = own + stage - code_of<T>(slab, line, slab * kSlabTerms) * kStep;
        return load_shared<Entries>(code * kStep + origin);
      });
    });
  }

  // `own` is a line of the bundle, and `other` one of this lane's lines of the other operand.
  __device__ Winner<Score> winner(int own, int other) const {
    return {best_[own][other].score, k_of(best_[own][other].k)};
  }

 private:
  __device__ void offer(Winner<Score>& best, Candidate<Score> candidate, Score other) const {
    if constexpr (Bound::kIntegerSums) {
      // A sum that is absorbed, or has an entry that is not covered, may wrap.
      using Bits = Unsigned<sizeof(Score)>;
      const auto term = static_cast<Score>(static_cast<Bits>(candidate.score) + other);
      const bool is_better =
          (other > pruning::highest_absorbed(candidate.score, Bound::zero())) & (term > best.score);
      assign_if(is_better, best.k, candidate.code);
      best.score = is_better ? term : best.score;
    } else {
      const Score term = bound_.scoring.term(candidate.score, other);
      if constexpr (is_same_v<Score, float>) {
        // Like assign_if. A maximum would compete with the comparison for its pipe.
        asm("{ .reg .pred p; setp.gt.f32 p, %2, %0; @p fma.rn.f32 %1, %1, 0f00000000, %3; "
            "@p add.rn.f32 %0, %2, 0f00000000; }"
            : "+f"(best.score), "+r"(best.k)
            : "f"(term), "r"(candidate.code));
      } else {
        assign_if(term > best.score, best.k, candidate.code);
        best.score = larger_number(best.score, term);
      }
    }
  }

  template <class Read>
  __device__ void reduce(int slab, const Read& read) {
    // After a refill, lines that were already finished find no candidates.
#pragma unroll 1
    do {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        list_.take_until(code_of<T>(slab, line + 1, 0), [&](Candidate<Score> candidate) {
          const Entries entries = read(line, candidate.code);
#pragma unroll
          for (int i = 0; i < kLines; ++i) {
            offer(best_[line][i], candidate, bound_.scoring.to_score(entries.entries[i]));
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
