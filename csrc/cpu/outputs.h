// Writes a block's values and indices, a vector at a time.
#pragma once

#include "entries.h"
#include "job.h"

namespace tropical::cpu {
namespace {

// Runs to write to: the tensor's own, or else a buffer's, which flush() copies to the tensor.
class Target {
 public:
  Target() = default;
  TT_INLINE Target(const Job& job, void* tensor, Size bytes, Size least, char* buffer)
      : corner_(static_cast<char*>(tensor) + job.first_output() * bytes), bytes_(bytes) {
    const Patch patch = job.outputs();
    const Size pitch = greater(patch.lanes.count, least) * bytes;
    runs_ = patch.has_runs(least)
                ? Runs<char>{corner_, patch.inner.stride * bytes, patch.outer.stride * bytes}
                : Runs<char>{buffer, pitch, patch.inner.count * pitch};
  }

  TT_INLINE void* run(Size inner, Size outer) const { return runs_.at(inner, outer); }
  TT_INLINE int bytes() const { return static_cast<int>(bytes_); }

  TT_INLINE void flush(const Job& job) const {
    if (runs_.data == corner_) return;
    constexpr auto kWay = Direction::kScatter;
    static constexpr decltype(&copy_patch<1, kWay>) kCopies[] = {
        copy_patch<1, kWay>, copy_patch<2, kWay>, copy_patch<4, kWay>, copy_patch<8, kWay>};
    const int shift = __builtin_ctzll(bytes_);
    kCopies[shift](corner_, job.outputs(), runs_.data, runs_.inner_stride >> shift);
  }

 private:
  char* corner_ = nullptr;
  Size bytes_ = 0;
  Runs<char> runs_{};
};

template <class T>
class OutputRun {
  using S = Widened<T>;

 public:
  TT_INLINE OutputRun(void* values, Indices indices, Entries<T> entries, int no_path_index)
      : entries_(entries),
        values_(static_cast<T*>(values)),
        indices_(indices),
        no_path_index_(no_path_index) {}

  TT_INLINE void write_values(Size lane, Vector<S> scores) const {
    entries_.write(values_ + lane, scores);
  }

  TT_INLINE void write_indices(Size lane, Vector<S> scores, Vector<int, kLanes<S>> winners) const {
    winners |= resize<int>(scores == lowest<T>()) & no_path_index_;
    indices_.visit([&]<class Index>(Index* indices)
                       TT_INLINE_LAMBDA { store_resized(indices + lane, winners); });
  }

 private:
  Entries<T> entries_;
  T* values_;
  Indices indices_;
  int no_path_index_;
};

// The block has at most kPatchEntries outputs, counting those that fill up short runs.
template <class T>
class Outputs {
  static constexpr Size kWidth = kLanes<Widened<T>>;

 public:
  explicit TT_INLINE Outputs(const Job& job)
      : values_(job, job.product.values, sizeof(T), kWidth, job.buffers.values),
        minimizes_(job.minimizes),
        no_path_index_(job.zero_is_no_path ? int{kNoWinner} : 0) {
    const Indices indices = job.product.indices;
    if (job.wants_indices())
      indices_ = {job, indices.data, indices.bytes, kWidth, job.buffers.indices};
  }

  TT_INLINE OutputRun<T> run(Size inner, Size outer) const {
    return {values_.run(inner, outer),
            {indices_.run(inner, outer), indices_.bytes()},
            Entries<T>(minimizes_),
            no_path_index_};
  }

  TT_INLINE void flush(const Job& job) const {
    values_.flush(job);
    indices_.flush(job);
  }

 private:
  Target values_;
  Target indices_;
  bool minimizes_;
  int no_path_index_;
};

}  // namespace
}  // namespace tropical::cpu
