// A task copies the lines of the input under a band of outputs, and then folds them for each row of
// the band and each filter of the group. A filter's terms are those lines, shifted by each tap.
#include <algorithm>
#include <cstring>

#include "conv/cpu/conv.h"
#include "structured/cpu/lines.h"

namespace tropical::cpu {
namespace {

using conv::Convolution;
using conv::Interval;
using conv::Point;

constexpr Size kWidestVector = 16;
constexpr Size kLeastSpan = 8 * kWidestVector;
constexpr Size kMostBandRows = 32;
constexpr Size kStagedBytes = 1 << 17;
constexpr double kTermsPerWorker = 1 << 18;

template <class Entry>
void gather(const char* from, Size stride, Size count, char* to) {
  for (Size i = 0; i < count; ++i) {
    std::memcpy(to + i * sizeof(Entry), from + i * stride * sizeof(Entry), sizeof(Entry));
  }
}

void copy_entries(const char* from, Size stride, Size count, Size bytes, char* to) {
  if (stride == 1) {
    std::memcpy(to, from, count * bytes);
  } else {
    (bytes == 8   ? gather<Size>
     : bytes == 4 ? gather<int>
     : bytes == 2 ? gather<short>
                  : gather<char>)(from, stride, count, to);
  }
}

// What the plain loop of lines.h needs: the zero in the padding, and no NaN or opposite infinity.
class PlainEntries {
 public:
  explicit PlainEntries(const structured::ProductArrays& product)
      : is_double_(product.dtype == Dtype::kFloat64), zero_(product.zero) {}

  void fill(char* entries, Size count) const {
    is_double_
        ? void(std::fill_n(reinterpret_cast<double*>(entries), count, zero_))
        : void(std::fill_n(reinterpret_cast<float*>(entries), count, static_cast<float>(zero_)));
  }

  bool are_plain(const void* entries, Size count) const {
    return is_double_ ? are_absorbed_by_zero(static_cast<const double*>(entries), count)
                      : are_absorbed_by_zero(static_cast<const float*>(entries), count);
  }

 private:
  template <class S>
  bool are_absorbed_by_zero(const S* entries, Size count) const {
    const auto zero = static_cast<S>(zero_);
    Unsigned<sizeof(S)> others = 0;
    for (Size i = 0; i < count; ++i)
      others |= bit_cast<decltype(others)>(entries[i] + zero) ^ bit_cast<decltype(others)>(zero);
    return others == 0;
  }

  bool is_double_;
  double zero_;
};

// Where the taps along the columns find their inputs. A line is copied once for each place within a
// stride, and the taps read those copies shifted. Taps that lie too far apart each get their own.
struct ColumnCopies {
  const conv::Axis& axis;
  bool are_shared = axis.stride <= axis.taps && axis.dilation <= kLeastSpan * axis.stride;

  Size count() const { return are_shared ? axis.stride : axis.taps; }
  Size first_input(Size copy) const { return are_shared ? copy : copy * axis.dilation; }
  Size copy_of(Size tap) const { return are_shared ? tap * axis.dilation % axis.stride : tap; }
  Size shift_of(Size tap) const { return are_shared ? tap * axis.dilation / axis.stride : 0; }
};

class Bands {
 public:
  Bands(const conv::Product& product, const Host& host)
      : arrays_(product.arrays),
        convolution_(product.convolution),
        columns_(convolution_.axes[0]),
        rows_(convolution_.axes[1]),
        copies_{columns_},
        plain_(arrays_),
        kernel_(line_kernel(arrays_, true, host.isa)),
        entry_bytes_(size_of(arrays_.dtype)),
        planes_(convolution_.channels * convolution_.axes[2].taps) {
    may_be_plain_ = has_plain_loop(arrays_) &&
                    plain_.are_plain(arrays_.b, convolution_.groups * convolution_.filters *
                                                    convolution_.terms());
    const Size column_bytes = max<Size>(planes_ * copies_.count(), 1) * entry_bytes_;
    const Size fitting = kStagedBytes / (column_bytes * 2 * rows_.taps) / kLeastSpan * kLeastSpan;
    span_ = min(max(fitting, kLeastSpan), columns_.outputs);
    pitch_ =
        round_up(max(span_, kWidestVector) + copies_.shift_of(columns_.taps - 1), kWidestVector);

    // The rows of a band share their lines, if their windows overlap.
    const Size spans = ceil_div(columns_.outputs, span_);
    const Size all_rows = convolution_.outputs() / convolution_.filters / columns_.outputs * spans;
    const Size enough_tasks = host.threads > 1 ? Size{4} * host.threads : 1;
    const Size spare_lines = kStagedBytes / (column_bytes * pitch_) - rows_.taps;
    band_ = std::min({max(spare_lines / rows_.stride, rows_.taps), rows_.outputs, kMostBandRows,
                      ceil_div(all_rows, enough_tasks)});
    lines_ = rows_.input_of(band_ - 1, rows_.taps - 1) + rows_.padding + 1;
    if (lines_ >= band_ * rows_.taps) band_ = 1, lines_ = rows_.taps;
    staged_bytes_ = round_up(column_bytes * lines_ * pitch_, 64);

    // Few rows are shared out by filters too.
    filters_ =
        ceil_div(convolution_.filters, min(ceil_div(enough_tasks, all_rows), convolution_.filters));
    counts_[0] = ceil_div(convolution_.filters, filters_);
    counts_[1] = spans;
    counts_[2] = ceil_div(rows_.outputs, band_);
    count_ = all_rows / rows_.outputs * counts_[0] * counts_[2];
  }

  Size count() const { return count_; }
  Size bytes_per_worker() const {
    return staged_bytes_ + round_up(convolution_.terms() * Size{sizeof(Interval)}, 64);
  }

  // Where each term's entries start among the copies, for the band's first row.
  void list_starts(Size* starts) const {
    for (Size plane = 0; plane < planes_; ++plane) {
      for (Size row = 0; row < rows_.taps; ++row) {
        const Size line = plane * lines_ + row * (band_ > 1 ? rows_.dilation : 1);
        for (Size tap = 0; tap < columns_.taps; ++tap) {
          *starts++ =
              (line * copies_.count() + copies_.copy_of(tap)) * pitch_ + copies_.shift_of(tap);
        }
      }
    }
  }

  void run(Size task, Size* starts, char* scratch) const {
    const auto take = [&](Size count) {
      const auto [rest, digit] = divide(task, count);
      task = rest;
      return digit;
    };
    const Size first_filter = take(counts_[0]) * filters_;
    Point output{.along = {take(counts_[1]) * span_, take(counts_[2]) * band_,
                           take(convolution_.axes[2].outputs)}};
    const Size group = take(convolution_.groups);
    output.image = task;

    const Size entries = planes_ * lines_ * copies_.count() * pitch_;
    stage(output, group, scratch);
    Lines terms{.entries = scratch,
                .starts = {starts, sizeof(Size)},
                .pitch = 1,
                .k = {0, convolution_.terms()},
                .is_padded = true,
                .is_plain = may_be_plain_ && plain_.are_plain(scratch, entries),
                .outputs = min(span_, columns_.outputs - output.along[0]),
                .output_stride = convolution_.output_strides.along[0],
                .addend_stride = convolution_.addend_strides.along[0]};
    auto* const present = reinterpret_cast<Interval*>(scratch + staged_bytes_);
    const Size row_bytes = rows_.stride * copies_.count() * pitch_ * entry_bytes_;
    for (Size row = 0; row < band_ && output.along[1] < rows_.outputs; ++row, ++output.along[1]) {
      terms.entries = scratch + row * row_bytes;
      if (!terms.is_plain) terms.present = list_present(output, terms.outputs, present);
      for (Size f = first_filter; f < min(first_filter + filters_, convolution_.filters); ++f) {
        output.channel = group * convolution_.filters + f;
        terms.factors =
            static_cast<const char*>(arrays_.b) + output.channel * terms.k.end * entry_bytes_;
        terms.first_output = output.offset(convolution_.output_strides);
        terms.first_addend = output.offset(convolution_.addend_strides);
        kernel_(arrays_, terms, {});
      }
    }
  }

 private:
  // Only the plain loop minds what lies in the padding.
  void stage(const Point& output, Size group, char* staged) const {
    const conv::Axis& depth = convolution_.axes[2];
    const Point& strides = convolution_.input_strides;
    const Size line_bytes = copies_.count() * pitch_ * entry_bytes_;
    for (Size copy = 0; copy < copies_.count(); ++copy) {
      const Size first = columns_.input_of(output.along[0], 0) + copies_.first_input(copy);
      const Interval kept = columns_.inside(first, columns_.stride, pitch_);
      for (Size plane = 0; plane < planes_; ++plane) {
        const auto [channel, slice] = divide(plane, depth.taps);
        Point input{
            output.image,
            group * convolution_.channels + channel,
            {first + kept.begin * columns_.stride, 0, depth.input_of(output.along[2], slice)}};
        char* to = staged + plane * lines_ * line_bytes + copy * pitch_ * entry_bytes_;
        for (Size line = 0; line < lines_; ++line, to += line_bytes) {
          input.along[1] =
              rows_.input_of(output.along[1], 0) + line * (band_ > 1 ? 1 : rows_.dilation);
          const bool has_inputs =
              kept.count() > 0 && depth.has(input.along[2]) && rows_.has(input.along[1]);
          const auto [begin, end] = has_inputs ? kept : Interval{};
          if (may_be_plain_) {
            plain_.fill(to, begin);
            plain_.fill(to + end * entry_bytes_, pitch_ - end);
          }
          if (!has_inputs) continue;
          copy_entries(static_cast<const char*>(arrays_.a) + input.offset(strides) * entry_bytes_,
                       strides.along[0] * columns_.stride, end - begin, entry_bytes_,
                       to + begin * entry_bytes_);
        }
      }
    }
  }

  // The outputs of one row that have each term.
  const Interval* list_present(const Point& output, Size outputs, Interval* present) const {
    const Interval slices = convolution_.axes[2].taps_of(output.along[2]);
    const Interval rows = rows_.taps_of(output.along[1]);
    for (Size tap = 0; tap < columns_.taps; ++tap) {
      const Interval of_tap =
          columns_.inside(columns_.input_of(output.along[0], tap), columns_.stride, outputs);
      Interval* next = present + tap;
      for (Size channel = 0; channel < convolution_.channels; ++channel) {
        for (Size slice = 0; slice < convolution_.axes[2].taps; ++slice) {
          for (Size row = 0; row < rows_.taps; ++row, next += columns_.taps) {
            *next = slices.has(slice) && rows.has(row) ? of_tap : Interval{};
          }
        }
      }
    }
    return present;
  }

  const structured::ProductArrays& arrays_;
  const Convolution& convolution_;
  const conv::Axis& columns_;
  const conv::Axis& rows_;
  ColumnCopies copies_;
  PlainEntries plain_;
  LineKernel* kernel_;
  Size entry_bytes_;
  Size planes_;  // Each is a channel at one depth.
  bool may_be_plain_;
  Size span_;  // A task's columns, rows and filters.
  Size band_;
  Size filters_;
  Size lines_;  // Of a plane.
  Size pitch_;
  Size staged_bytes_;
  Size counts_[3];  // Of the tasks along the filters, the columns and the rows.
  Size count_;
};

}  // namespace

void run(const conv::Product& product, const Host& host) {
  const Bands bands(product, host);
  const Convolution& convolution = product.convolution;
  const double terms = real(convolution.outputs()) * real(convolution.terms() + 1);
  const int workers = useful_workers(host.threads, terms, kTermsPerWorker, bands.count());
  auto* const starts = static_cast<Size*>(host.allocate(convolution.terms() * Size{sizeof(Size)}));
  bands.list_starts(starts);
  const Size bytes = bands.bytes_per_worker();
  auto* const scratch = static_cast<char*>(host.allocate(workers * bytes));
  // Lanes in the padding are computed and dropped. Stale bits there could be slow subnormals.
  std::memset(scratch, 0, workers * bytes);
  run_tasks(host, workers, bands.count(),
            [&](int worker, Size task) { bands.run(task, starts, scratch + worker * bytes); });
}

}  // namespace tropical::cpu
