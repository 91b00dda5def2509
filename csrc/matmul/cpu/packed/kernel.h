// The kernel for products in which every entry meets many others.
//
// A thread owns a block of outputs, and walks through slabs of k, strips of columns, then register
// tiles. It packs what it needs itself, so threads share nothing and scratch memory is bounded.
// Packing also sees every entry, and so knows where the quick terms are exact.
#pragma once

#include "matmul/cpu/packed/pack.h"
#include "matmul/cpu/results.h"

namespace tropical::cpu {
namespace {

// Adding is a user's operation if that sums. All others leave it at Min, to share this code.
template <class T, class Adding = Min>
class PackedBlock {
  using S = Packed<T>;
  static constexpr Size kWidth = kTileColumns<S>;
  static constexpr Size kPerScore = is_same_v<T, Bool> ? kWordBits : 1;
  static_assert(kRowUnit % kTileRows == 0 && kStripColumns % kWidth == 0);

 public:
  explicit PackedBlock(const Job& job)
      : job_(job),
        padded_rows_(round_up(job.block.rows.count, kTileRows)),
        layout_(job.product, job.block.rows.count, job.block.columns.count) {}

  // Calls fold(*this) once each strip is packed.
  TT_OUTLINE void run(void (*fold)(PackedBlock&)) {
    const Product& product = job_.product;
    const Range columns = job_.block.columns;
    for (k_.first = 0; k_.first < product.k; k_.first += k_.count) {
      k_.count = min(kSlabDepth * kPerScore, product.k - k_.first);
      pack_own_rows();
      for (strip_.first = 0; strip_.first < columns.count; strip_.first += strip_.count) {
        strip_.count = min(kStripColumns, columns.count - strip_.first);
        in_strip_ = pack_columns(job_.scratch<S>(layout_.strip),
                                 slab(product.b, {columns.first + strip_.first, strip_.count}));
        if (k_.first == 0) start_strip();
        fold(*this);
        if (k_.first + k_.count == product.k) write_strip();
      }
    }
  }

  template <class Operation, bool WithIndices>
  static void fold_strip(PackedBlock& block) {
    // Where terms need no rounding, a narrow type shares the loops of its scores' type.
    using Rounded = conditional_t<is_same_v<Operation, Min>, S, T>;
    using Quick = conditional_t<
        is_same_v<T, Bool>, BitTerms,
        QuickTerms<Operation, conditional_t<kIsHalf<T> && !WithIndices, S, Rounded>, S>>;
    const bool carry = block.job_.minimizes;
    if constexpr (!Quick::kAlwaysExact) {
      if (!kHasOwnLoops<Operation> || !Quick::are_exact(block.in_rows_, block.in_strip_, carry)) {
        if (block.rows_have_sentinels_) block.pack_own_rows();
        return block.fold_tiles<true>(ExactTerms<Operation, Rounded, S>{S(carry)});
      }
    }
    if constexpr (Quick::kIntegerSums) {
      const Quick terms = Quick::of_sums(block.in_rows_, block.in_strip_);
      block.prepare_quick_sums(terms.bias);
      block.fold_tiles<WithIndices>(terms);
    } else {
      block.fold_tiles<WithIndices>(Quick{});
    }
  }

  template <bool WithIndices, class Terms>
  TT_OUTLINE void fold_tiles(const Terms terms) const {
    const Results<S> strip = results(0);
    TileWork<S> work{.column_lines = job_.scratch<S>(layout_.column_lines),
                     .k = {k_.first / kPerScore, depth()}};
    for (Size column = 0; column < strip_.count; column += kWidth) {
      S* const panel = job_.scratch<S>(layout_.strip) + column * kLinePitch;
      work.panel = panel;
      if (strip.winners != nullptr)
        transpose_panel(job_.scratch<S>(layout_.column_lines), panel, depth());
      for (Size row = 0; row < padded_rows_; row += kTileRows) {
        const Size slot = row * kResultPitch + column;
        work.rows = job_.scratch<S>(layout_.rows) + row * kLinePitch;
        work.scores = strip.scores + slot;
        work.winners = strip.winners == nullptr ? nullptr : strip.winners + slot;
        fold_tile<Terms, WithIndices>(terms, work);
      }
    }
  }

 private:
  Size depth() const { return ceil_div(k_.count, kPerScore); }

  // Results lie strip by strip, and within a strip row by row.
  Results<S> results(Size row) const {
    const Size slot = (strip_.first / kStripColumns * padded_rows_ + row) * kResultPitch;
    return {job_.scratch<S>(layout_.scores) + slot,
            job_.wants_indices() ? job_.scratch<int>(layout_.winners) + slot : nullptr,
            kResultPitch};
  }

  Slab<T> slab(const Operand& operand, Range lines) const {
    return {
        operand.matrix<const T>(job_.block.batches.first) + operand.offset(lines.first, k_.first),
        {lines.count, operand.line_stride},
        {k_.count, operand.k_stride},
        job_.minimizes,
        job_.buffers.staged[0]};
  }

  TT_OUTLINE void pack_own_rows() {
    S* const rows = job_.scratch<S>(layout_.rows);
    in_rows_ = pack_rows(rows, slab(job_.product.a, job_.block.rows));
    rows_have_sentinels_ = false;
    for (Size row = job_.block.rows.count; row < padded_rows_; ++row) {
      __builtin_memcpy(rows + row * kLinePitch, rows, round_up(depth(), kChunk<S>) * sizeof(S));
    }
  }

  TT_OUTLINE void prepare_quick_sums(S bias) {
    if (!rows_have_sentinels_ && (in_rows_.has_special || job_.minimizes)) {
      rows_have_sentinels_ = true;
      for (Size row = 0; row < padded_rows_; ++row) {
        insert_sentinels<S>(job_.scratch<S>(layout_.rows) + row * kLinePitch, depth(), lowest<T>(),
                            job_.minimizes);
      }
    }
    if (!in_strip_.has_special && bias == 0) return;
    for (Size column = 0; column < strip_.count; column += kWidth) {
      insert_sentinels<S>(job_.scratch<S>(layout_.strip) + column * kLinePitch, depth() * kWidth,
                          lowest<T>(), bias);
    }
  }

  void start_strip() const {
    const auto start = static_cast<S>(Scoring<Adding, T>::start());
    for (Size row = 0; row < padded_rows_; ++row) {
      results(row).clear(round_up(strip_.count, kWidth), start);
    }
  }

  // In pieces that the buffers hold.
  void write_strip() const {
    constexpr Size kRows = kPatchEntries / kStripColumns;
    const Product& product = job_.product;
    const auto [batches, rows, columns] = job_.block;
    Job piece = job_;
    piece.block.columns = {columns.first + strip_.first, strip_.count};
    for (Size row = 0; row < rows.count; row += kRows) {
      piece.block.rows = {rows.first + row, min(kRows, rows.count - row)};
      const Results<S> own = results(row);
      if (product.addend.data != nullptr) join_addend<T, Adding>(piece, own);
      if (kSums<Adding> && product.unrounded != nullptr) {
        for_each_output(piece, own.pitch, [&](Size position, Size slot) {
          static_cast<Widened<T>*>(product.unrounded)[position] = own.scores[slot];
        });
      } else {
        write_results<T>(piece, own);
      }
    }
  }

  const Job& job_;
  Size padded_rows_;
  PackedLayout layout_;
  Range k_{};
  Range strip_{};
  Bounds<S> in_rows_;
  Bounds<S> in_strip_;
  bool rows_have_sentinels_ = false;
};

template <class Operation, class T>
void multiply_packed(const Job& job) {
  if (job.wants_indices())
    return PackedBlock<T>(job).run(PackedBlock<T>::template fold_strip<Operation, true>);
  PackedBlock<T>(job).run(PackedBlock<T>::template fold_strip<Operation, false>);
}

}  // namespace
}  // namespace tropical::cpu
