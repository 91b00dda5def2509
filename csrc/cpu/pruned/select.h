// Writes the cuts and the lists of candidates of some lines.
#pragma once

#include "../lookahead.h"
#include "line.h"

namespace tropical::cpu::pruned {
namespace {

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
    copy_patch<sizeof(T), Direction::kGather>(
        reinterpret_cast<char*>(source + k * operand.k_stride),
        {{lesser(kStep, length - k), operand.k_stride}, {lines.count, operand.line_stride}},
        reinterpret_cast<char*>(target + k), copy.line_stride);
  }
}

// Fails if the list has no room, which takes a line whose high entries share few groups.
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

template <class Scoring>
void select_lines(const Work& work, int side, Size batch, Range lines, char* scratch) {
  using Bound = pruning::Bound<Scoring>;
  using T = typename Scoring::Entry;
  using S = typename Scoring::Score;
  const Product& product = work.product;
  const Scoring scoring{minimizes(product)};
  const Operand& operand = side == 0 ? product.a : product.b;
  const Lists& lists = work.lists[side];
  if (lists.lines.data != operand.data)
    copy_lines<T>(lists.lines, operand, batch, lines, product.k);

  const S* const offsets = static_cast<const S*>(lists.offsets);
  S* const scores = reinterpret_cast<S*>(scratch + work.layout.panel);
  const T* const matrix = lists.lines.matrix<const T>(batch);
  const Size first_number = lists.number(batch, 0);
  Maxima<S> maxima;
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
