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
      : product_(product),
        layout_(product.layout),
        pattern_(layout_.pattern),
        kernel_(kernel),
        batch_(batch) {}

  // Returns false, having done nothing, if a column is out of range.
  bool fold(Interval rows) {
    return columns().visit([&](const auto* columns) {
      if (!are_in_range(columns,
                        {pattern_.offset(batch_, rows.begin), pattern_.offset(batch_, rows.end)}))
        return false;
      Size done = rows.begin;
      const bool must_sort =
          product_.arrays.to.indices.data != nullptr && !are_sorted(columns, rows);
      for (Size row = rows.begin; must_sort && row < rows.end; ++row) {
        const Interval entries = pattern_.entries_of(batch_, row);
        if (std::is_sorted(columns + entries.begin, columns + entries.end)) continue;
        fold({done, row}, nullptr);
        fold({row, row + 1}, by_column(columns, entries));
        done = row + 1;
      }
      fold({done, rows.end}, nullptr);
      if (product_.winning_columns != nullptr) write_winning_columns(columns, rows);
      return true;
    });
  }

 private:
  static void* moved(const void* data, Size bytes) {
    return static_cast<char*>(const_cast<void*>(data)) + bytes;
  }
  static Indices moved(Indices numbers, Size count) {
    return {moved(numbers.data, count * numbers.bytes), numbers.bytes};
  }
  Indices columns() const {
    return moved(pattern_.column_numbers, batch_ * pattern_.column_numbers_stride);
  }

  // Without comparisons, so that it runs in vectors.
  template <class Column>
  bool are_in_range(const Column* columns, Interval entries) const {
    using Bits = Unsigned<sizeof(Column)>;
    const auto last = static_cast<Bits>(pattern_.columns - 1);
    Bits signs = 0;
    for (Size entry = entries.begin; entry < entries.end; ++entry)
      signs |= columns[entry] | (last - columns[entry]);
    return static_cast<Column>(signs) >= 0;
  }

  // Likewise. The columns fall only where a row starts.
  template <class Column>
  bool are_sorted(const Column* columns, Interval rows) const {
    using Bits = Unsigned<sizeof(Column)>;
    const auto falls_at = [&](Size entry) {
      return Bits(columns[entry] - columns[entry - 1]) >> (8 * sizeof(Bits) - 1);
    };
    const Interval all{pattern_.offset(batch_, rows.begin), pattern_.offset(batch_, rows.end)};
    if (all.count() < 2) return true;
    Bits falls = 0;
    for (Size entry = all.begin + 1; entry < all.end; ++entry) falls += falls_at(entry);
    for (Size row = rows.begin; row < rows.end; ++row) {
      const auto [begin, end] = pattern_.entries_of(batch_, row);
      if (begin > all.begin && begin < end) falls -= falls_at(begin);
    }
    return falls == 0;
  }

  void fold(Interval rows, const Size* order) const {
    const structured::ProductArrays& arrays = product_.arrays;
    const structured::Place first = layout_.place(batch_, rows.begin, 0, 0, 0);
    kernel_(arrays,
            {.entries = moved(arrays.b, first[kB] * size_of(arrays.dtype)),
             .starts = columns(),
             .pitch = layout_.dense_pitch,
             .factors = moved(arrays.a, first[kA] * size_of(arrays.dtype)),
             .order = order,
             .outputs = layout_.width,
             .first_output = first[kOutput],
             .output_stride = 1,
             .first_addend = first[kC],
             .addend_stride = layout_.addend_strides[2]},
            {rows.count(),
             moved(pattern_.row_offsets, batch_ * pattern_.row_offsets_stride + rows.begin),
             layout_.width, layout_.addend_strides[1]});
  }

  template <class Column>
  const Size* by_column(const Column* columns, Interval entries) {
    order_.resize(entries.count());
    std::iota(order_.begin(), order_.end(), entries.begin);
    std::ranges::sort(order_, {}, [&](Size entry) { return std::pair(columns[entry], entry); });
    return order_.data();
  }

  template <class Column>
  void write_winning_columns(const Column* columns, Interval rows) const {
    const Size first = layout_.place(batch_, rows.begin, 0, 0, 0)[kOutput];
    for (Size output = first; output < first + rows.count() * layout_.width; ++output) {
      const Size entry = structured::number_at(product_.arrays.to.indices, output);
      product_.winning_columns[output] = entry < 0 ? kNoWinner : columns[entry];
    }
  }

  const sparse::Product& product_;
  const Layout& layout_;
  const Pattern& pattern_;
  LineKernel* kernel_;
  Size batch_;
  std::vector<Size> order_;
};

// The widest whose vectors a dense row fills.
Isa isa_for(const sparse::Product& product, Isa widest) {
  const Size bytes = product.layout.width * widened_size(product.arrays.dtype);
  auto isa = static_cast<int>(widest);
  while (isa > 0 && vector_bytes_of(Isa(isa)) > bytes) --isa;
  return Isa(isa);
}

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
  constexpr Size kLanesInCacheLine = 16;
  const Size rows = layout.pattern.rows;
  const auto height = static_cast<Size>(1 + kOutputsPerWorker / real(layout.width));
  const Size width = round_up(ceil_div(layout.width, host.threads), kLanesInCacheLine);
  const Size of_dense = scatter.arrays.b.amounts == nullptr ? 0 : ceil_div(layout.width, width);
  const Size parts = of_dense + (scatter.arrays.a.amounts == nullptr ? 0 : ceil_div(rows, height));
  const double grains = real(layout.batches * rows * layout.width) / kOutputsPerWorker;
  parallel_for(host, grains, layout.batches * parts, [&](Size task) {
    const auto [batch, part] = divide(task, parts);
    if (part < of_dense)
      return send(batch, {0, rows}, {part * width, min((part + 1) * width, layout.width)}, false);
    const Size first = (part - of_dense) * height;
    send(batch, {first, min(first + height, rows)}, {0, layout.width}, true);
  });
}

}  // namespace

void run(const sparse::Product& product, const Host& host) {
  constexpr double kTermsInTask = 1 << 17;
  LineKernel* const kernel = line_kernel(product.arrays, false, isa_for(product, host.isa));
  std::atomic<bool> is_sound{true};
  for_each_part(product.layout, kTermsInTask, host, [&](Size batch, Interval rows) {
    if (!RowFolder(product, kernel, batch).fold(rows)) is_sound = false;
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
