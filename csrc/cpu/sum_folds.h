// The results and folds of a user's semiring that adds by a function. Where vectors overlap or are
// padded, they take care that no term counts twice.
#pragma once

#include "fold_runs.h"
#include "lane_masks.h"

namespace tropical::cpu {
namespace {

// The scores are the sums so far.
template <class Operation, class S>
struct SumResults : Results<S> {
  static constexpr bool kIdempotent = false;

  static TT_INLINE SumResults in_buffers(const Job& job) { return {Results<S>::in_buffers(job)}; }
};

// The addend is the first term.
template <class T, class Operation, class S>
TT_OUTLINE void start_results(const Job& job, const SumResults<Operation, S> results) {
  using Wide = Widened<T>;
  const bool has_addend = job.product.addend.data != nullptr;
  const Runs<const T> runs = has_addend ? view_addend<T>(job) : Runs<const T>{};
  const auto start = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const Vector<Wide> first = has_addend ? Entries<T>(false).read(runs.at(inner, outer) + lane)
                                          : Operation::template zero<Vector<Wide>>();
    store(results.scores + slot, __builtin_convertvector(first, Vector<S, kLanes<Wide>>));
  };
  for_each_vector<kLanes<Wide>>(job.outputs(), results.pitch, start);
}

// One part of a split product leaves its sums unrounded, where log leaves its normalizers.
template <class T, class Operation, class S>
TT_OUTLINE void write_results(const Job& job, const SumResults<Operation, S> results) {
  if (job.normalizers == nullptr) return write_results<T>(job, Results<S>(results));
  for_each_output(job, results.pitch, [&](Size position, Size slot) {
    static_cast<Widened<T>*>(job.normalizers)[position] = results.scores[slot];
  });
}

template <class Operation, class T, bool SharedY>
struct SumOfVectors {
  using S = Widened<T>;
  using Work = RunWork<T, SumResults<Operation, S>>;
  static constexpr Size kOutputs = kLanes<S>;

  static TT_INLINE void fold(const Work& work, Size inner, Size outer, Size lane, Size done) {
    const Entries<T> entries(false);
    S* const slot = work.results.scores + work.first_slot(inner, outer) + lane;
    Vector<S> sum = work.resumes ? load<S>(slot) : Operation::template zero<Vector<S>>();
    for (Size step = 0; step < work.k.count; ++step) {
      const Vector<S> x = entries.read(work.x.at(inner, outer, step) + lane);
      const T* const y = work.y.at(inner, outer, step);
      sum = Operation::add(
          sum, Operation::apply(x, SharedY ? entries.read_one(y) : entries.read(y + lane)));
    }
    if (lane < done) sum = lanes_before<S>(done - lane) ? load<S>(slot) : sum;
    store(slot, sum);
  }
};

template <class Operation, class T>
class SumOfLines {
  using S = Widened<T>;
  static constexpr Size kWidth = kLanes<S>;

 public:
  using Entry = T;
  using Totals = SumResults<Operation, S>;

  TT_INLINE SumOfLines(const T* x, const T* y, Size count, bool /*minimizes*/)
      : x_(x), y_(y), count_(count) {}

  TT_INLINE void fold_into(const Totals& results, Size slot, Size /*first_k*/,
                           bool /*indexed*/) const {
    constexpr auto kAdd = Operation::template add<Vector<S>>;
    const LastVector<S> last(count_);
    Vector<S> odd = Operation::template zero<Vector<S>>();
    Vector<S> even = last.own ? terms(last.start) : odd;
    Size k = 0;
    for (; k + kWidth < last.terms_before; k += 2 * kWidth) {
      prefetch_line(x_ + k);
      prefetch_line(y_ + k);
      even = kAdd(even, terms(k));
      odd = kAdd(odd, terms(k + kWidth));
    }
    if (k < last.terms_before) odd = kAdd(odd, terms(k));
    results.scores[slot] = Operation::add(results.scores[slot], reduce(kAdd(even, odd), kAdd));
  }

 private:
  TT_INLINE Vector<S> terms(Size k) const {
    const Entries<T> entries(false);
    return Operation::apply(entries.read(x_ + k), entries.read(y_ + k));
  }

  const T* x_;
  const T* y_;
  Size count_;
};

}  // namespace
}  // namespace tropical::cpu
