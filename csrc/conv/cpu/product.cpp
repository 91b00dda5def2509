// A task copies the lines of the input that one span of a row of outputs reads, and then folds them
// for each filter of the group. A filter's terms are those lines, shifted by each tap.
#include <cstring>

#include "conv/cpu/conv.h"
#include "structured/cpu/lines.h"

namespace tropical::cpu {
namespace {

using conv::Convolution;
using conv::Interval;
using conv::Point;

constexpr Size kWidestVector = 16;
constexpr Size kStagedBytes = 1 << 17;
constexpr double kTermsPerWorker = 1 << 17;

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

class RowTasks {
 public:
  RowTasks(const conv::Product& product, const Host& host)
      : arrays_(product.arrays),
        convolution_(product.convolution),
        columns_(convolution_.axes[0]),
        kernel_(line_kernel(arrays_, true, host.isa)),
        entry_bytes_(size_of(arrays_.dtype)),
        lines_(convolution_.terms() / columns_.taps) {
    // Taps share a copy of their line where they overlap in it.
    constexpr Size kLeastSpan = 4 * kWidestVector;
    slides_ = columns_.stride == 1 && columns_.dilation <= kLeastSpan;
    const Size copies = max<Size>(lines_ * (slides_ ? 1 : columns_.taps), 1);
    const Size fitting = kStagedBytes / (copies * entry_bytes_) / kLeastSpan * kLeastSpan;
    span_ = min(max(fitting, kLeastSpan), columns_.outputs);
    reach_ = slides_ ? (columns_.taps - 1) * columns_.dilation : 0;
    pitch_ = round_up(span_, kWidestVector) + reach_;
    staged_bytes_ = round_up(copies * pitch_ * entry_bytes_, 64);

    const Size spans = ceil_div(columns_.outputs, span_);
    const Size rows = convolution_.outputs() / convolution_.filters / columns_.outputs;
    // Few rows are shared out by filters too.
    const Size parts = min(ceil_div(Size{4} * host.threads, rows * spans), convolution_.filters);
    filters_ = ceil_div(convolution_.filters, parts);
    counts_[0] = ceil_div(convolution_.filters, filters_);
    counts_[1] = spans;
    count_ = rows * spans * counts_[0];
  }

  Size count() const { return count_; }
  Size bytes_per_worker() const {
    return staged_bytes_ + round_up(convolution_.terms() * Size{sizeof(Interval)}, 64);
  }

  // Where each term's line starts among the copies.
  void list_starts(Size* starts) const {
    for (Size k = 0; k < convolution_.terms(); ++k) {
      const auto [line, tap] = divide(k, columns_.taps);
      starts[k] = slides_ ? line * pitch_ + tap * columns_.dilation : k * pitch_;
    }
  }

  void run(Size task, Size* starts, char* scratch) const {
    const auto take = [&](Size count) {
      const auto [rest, digit] = divide(task, count);
      task = rest;
      return digit;
    };
    const Size first_filter = take(counts_[0]) * filters_;
    Point output{.along = {take(counts_[1]) * span_, take(convolution_.axes[1].outputs),
                           take(convolution_.axes[2].outputs)}};
    const Size group = take(convolution_.groups);
    output.image = task;

    auto* const present = reinterpret_cast<Interval*>(scratch + staged_bytes_);
    const Size outputs = min(span_, columns_.outputs - output.along[0]);
    stage(output, group, outputs, scratch, present);
    Lines terms{.entries = scratch,
                .starts = {starts, sizeof(Size)},
                .pitch = 1,
                .k = {0, convolution_.terms()},
                .present = present,
                .outputs = outputs,
                .output_stride = convolution_.output_strides.along[0],
                .addend_stride = convolution_.addend_strides.along[0]};
    for (Size f = first_filter; f < min(first_filter + filters_, convolution_.filters); ++f) {
      output.channel = group * convolution_.filters + f;
      terms.factors =
          static_cast<const char*>(arrays_.b) + output.channel * terms.k.end * entry_bytes_;
      terms.first_output = output.offset(convolution_.output_strides);
      terms.first_addend = output.offset(convolution_.addend_strides);
      kernel_(arrays_, terms);
    }
  }

 private:
  void stage(const Point& output, Size group, Size outputs, char* staged, Interval* present) const {
    const auto& [columns, rows, depth] = convolution_.axes;
    const Size first = output.along[0];
    const auto outputs_of = [&](Size tap) {
      const Interval all = columns_.outputs_of(tap);
      return Interval{max<Size>(all.begin - first, 0), min(all.end - first, outputs)};
    };
    Point input{.image = output.image};
    // Copies the entries `kept` of those that lie a stride apart from the tap's first input.
    const auto copy = [&](Size tap, Interval kept) {
      if (kept.count() > 0) {
        input.along[0] = columns_.input_of(first + kept.begin, tap);
        const Point& strides = convolution_.input_strides;
        copy_entries(static_cast<const char*>(arrays_.a) + input.offset(strides) * entry_bytes_,
                     strides.along[0] * columns_.stride, kept.count(), entry_bytes_,
                     staged + kept.begin * entry_bytes_);
      }
      staged += pitch_ * entry_bytes_;
    };
    const Size leftmost = columns.input_of(first, 0);
    const Interval whole{max<Size>(-leftmost, 0), min(columns.inputs - leftmost, outputs + reach_)};

    for (Size channel = 0; channel < convolution_.channels; ++channel) {
      input.channel = group * convolution_.channels + channel;
      for (Size slice = 0; slice < depth.taps; ++slice) {
        input.along[2] = depth.input_of(output.along[2], slice);
        for (Size row = 0; row < rows.taps; ++row, present += columns.taps) {
          input.along[1] = rows.input_of(output.along[1], row);
          const bool exists = depth.has(input.along[2]) && rows.has(input.along[1]);
          if (slides_) copy(0, exists ? whole : Interval{});
          for (Size tap = 0; tap < columns.taps; ++tap) {
            present[tap] = exists ? outputs_of(tap) : Interval{};
            if (!slides_) copy(tap, present[tap]);
          }
        }
      }
    }
  }

  const structured::ProductArrays& arrays_;
  const Convolution& convolution_;
  const conv::Axis& columns_;
  LineKernel* kernel_;
  Size entry_bytes_;
  Size lines_;
  bool slides_;
  Size span_;
  Size reach_;  // Of the last tap, past the first.
  Size pitch_;
  Size staged_bytes_;
  Size filters_;
  Size counts_[2];  // Of the parts of the filters, and of the spans.
  Size count_;
};

}  // namespace

void run(const conv::Product& product, const Host& host) {
  const RowTasks tasks(product, host);
  const Convolution& convolution = product.convolution;
  const double terms = real(convolution.outputs()) * real(convolution.terms() + 1);
  const int workers = useful_workers(host.threads, terms, kTermsPerWorker, tasks.count());
  auto* const starts = static_cast<Size*>(host.allocate(convolution.terms() * Size{sizeof(Size)}));
  tasks.list_starts(starts);
  const Size bytes = tasks.bytes_per_worker();
  auto* const scratch = static_cast<char*>(host.allocate(workers * bytes));
  // Lanes in the padding are computed and dropped. Stale bits there could be slow subnormals.
  std::memset(scratch, 0, workers * bytes);
  run_tasks(host, workers, tasks.count(),
            [&](int worker, Size task) { tasks.run(task, starts, scratch + worker * bytes); });
}

}  // namespace tropical::cpu
