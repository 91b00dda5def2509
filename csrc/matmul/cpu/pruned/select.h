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
  return Bound::ranked(own, load<S>(offsets + k));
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

  S maximum() const { return highest_; }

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

// How many of its maxima row x must list to reach `best`, which is the term of both lines' maxima.
// It is over `most` if a lower entry could reach it too.
template <class Scoring, class S>
TT_INLINE int maxima_needed(Scoring scoring, const S* x, const S* y, S best, S of_x, S of_y,
                            Size length, int most) {
  int needed = 0;
  for (Size k = 0; k < length && needed <= most; ++k) {
    if (scoring.term(x[k], of_y) < best) continue;
    if (x[k] < of_x) break;
    ++needed;
    if (scoring.term(x[k], y[k]) >= best) return needed;
  }
  return most + 1;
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

  GroupMaxima<S> in_a;
  GroupMaxima<S> in_b;
  const auto find_maxima = [&](const S* of_a, const S* of_b) TT_INLINE_LAMBDA {
    return in_a.template find<Scoring>(a, of_a, product.k) &&
           in_b.template find<Scoring>(b, of_b, product.k);
  };
  const auto lowest_level = [&](bool has_offsets) TT_OUTLINE {
    // Starts at the last level, which is all that data that cannot be pruned needs.
    int low = 0;
    int high = pruning::kLevels;
    for (int level = high - 1; low < high; level = (low + high) / 2) {
      const S a_cut = Bound::cut_at(in_a.at_rank(ladder.ranks[level]), has_offsets);
      const S b_cut = Bound::cut_at(in_b.at_rank(ladder.ranks[level]), has_offsets);
      if (Bound{scoring}.settles(best, output.addend, {a_cut, a_cut}, b_cut)) {
        high = level;
      } else {
        low = level + 1;
      }
    }
    return high;
  };
  const auto level_of_first_maxima = [&](S of_a, S of_b) TT_INLINE_LAMBDA {
    const auto settles = [&](S found) TT_INLINE_LAMBDA {
      return Bound{scoring}.settles(found, output.addend, {of_a, Bound::zero()}, of_b);
    };
    if (settles(Bound::zero())) return 0;
    if (!settles(best)) return pruning::kLevels;
    const int most = ladder.candidates[pruning::kLevels - 1];
    const int needed = maxima_needed(scoring, a, b, best, of_a, of_b, product.k, most);
    int level = 0;
    while (level < pruning::kLevels && ladder.candidates[level] < needed) ++level;
    return level;
  };

  if (!find_maxima(nullptr, nullptr)) return {pruning::kLevels, pruning::kLevels, pruning::kLevels};
  const int plain = lowest_level(false);
  const int first_maxima = level_of_first_maxima(in_a.maximum(), in_b.maximum());
  if (!Bound::kHasOffsets) return {plain, plain, first_maxima};
  const S* const of_a = static_cast<const S*>(offsets);
  find_maxima(of_a, of_a + pitch);
  return {plain, lowest_level(true), first_maxima};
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
                          Size length, S threshold, Scoring scoring) {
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
      *list++ = {pruning::Bound<Scoring>{scoring}.listed(scores[k]), k};
    }
  }
  *list = {0, Candidate<S>::kEndOfList};
  return true;
}

// Lists the first `count` entries that equal the line's maximum. Returns the highest other entry
// before the last of them.
template <class Scoring, class S>
TT_INLINE S write_first_maxima(Candidate<S>* list, int count, const S* scores, Size length,
                               S maximum, Scoring scoring) {
  using Bound = pruning::Bound<Scoring>;
  const Candidate<S>* const end = maximum > Bound::zero() ? list + count : list;
  S below = Bound::zero();
  for (int k = 0; k < length && list < end; ++k) {
    const bool is_maximum = scores[k] == maximum;
    *list = {Bound{scoring}.listed(maximum), k};
    list += is_maximum ? 1 : 0;
    below = max(below, is_maximum ? below : scores[k]);
  }
  *list = {0, Candidate<S>::kEndOfList};
  return below;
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
    Candidate<S>* const list = lists.list<S>(first_number + line);
    auto& cut = static_cast<pruning::Cut<S>*>(lists.cuts)[first_number + line];
    if (covered && work.verdict.way == pruning::Way::kFirstMaxima) {
      const int count = side == 0 ? work.verdict.candidates : 0;
      cut = {maxima.maximum(),
             write_first_maxima(list, count, scores, product.k, maxima.maximum(), scoring)};
      continue;
    }
    // At rank 0 there is no candidate.
    for (int rank = work.verdict.rank;; rank /= 2) {
      const S threshold = covered ? maxima.at_rank(rank) : Bound::no_cut();
      cut.all = cut.before_candidates = Bound::cut_at(threshold, offsets != nullptr);
      if (write_list(list, lists.pitch, scores, offsets, product.k, threshold, scoring)) break;
    }
  }
}

}  // namespace
}  // namespace tropical::cpu::pruned
