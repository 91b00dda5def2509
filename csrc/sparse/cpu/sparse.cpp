// A task takes whole rows, and about as many rows and entries together as any other task.
#include "sparse/cpu/sparse.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <vector>

#include "sparse/cpu/row_kernel.h"
#include "sparse/entry_lanes.h"
#include "structured/cpu/boxes.h"
#include "structured/cpu/lines.h"

namespace tropical::cpu {
namespace {

using sparse::Interval;
using sparse::Layout;
using sparse::Pattern;

void check_offsets(const Layout& layout) {
  const Pattern& pattern = layout.pattern;
  for (Size batch = 0; batch < (pattern.row_offsets_stride == 0 ? 1 : layout.batches); ++batch) {
    for (Size row = 0; row < pattern.rows; ++row) {
      const Interval entries = pattern.entries_of(batch, row);
      if (pattern.is_sound(row, entries)) continue;
      throw std::runtime_error("the offsets of a sparse matrix must rise from 0 to its " +
                               std::to_string(pattern.entries) + " entries, but offsets " +
                               std::to_string(row) + " and " + std::to_string(row + 1) + " are " +
                               std::to_string(entries.begin) + " and " +
                               std::to_string(entries.end));
    }
  }
}

// Calls run(batch, rows). A task is worth about `grain` terms.
void for_each_part(const Layout& layout, double grain, const Host& host,
                   const std::function<void(Size, Interval)>& run) {
  check_offsets(layout);
  const Pattern& pattern = layout.pattern;
  const Size steps = pattern.rows + pattern.entries;
  const auto length = static_cast<Size>(1 + grain / real(layout.width + 4));
  const Size parts = ceil_div(steps, length);
  const double grains = real(layout.batches) * real(steps) / real(length);
  parallel_for(host, grains, layout.batches * parts, [&](Size task) {
    const Size batch = task / parts;
    const auto first_row = [&](Size part) {
      const auto rows = std::views::iota(Size{0}, pattern.rows);
      const auto is_before = [&](Size row) {
        return row + pattern.offset(batch, row) < part * length;
      };
      return static_cast<Size>(std::ranges::partition_point(rows, is_before) - rows.begin());
    };
    run(batch, {first_row(task % parts), first_row(task % parts + 1)});
  });
}

class RowFolder {
 public:
  RowFolder(const sparse::Product& product, LineKernel* kernel, Size batch)
      : product_(product), layout_(product.layout), kernel_(kernel), batch_(batch) {
    const auto moved = [](const void* data, Size bytes) {
      return const_cast<char*>(static_cast<const char*>(data)) + bytes;
    };
    const Size bytes = size_of(product.arrays.dtype);
    const auto [columns, column_bytes] = layout_.pattern.column_numbers;
    terms_ = {
        .entries = moved(product.arrays.b, batch * layout_.dense_stride * bytes),
        .starts = {moved(columns, batch * layout_.pattern.column_numbers_stride * column_bytes),
                   column_bytes},
        .pitch = layout_.dense_pitch,
        .factors = moved(product.arrays.a, batch * layout_.values_stride * bytes),
        .outputs = layout_.width,
        .output_stride = 1,
        .addend_stride = layout_.addend_strides[2]};
    pitch_bytes_ = layout_.dense_pitch * bytes;
  }

  // Returns false, having done nothing, if a column is out of range.
  template <class Column>
  bool fold(const Column* columns, Size row) {
    terms_.k = layout_.pattern.entries_of(batch_, row);
    const Column* const begin = columns + terms_.k.begin;
    const Column* const end = columns + terms_.k.end;
    bool are_inside = true;
    for (const Column* column = begin; column < end; ++column) {
      are_inside &= layout_.pattern.has_column(*column);
    }
    if (!are_inside) return false;
    prefetch_lines(columns);
    const bool has_winners = product_.arrays.to.indices.data != nullptr;
    terms_.order = has_winners && !std::is_sorted(begin, end) ? by_column(columns) : nullptr;

    const structured::Place first = layout_.place(batch_, row, 0, 0, 0);
    terms_.first_output = first[kOutput];
    terms_.first_addend = first[kC];
    kernel_(product_.arrays, terms_);
    if (product_.winning_columns == nullptr) return true;
    for (Size output = first[kOutput]; output < first[kOutput] + layout_.width; ++output) {
      const Size entry = structured::number_at(product_.arrays.to.indices, output);
      product_.winning_columns[output] = entry < 0 ? kNoWinner : columns[entry];
    }
    return true;
  }

  const Indices& columns() const { return terms_.starts; }

 private:
  // Dense rows lie anywhere, so the processor cannot foresee them.
  template <class Column>
  void prefetch_lines(const Column* columns) const {
    constexpr Size kAhead = 16;
    const Size end = min(terms_.k.end + kAhead, layout_.pattern.entries);
    const auto start = reinterpret_cast<uintptr_t>(terms_.entries);
    for (Size entry = max(terms_.k.begin, terms_.k.end - kAhead) + kAhead; entry < end; ++entry) {
      for (Size byte = 0; byte < min<Size>(pitch_bytes_, 256); byte += 64) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the column is not checked yet.
        __builtin_prefetch(
            reinterpret_cast<void*>(start + uintptr_t(columns[entry]) * pitch_bytes_ + byte));
      }
    }
  }

  template <class Column>
  const Size* by_column(const Column* columns) {
    order_.resize(terms_.k.count());
    std::iota(order_.begin(), order_.end(), terms_.k.begin);
    std::ranges::sort(order_, {}, [&](Size entry) { return std::pair(columns[entry], entry); });
    return order_.data();
  }

  const sparse::Product& product_;
  const Layout& layout_;
  LineKernel* kernel_;
  Size batch_;
  Lines terms_{};
  Size pitch_bytes_;
  std::vector<Size> order_;
};

void refuse_columns(const Layout& layout) {
  const Pattern& pattern = layout.pattern;
  for (Size batch = 0; batch < layout.batches; ++batch) {
    for (Size entry = 0; entry < pattern.entries; ++entry) {
      const Size column = pattern.column(batch, entry);
      if (pattern.has_column(column)) continue;
      throw std::runtime_error("entry " + std::to_string(entry) +
                               " of a sparse matrix has the index " + std::to_string(column) +
                               ", but the inner size is " + std::to_string(pattern.columns));
    }
  }
}

template <bool Transposed>
void sum_by_rows(const structured::WeightArrays& weights, const Layout& layout, const Host& host) {
  structured::visit_reduction<!Transposed>(
      weights, [&]<class Reduction>(std::type_identity<Reduction>, const std::string& name) {
        auto* const kernel =
            or_users(sum_over_rows<Reduction, Transposed>, weights.user, Isa::kBaseline,
                     "sum_over_rows<" + name + (Transposed ? ", true>" : ", false>"));
        for_each_part(layout, kWeightsInTask, host,
                      [&](Size batch, Interval rows) { kernel(weights, layout, batch, rows); });
      });
}

// A task owns the values of its rows, or some lanes of the dense operand.
template <class S>
void scatter_amounts(const sparse::Scatter& scatter, const Host& host) {
  constexpr double kOutputsPerWorker = 1 << 14;
  const Layout& layout = scatter.layout;
  const auto send = [&](Size batch, Interval rows, Interval lanes, bool to_values) {
    for (Size row = rows.begin; row < rows.end; ++row) {
      for (Size lane = lanes.begin; lane < lanes.end; ++lane) {
        scatter.send<S>(batch, row, lane, to_values, !to_values);
      }
    }
  };
  const Size rows = layout.pattern.rows;
  const double grains = real(layout.batches * rows * layout.width) / kOutputsPerWorker;
  if (scatter.arrays.a.amounts != nullptr) {
    const auto length = static_cast<Size>(1 + kOutputsPerWorker / real(layout.width));
    const Size parts = ceil_div(rows, length);
    parallel_for(host, grains, layout.batches * parts, [&](Size task) {
      const Size first = task % parts * length;
      send(task / parts, {first, min(first + length, rows)}, {0, layout.width}, true);
    });
  }
  if (scatter.arrays.b.amounts != nullptr) {
    constexpr Size kLanesInCacheLine = 16;
    const Size length = round_up(ceil_div(layout.width, host.threads), kLanesInCacheLine);
    const Size parts = ceil_div(layout.width, length);
    parallel_for(host, grains, layout.batches * parts, [&](Size task) {
      const Size first = task % parts * length;
      send(task / parts, {0, rows}, {first, min(first + length, layout.width)}, false);
    });
  }
}

}  // namespace

void run(const sparse::Product& product, const Host& host) {
  constexpr double kTermsInTask = 1 << 17;
  LineKernel* const kernel = line_kernel(product.arrays, false, host.isa);
  std::atomic<bool> is_sound{true};
  for_each_part(product.layout, kTermsInTask, host, [&](Size batch, Interval rows) {
    RowFolder folder(product, kernel, batch);
    folder.columns().visit([&](const auto* columns) {
      for (Size row = rows.begin; row < rows.end; ++row) {
        if (!folder.fold(columns, row)) is_sound = false;
      }
    });
  });
  if (!is_sound) refuse_columns(product.layout);
}

void run(const sparse::WeightSums& sums, const Host& host) {
  const auto& [arrays, layout, onto] = sums;
  if (onto == structured::Onto::kOutputs) return sum_by_rows<false>(arrays, layout, host);
  if (onto == structured::Onto::kRight) return sum_by_rows<true>(arrays.mirrored(), layout, host);
  sum_over_boxes<false>(arrays, sparse::EntryLanes(layout), host);
}

void run(const sparse::Scatter& scatter, const Host& host) {
  (scatter.arrays.amounts_are_double ? scatter_amounts<double> : scatter_amounts<float>)(scatter,
                                                                                         host);
}

}  // namespace tropical::cpu
