// The log semiring's folds, for the kernels along outputs and along k. Where vectors overlap or are
// padded, they take care that no term counts twice.
#pragma once

#include "../sums/rule.h"
#include "fold_runs.h"
#include "lane_masks.h"
#include "log_results.h"

namespace tropical::cpu {
namespace {

// Settling goes by the term's number, so that a sum does not depend on its slabs.
template <class V>
TT_INLINE void add_term(sums::LogSum<V>& sum, V x, V y, Size number) {
  sum.add_term(x, y);
  if (number % sums::kTermsBetweenSettling == 0) sum.scaled.settle();
}

template <class T, bool SharedY>
struct LogOfVectors {
  using S = Widened<T>;
  using Work = RunWork<T, LogResults<S>>;
  static constexpr Size kOutputs = kLanes<S>;

  static TT_INLINE void fold(const Work& work, Size inner, Size outer, Size lane, Size done) {
    const Entries<T> entries(false);
    const auto x = [&](Size step) TT_INLINE_LAMBDA {
      return entries.read(work.x.at(inner, outer, step) + lane);
    };
    const auto y = [&](Size step) TT_INLINE_LAMBDA {
      const T* const run = work.y.at(inner, outer, step);
      return SharedY ? entries.read_one(run) : entries.read(run + lane);
    };
    const Size slot = work.first_slot(inner, outer) + lane;
    const auto stored = [&]()
                            TT_INLINE_LAMBDA { return work.results.template get<Vector<S>>(slot); };

    LogSums<S> sum = work.resumes ? stored() : LogSums<S>::of_term(x(0), y(0));
    for (Size step = work.resumes ? 0 : 1; step < work.k.count; ++step) {
      add_term(sum, x(step), y(step), work.k.first + step);
    }
    if (lane < done) sum = either_sum(lanes_before<S>(done - lane), stored(), sum);
    work.results.set(slot, sum);
  }

  static TT_INLINE LogSums<S> either_sum(Mask<S> first, const LogSums<S>& p, const LogSums<S>& q) {
    return {{first ? p.shift.high : q.shift.high, first ? p.shift.low : q.shift.low},
            {first ? p.scaled.sum : q.scaled.sum, first ? p.scaled.recent : q.scaled.recent}};
  }
};

template <class T>
class LogOfLines {
  using S = Widened<T>;
  static constexpr Size kWidth = kLanes<S>;

 public:
  using Entry = T;
  using Totals = LogResults<S>;

  TT_INLINE LogOfLines(const T* x, const T* y, Size count, bool /*minimizes*/)
      : x_(x), y_(y), count_(count) {}

  TT_INLINE void fold_into(const Totals& results, Size slot, Size /*first_k*/,
                           bool /*indexed*/) const {
    // The last vector comes first, without the terms that the whole ones before it will bring.
    const LastVector<S> last(count_);
    auto lanes = LogSums<S>::of_term(last.own ? read(x_ + last.start) : broadcast(lowest<S>()),
                                     last.own ? read(y_ + last.start) : Vector<S>{});
    for (Size vector = 0; vector < last.terms_before / kWidth; ++vector) {
      const Size k = vector * kWidth;
      prefetch_line(x_ + k);
      prefetch_line(y_ + k);
      add_term(lanes, read(x_ + k), read(y_ + k), vector);
    }
    auto sum = results.template get<S>(slot);
    sum.merge(across_lanes<S>(lanes));
    results.set(slot, sum);
  }

 private:
  static TT_INLINE Vector<S> read(const T* entries) { return Entries<T>(false).read(entries); }

  const T* x_;
  const T* y_;
  Size count_;
};

}  // namespace
}  // namespace tropical::cpu
