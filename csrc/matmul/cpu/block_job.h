// What a kernel is asked for, one block of a product's outputs, and how it writes them.
#pragma once

#include "matmul/cpu/patch.h"
#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu {
namespace {

// Where each output of a block lies in the kernel's accumulators.
struct Slots {
  Size batch_step;
  Size row_step;
  Size column_step;

  TT_INLINE Size of(Size batch, Size row, Size column) const {
    return batch * batch_step + row * row_step + column * column_step;
  }
};

// Unless `lanes` is the batches, the block's batches are evenly spaced in every tensor.
struct Job {
  const Product& product;
  Block block;
  Axis lanes;
  bool minimizes;
  bool zero_is_no_path;
  Buffers& buffers;

  TT_INLINE bool wants_indices() const { return product.wants_indices(); }

  // The thread's scratch memory, so many bytes from its start.
  template <class Item>
  TT_INLINE Item* scratch(Size offset) const {
    return reinterpret_cast<Item*>(reinterpret_cast<char*>(&buffers) + offset);
  }

  // The block's part of a tensor that is shaped like the output.
  TT_INLINE Patch patch(Lanes batches, Size row_stride, Size column_stride) const {
    const Extent rows{block.rows.count, row_stride};
    const Extent columns{block.columns.count, column_stride};
    const Extent outer{batches.count, batches.stride};
    if (lanes == Axis::kBatches) return {batches, columns, rows};
    if (lanes == Axis::kRows) return {{rows.count, rows.stride}, columns, outer};
    return {{columns.count, columns.stride}, rows, outer};
  }

  TT_INLINE Size first_output() const {
    return product.position(block.batches.first, block.rows.first, block.columns.first);
  }

  TT_INLINE Patch outputs() const {
    return patch({block.batches.count, product.a.lines * product.b.lines}, product.b.lines, 1);
  }

  TT_INLINE void prefetch_outputs(Prefetcher& prefetcher) const {
    prefetcher.add(product.values, first_output(), size_of(product.dtype), outputs());
    if (!wants_indices()) return;
    prefetcher.add(product.indices.data, first_output(), product.indices.bytes, outputs());
  }

  // For runs of outputs() that lie `pitch` apart.
  TT_INLINE Slots slots(Size pitch) const {
    const Size matrix = outputs().inner.count * pitch;
    if (lanes == Axis::kBatches) return {1, matrix, pitch};
    return lanes == Axis::kRows ? Slots{matrix, 1, pitch} : Slots{matrix, pitch, 1};
  }
};

template <class Operation>
TT_INLINE Job make_job(const Product& product, Block block, Axis lanes, bool minimizes,
                       char* scratch) {
  Buffers& buffers = *reinterpret_cast<Buffers*>(scratch);
  return {product, block, lanes, minimizes, Operation::kZeroIsNoPath, buffers};
}

// How many of an operand's matrices, from `first` on, are one stride apart.
inline Size evenly_spaced(const Operand& operand, Size first) {
  const BatchLayout& batch = operand.batch;
  return operand.data == nullptr || batch.rank < 2 ? kMaxBlockBatches
                                                   : batch.size(0) - first % batch.size(0);
}

// Runs the kernel on the block, cut wherever its batches stop being evenly spaced.
inline TT_OUTLINE void run_block(Job job, void (*kernel)(const Job&)) {
  if (job.lanes == Axis::kBatches) return kernel(job);
  const Product& product = job.product;
  const Size end = job.block.batches.first + job.block.batches.count;
  for (Size first = job.block.batches.first; first < end; first += job.block.batches.count) {
    const Size count =
        min(evenly_spaced(product.a, first),
            min(evenly_spaced(product.b, first), evenly_spaced(product.addend, first)));
    job.block.batches = {first, min(count, end - first)};
    kernel(job);
  }
}

// Calls body(lane, inner, outer, slot in the accumulators) for each vector of a patch. The last of
// a run may overlap its neighbour.
template <Size Width, class Body>
TT_INLINE void for_each_vector(const Patch patch, Size pitch, const Body& body) {
  const Size last = max<Size>(patch.lanes.count - Width, 0);
  for (Size outer = 0; outer < patch.outer.count; ++outer) {
    for (Size inner = 0; inner < patch.inner.count; ++inner) {
      const Size start = (outer * patch.inner.count + inner) * pitch;
      for (Size lane = 0; lane < last; lane += Width) body(lane, inner, outer, start + lane);
      body(last, inner, outer, start + last);
    }
  }
}

// Calls body(position among the product's outputs, slot in the accumulators) for each output.
template <class Body>
TT_INLINE void for_each_output(const Job& job, Size pitch, const Body& body) {
  const auto [batches, rows, columns] = job.block;
  const Slots slots = job.slots(pitch);
  for (Size batch = 0; batch < batches.count; ++batch) {
    for (Size row = 0; row < rows.count; ++row) {
      const Size line =
          job.product.position(batches.first + batch, rows.first + row, columns.first);
      for (Size column = 0; column < columns.count; ++column) {
        body(line + column, slots.of(batch, row, column));
      }
    }
  }
}

template <class T>
TT_INLINE Runs<const T> view_addend(const Job& job) {
  const Operand& addend = job.product.addend;
  const auto [batches, rows, columns] = job.block;
  const Patch patch = job.patch(batch_lanes(addend.batch, batches, job.buffers.batch_offsets[0]),
                                addend.line_stride, addend.k_stride);
  const T* const corner =
      addend.matrix<const T>(batches.first) + addend.offset(rows.first, columns.first);
  return view(corner, patch, kLanes<Widened<T>>, job.buffers.staged[0]);
}

// Runs to write to: the tensor's own, or else a buffer's, which flush() copies to the tensor.
class Target {
 public:
  TT_INLINE Target(const Job& job, void* tensor, Size bytes, Size least, char* buffer)
      : bytes_(bytes) {
    if (tensor == nullptr) return;
    corner_ = static_cast<char*>(tensor) + job.first_output() * bytes;
    const Patch patch = job.outputs();
    const Size pitch = max(patch.lanes.count, least) * bytes;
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

// Writes vectors of a block's values and indices, at their places in Job::outputs(). The block has
// at most kPatchEntries outputs, counting the padding of short runs.
template <class T>
class Outputs {
  using S = Widened<T>;
  static constexpr Size kWidth = kLanes<S>;

 public:
  explicit TT_INLINE Outputs(const Job& job)
      : values_(job, job.product.values, sizeof(T), kWidth, job.buffers.values),
        indices_(job, job.product.indices.data, job.product.indices.bytes, kWidth,
                 job.buffers.indices),
        minimizes_(job.minimizes),
        no_path_index_(job.zero_is_no_path ? int{kNoWinner} : 0) {}

  TT_INLINE void write_values(Size lane, Size inner, Size outer, Vector<S> scores) const {
    Entries<T>(minimizes_).write(static_cast<T*>(values_.run(inner, outer)) + lane, scores);
  }

  TT_INLINE void write_indices(Size lane, Size inner, Size outer, Vector<S> scores,
                               Vector<int, kWidth> winners) const {
    winners |= resize<int>(scores == lowest<T>()) & no_path_index_;
    const Indices run{indices_.run(inner, outer), indices_.bytes()};
    run.visit([&](auto* indices) TT_INLINE_LAMBDA { store_resized(indices + lane, winners); });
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
