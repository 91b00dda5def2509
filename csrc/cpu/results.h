// The last step of every kernel: joins a block's scores with the addend, and writes the values and
// the indices.
#pragma once

#include "../scoring.h"
#include "entries.h"
#include "patch.h"

namespace tropical::cpu {
namespace {

// What a kernel is asked for. Unless `lanes` is the batches, the block has only one of them.
struct Job {
  const Product& product;
  Block block;
  Axis lanes;
  bool minimizes;
  bool zero_is_no_path;
  Buffers& buffers;

  TT_INLINE bool wants_indices() const { return product.indices.data != nullptr; }

  // The block's part of a tensor that is shaped like the output.
  TT_INLINE Patch patch(Lanes batches, Size row_stride, Size column_stride) const {
    const Extent rows{block.rows.count, row_stride};
    const Extent columns{block.columns.count, column_stride};
    if (lanes == Axis::kBatches) return {batches, columns, rows};
    if (lanes == Axis::kRows) return {{rows.count, rows.stride}, columns};
    return {{columns.count, columns.stride}, rows};
  }

  TT_INLINE Size first_output() const {
    return product.position(block.batches.first, block.rows.first, block.columns.first);
  }

  TT_INLINE Patch outputs() const {
    return patch({block.batches.count, product.a.lines * product.b.lines}, product.b.lines, 1);
  }
};

// The best score of each output of Job::outputs() and its k, in runs of at least one vector.
template <class S>
struct Results {
  S* scores;
  int* winners;
  Size pitch;

  // Where only the lowest terms follow, the first of them wins.
  TT_INLINE void clear(Size first, Size count, S lowest_score, bool with_winners) const {
    S* const own_scores = scores + first;
    int* const own_winners = winners + first;
    for (Size i = 0; i < count; i += kLanes<S>) store(own_scores + i, broadcast(lowest_score));
    if (!with_winners) return;
    for (Size i = 0; i < count; i += kLanes<int>) store(own_winners + i, Vector<int>{});
  }
};

// Runs to write to: the tensor's own, or else a buffer's, which flush() copies to the tensor.
class Target {
 public:
  TT_INLINE Target(void* tensor, Size position, Size bytes, const Patch& patch, Size least,
                   char* buffer)
      : corner_(static_cast<char*>(tensor) + position * bytes),
        bytes_(bytes),
        patch_(patch),
        pitch_(greater(patch.lanes.count, least)),
        runs_(patch.has_runs(least)
                  ? Runs<char>{corner_, patch.inner.stride * bytes, patch.outer.stride * bytes}
                  : Runs<char>{buffer, pitch_ * bytes, patch.inner.count * pitch_ * bytes}) {}

  TT_INLINE void* run(Size inner, Size outer) const { return runs_.at(inner, outer); }

  void flush() const {
    if (runs_.data == corner_) return;
    constexpr auto kWay = Direction::kScatter;
    constexpr decltype(&copy_patch<1, kWay>) kCopies[] = {copy_patch<1, kWay>, copy_patch<2, kWay>,
                                                          copy_patch<4, kWay>, copy_patch<8, kWay>};
    kCopies[__builtin_ctzll(bytes_)](corner_, patch_, runs_.data, pitch_);
  }

 private:
  char* corner_;
  Size bytes_;
  const Patch& patch_;
  Size pitch_;
  Runs<char> runs_;
};

template <class T>
TT_INLINE Runs<const T> view_addend(const Job& job, Size least) {
  const Operand& addend = job.product.addend;
  if (addend.data == nullptr) return {};
  const Lanes batches = batch_lanes(addend.batch, job.block.batches, job.buffers.batch_offsets[0]);
  const T* const corner = addend.matrix<const T>(job.block.batches.first) +
                          addend.offset(job.block.rows.first, job.block.columns.first);
  return view(corner, job.patch(batches, addend.line_stride, addend.k_stride), least,
              job.buffers.staged[0]);
}

// Calls body(first entry, its run's inner and outer number, the run's start in the results) for
// each vector of a patch. The last of a run may overlap its neighbour.
template <Size Width, class Body>
TT_INLINE void for_each_vector(const Patch patch, Size pitch, const Body& body) {
  const Size last = greater<Size>(patch.lanes.count - Width, 0);
  for (Size outer = 0; outer < patch.outer.count; ++outer) {
    for (Size inner = 0; inner < patch.inner.count; ++inner) {
      const Size start = (outer * patch.inner.count + inner) * pitch;
      for (Size lane = 0;; lane = lesser(lane + Width, last)) {
        body(lane, inner, outer, start + lane);
        if (lane == last) break;
      }
    }
  }
}

// The whole addend is read before any value is written, because they may be the same memory. The
// block has at most kPatchEntries outputs, counting those that fill up short runs.
template <class T, class S>
TT_OUTLINE void write_results(const Job& job, const Results<S> results) {
  using Wide = Widened<T>;
  constexpr Size kWidth = kLanes<Wide>;
  const Product& product = job.product;
  const Entries<T> entries(job.minimizes);
  const Patch outputs = job.outputs();
  const bool indexed = job.wants_indices();
  const auto scores_at = [=](Size slot) TT_INLINE_LAMBDA {
    return __builtin_convertvector((load<S, kWidth>(results.scores + slot)), Vector<Wide>);
  };
  const auto winners_at = [=](Size slot) TT_INLINE_LAMBDA {
    return load<int, kWidth>(results.winners + slot);
  };

  if (const Runs<const T> addend = view_addend<T>(job, kWidth); addend.data != nullptr) {
    for_each_vector<kWidth>(
        outputs, results.pitch, [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
          const Vector<Wide> own = entries.read(addend.at(inner, outer) + lane);
          const auto keep = beats(scores_at(slot), own);
          store(results.scores + slot,
                __builtin_convertvector(keep ? scores_at(slot) : own, Vector<S, kWidth>));
          if (indexed)
            store(results.winners + slot, resize<int>(keep) ? winners_at(slot) : int{kAddendWon});
        });
  }

  const Size position = job.first_output();
  const Target values(product.values, position, sizeof(T), outputs, kWidth, job.buffers.staged[1]);
  for_each_vector<kWidth>(
      outputs, results.pitch, [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
        entries.write(static_cast<T*>(values.run(inner, outer)) + lane, scores_at(slot));
      });
  values.flush();
  if (!indexed) return;

  const Size bytes = product.indices.bytes;
  const Target indices(product.indices.data, position, bytes, outputs, kWidth,
                       job.buffers.staged[1]);
  const int can_lose = job.zero_is_no_path ? int{kNoWinner} : 0;
  for_each_vector<kWidth>(
      outputs, results.pitch, [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
        const auto winners =
            winners_at(slot) | (resize<int>(scores_at(slot) == lowest<T>()) & can_lose);
        Indices{indices.run(inner, outer), static_cast<int>(bytes)}.visit(
            [&]<class Index>(Index* run) TT_INLINE_LAMBDA {
              const auto resized = __builtin_convertvector(winners, Vector<Index, kWidth>);
              __builtin_memcpy(run + lane, &resized, sizeof resized);
            });
      });
  indices.flush();
}

}  // namespace
}  // namespace tropical::cpu
