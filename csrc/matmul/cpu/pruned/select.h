// Selects the candidates of a pruned product's lines, and probes how many an output would need.
#pragma once

#include "matmul/cpu/patch.h"
#include "matmul/cpu/pruned/work.h"
#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu::pruned {
namespace {

using pruning::kGroups;

// Converts a line to scores, padded with the semiring's zero to a multiple of kGroups.
template <class T, class S>
TT_OUTLINE void read_line(S* scores, const T* line, Extent k, bool minimizes, S zero,
                          char* buffer) {
  const Entries<T> entries(minimizes);
  for (Size first = 0; first < k.count; first += kPatchEntries) {
    const Size count = min(kPatchEntries, k.count - first);
    const T* const run =
        view(line + first * k.stride, {{count, k.stride}, {1, 0}}, kLanes<S>, buffer).data;
    const Size last = max<Size>(count - kLanes<S>, 0);
    for (Size i = 0; i < last; i += kLanes<S>) store(scores + first + i, entries.read(run + i));
    store(scores + first + last, entries.read(run + last));
  }
  for (Size i = k.count; i < round_up(k.count, kGroups); ++i) scores[i] = zero;
}

// `offsets` may be null.
template <class Scoring, class S>
TT_INLINE Vector<S> ranked_at(const S* scores, const S* offsets, Size k) {
  using Bound = pruning::Bound<Scoring>;
  const Vector<S> own = load<S>(scores + k);
  if (!Bound::kHasOffsets || offsets == nullptr) return own;
  const Vector<S> offset = load<S>(offsets + k);
  if constexpr (Bound::kIntegerSums) {
    // On vectors, ranked() also adds in the lanes that it discards, and those must not overflow.
    const auto is_small = Mask<S>((own > -Bound::limit()) & (own < Bound::limit()));
    return Bound::ranked(own, Vector<S>(Mask<S>(offset) & is_small));
  } else {
    return Bound::ranked(own, offset);
  }
}

// The maxima of a line's groups. Entry k belongs to group k % kGroups.
template <class S>
class GroupMaxima {
 public:
  // Fails if the bound does not cover the line.
  template <class Scoring>
  TT_OUTLINE bool find(const S* scores, const S* offsets, Size length) {
    using Bound = pruning::Bound<Scoring>;
    Mask<S> covered = ~Mask<S>{};
    Vector<S> low = broadcast(Bound::no_cut());
    Vector<S> high = broadcast(Bound::zero());
#pragma GCC unroll 1
    for (Size group = 0; group < kGroups; group += kLanes<S>) {
      Vector<S> maximum = broadcast(Bound::zero());
      for (Size k = group; k < length; k += kGroups) {
        covered &= Mask<S>(Bound::covers(load<S>(scores + k)));
        maximum = larger(ranked_at<Scoring>(scores, offsets, k), maximum);
      }
      store(of_group_ + group, maximum);
      low = smaller(maximum, low);
      high = larger(maximum, high);
    }
    lowest_ = reduce(low, smaller<Vector<S>>);
    highest_ = reduce(high, larger<Vector<S>>);
    return bits(~covered) == 0;
  }

  // Selects by bisection. Both ends of the range are always maxima, so ties end the search early.
  TT_OUTLINE S at_rank(int rank) const {
    S low = lowest_;
    S high = highest_;
    while (low < high) {
      const Vector<S> pivot = broadcast(between(low, high));
      Mask<S> count{};
      Vector<S> next_above = broadcast(high);
      Vector<S> next_below = broadcast(low);
#pragma GCC unroll 2
      for (Size group = 0; group < kGroups; group += kLanes<S>) {
        const Vector<S> own = load<S>(of_group_ + group);
        const auto is_above = own > pivot;
        count = is_above ? count + 1 : count;
        next_above = is_above ? smaller(own, next_above) : next_above;
        next_below = is_above ? next_below : larger(own, next_below);
      }
      const Size above = reduce(count, [](Mask<S> x, Mask<S> y) { return x + y; });
      if (above <= rank) high = reduce(next_below, larger<Vector<S>>);
      if (above == rank) return high;
      if (above > rank) low = reduce(next_above, smaller<Vector<S>>);
    }
    return high;
  }

 private:
  // At least `low`, and less than `high`.
  static TT_INLINE S between(S low, S high) {
    if constexpr (kIsFloat<S>) {
      if (high == highest<S>()) return max<S>(low, __FLT_MAX__);
    }
    const S middle = low / 2 + high / 2;
    return middle > low && middle < high ? middle : low;
  }

  alignas(64) S of_group_[kGroups];
  S lowest_;
  S highest_;
};

template <class Scoring, class S>
TT_INLINE S best_term(Scoring scoring, const S* x, const S* y, Size length) {
  using Terms = ExactTerms<typename Scoring::Operation, typename Scoring::Entry>;
  const Terms terms{scoring.carry()};
  Vector<S> best = broadcast(pruning::Bound<Scoring>::zero());
  for (Size k = 0; k < length; k += kLanes<S>) {
    best = larger(terms.raw_term(load<S>(x + k), load<S>(y + k)), best);
  }
  return reduce(Terms::rounded(best), larger<Vector<S>>);
}

// Finds how many candidates one output would need.
template <class Scoring>
Levels probe_output(const Product& product, const pruning::Ladder& ladder, const void* offsets,
                    int number, char* scratch) {
  using Bound = pruning::Bound<Scoring>;
  using S = typename Scoring::Score;
  const Scoring scoring{minimizes(product.semiring)};
  const pruning::ProbedOutput<Scoring> output(product, scoring, number);
  const Size pitch = round_up(product.k, kGroups);
  S* const a = reinterpret_cast<S*>(scratch + sizeof(Buffers::Buffer));
  S* const b = a + pitch;
  read_line(a, output.a, {product.k, product.a.k_stride}, scoring.minimizes, Bound::zero(),
            scratch);
  read_line(b, output.b, {product.k, product.b.k_stride}, scoring.minimizes, Bound::zero(),
            scratch);
  const S best = best_term(scoring, a, b, product.k);

  const auto lowest_level = [&](const S* of_a, const S* of_b) TT_OUTLINE {
    GroupMaxima<S> in_a;
    GroupMaxima<S> in_b;
    if (!in_a.template find<Scoring>(a, of_a, product.k) ||
        !in_b.template find<Scoring>(b, of_b, product.k)) {
      return pruning::kLevels;
    }
    // Starts at the last level, which is all that data that cannot be pruned needs.
    int low = 0;
    int high = pruning::kLevels;
    for (int level = high - 1; low < high; level = (low + high) / 2) {
      const S a_cut = Bound::cut_at(in_a.at_rank(ladder.ranks[level]), of_a != nullptr);
      const S b_cut = Bound::cut_at(in_b.at_rank(ladder.ranks[level]), of_b != nullptr);
      if (Bound{scoring}.settles(best, output.addend, a_cut, b_cut)) {
        high = level;
      } else {
        low = level + 1;
      }
    }
    return high;
  };
  const int plain = lowest_level(nullptr, nullptr);
  const S* const of_a = static_cast<const S*>(offsets);
  return {plain, Bound::kHasOffsets ? lowest_level(of_a, of_a + pitch) : plain};
}

template <class T>
TT_OUTLINE void copy_lines(const Operand& copy, const Operand& operand, Size batch, Range lines,
                           Size length) {
  constexpr Size kStep = 16;
  T* const source = operand.matrix<T>(batch) + operand.offset(lines.first, 0);
  T* const target = copy.matrix<T>(batch) + copy.offset(lines.first, 0);
  for (Size k = 0; k < length; k += kStep) {
    // The processor does not prefetch across rows by itself.
    for (Size i = k + kStep; operand.line_stride == 1 && i < k + 2 * kStep; ++i) {
      for (Size byte = 0; byte < lines.count * Size{sizeof(T)}; byte += kCacheLine) {
        __builtin_prefetch(ahead_of(source, i * operand.k_stride * Size{sizeof(T)} + byte), 0, 2);
      }
    }
    gather_patch(source + k * operand.k_stride,
                 {{min(kStep, length - k), operand.k_stride}, {lines.count, operand.line_stride}},
                 target + k, copy.line_stride);
  }
}

// Fails if the list has no room, which happens where a line's high entries share few groups.
template <class Scoring, class S>
TT_INLINE bool write_list(Candidate<S>* list, Size room, const S* scores, const S* offsets,
                          Size length, S threshold, S carry) {
  constexpr Size kWord = 64;  // One loop over many bits mispredicts less than many over few.
  const Candidate<S>* const last = list + room - 1;
  for (Size first = 0; first < length; first += kWord) {
    unsigned long long chosen = 0;
#pragma GCC unroll 2
    for (Size i = 0; i < kWord; i += kLanes<S>) {
      chosen |= bits(ranked_at<Scoring>(scores, offsets, first + i) > threshold) << i;
    }
    for (; chosen != 0; chosen &= chosen - 1) {
      if (list == last) return false;
      const int k = static_cast<int>(first) + __builtin_ctzll(chosen);
      *list++ = {pruning::Bound<Scoring>::kIntegerSums ? scores[k] + carry : scores[k], k};
    }
  }
  *list = {0, Candidate<S>::kEndOfList};
  return true;
}

// Writes the cuts and the lists of candidates of some lines.
template <class Scoring>
void select_lines(const Work& work, int side, Size batch, Range lines, char* scratch) {
  using Bound = pruning::Bound<Scoring>;
  using T = typename Scoring::Entry;
  using S = typename Scoring::Score;
  const Product& product = work.product;
  const Scoring scoring{minimizes(product.semiring)};
  const Operand& operand = side == 0 ? product.a : product.b;
  const Lists& lists = work.lists[side];
  if (lists.lines.data != operand.data)
    copy_lines<T>(lists.lines, operand, batch, lines, product.k);

  const S* const offsets = static_cast<const S*>(lists.offsets);
  S* const scores = reinterpret_cast<S*>(scratch + work.layout.panel);
  const T* const matrix = lists.lines.matrix<const T>(batch);
  const Size first_number = lists.number(batch, 0);
  GroupMaxima<S> maxima;
  for (Size line = lines.first; line < lines.first + lines.count; ++line) {
    read_line(scores, matrix + lists.lines.offset(line, 0), {product.k, 1}, scoring.minimizes,
              Bound::zero(), scratch);
    const bool covered = maxima.template find<Scoring>(scores, offsets, product.k);
    S threshold;
    // At rank 0 there is no candidate.
    for (int rank = work.rank;; rank /= 2) {
      threshold = covered ? maxima.at_rank(rank) : Bound::no_cut();
      if (write_list<Scoring>(lists.list<S>(first_number + line), lists.pitch, scores, offsets,
                              product.k, threshold, scoring.carry())) {
        break;
      }
    }
    static_cast<S*>(lists.cuts)[first_number + line] = Bound::cut_at(threshold, offsets != nullptr);
  }
}

}  // namespace
}  // namespace tropical::cpu::pruned
