// The results and folds of a user's semiring that adds by a function. Where vectors overlap or are
// padded, they take care that no term counts twice.
//
// The error of a running float sum grows with its length. So terms are added in groups, and then
// the groups' sums, as in a cascade summation.
#pragma once

#include "fold_runs.h"
#include "lane_masks.h"

namespace tropical::cpu {
namespace {

// The scores are the sums of the current group of terms, and in the end those of all.
template <class Operation, class S>
struct SumResults : Results<S> {
  static constexpr bool kIdempotent = false;

  Size terms = 0;

  static TT_INLINE SumResults in_buffers(const Job& job) {
    return {Results<S>::in_buffers(job), job.product.k};
  }

  // The log2 of a group's length, for a fold that adds `step` terms at a time. There are then about
  // as many groups as steps in each.
  TT_INLINE int group_bits(Size step) const {
    return greater((63 - __builtin_clzll(terms * step)) / 2, 6);
  }

  // Takes the current group's sum up to the end of k, and returns the new score of `slot`. The
  // group ends if k reaches a multiple of 2^bits. V is a number or a vector, whose lanes in `done`
  // have had their turn and are left alone.
  template <class V, class Done>
  TT_INLINE V carry(V group, Size slot, Range k, int bits, Done done) const {
    const Size end = k.first + k.count;
    const bool is_first_group = k.first >> bits == 0;
    if (end == terms ? is_first_group : end >> bits == k.first >> bits) return group;
    // A sum has no winners, so their buffer holds the sums of the earlier groups.
    S* const place = reinterpret_cast<S*>(this->winners) + slot;
    V earlier;
    __builtin_memcpy(&earlier, place, sizeof earlier);
    const V total = is_first_group ? group : Operation::add(earlier, group);
    if (end == terms) return total;
    store(place, done ? earlier : total);
    return Operation::template zero<V>();
  }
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
    const Size slot = work.first_slot(inner, outer) + lane;
    S* const score = work.results.scores + slot;
    const Mask<S> overlap = lanes_before<S>(done - lane);
    const int bits = work.results.group_bits(1);
    Vector<S> sum = work.resumes ? load<S>(score) : Operation::template zero<Vector<S>>();
    // Slabs follow the threads' blocks, so the groups must not follow the slabs.
    for (Size step = 0; step < work.k.count;) {
      const Size first = work.k.first + step;
      const Size end = lesser((((first >> bits) + 1) << bits) - work.k.first, work.k.count);
      const Range k{first, end - step};
      for (; step < end; ++step) {
        const Vector<S> x = entries.read(work.x.at(inner, outer, step) + lane);
        const T* const y = work.y.at(inner, outer, step);
        sum = Operation::add(
            sum, Operation::apply(x, SharedY ? entries.read_one(y) : entries.read(y + lane)));
      }
      sum = work.results.carry(sum, slot, k, bits, overlap);
    }
    if (lane < done) sum = overlap ? load<S>(score) : sum;
    store(score, sum);
  }
};

template <class Operation, class T>
class SumOfLines {
  using S = Widened<T>;
  static constexpr Size kWidth = kLanes<S>;
  static constexpr Size kChunkTerms = 64 * kWidth;  // The terms that share two running sums.

 public:
  using Entry = T;
  using Totals = SumResults<Operation, S>;

  TT_INLINE SumOfLines(const T* x, const T* y, Size count, bool /*minimizes*/)
      : x_(x), y_(y), count_(count) {}

  TT_INLINE void fold_into(const Totals& results, Size slot, Size first_k, bool /*indexed*/) const {
    constexpr auto kAdd = Operation::template add<Vector<S>>;
    const LastVector<S> last(count_);
    const Vector<S> zero = Operation::template zero<Vector<S>>();
    Vector<S> slab = last.own ? terms(last.start) : zero;
    Size k = 0;
    while (k + kWidth < last.terms_before) {
      const Size end = lesser(k + kChunkTerms, last.terms_before);
      Vector<S> even = zero;
      Vector<S> odd = zero;
      for (; k + kWidth < end; k += 2 * kWidth) {
        prefetch_line(x_ + k);
        prefetch_line(y_ + k);
        even = kAdd(even, terms(k));
        odd = kAdd(odd, terms(k + kWidth));
      }
      slab = kAdd(slab, kAdd(even, odd));
    }
    if (k < last.terms_before) slab = kAdd(slab, terms(k));
    const S group = Operation::add(results.scores[slot], reduce(slab, kAdd));
    results.scores[slot] =
        results.carry(group, slot, {first_k, count_}, results.group_bits(kPatchEntries), false);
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
