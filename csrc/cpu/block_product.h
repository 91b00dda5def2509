// The loop nest for one block of outputs: slabs of k, strips of columns, then register tiles.
// A block packs what it needs itself, so threads share nothing and scratch memory is bounded.
#pragma once

#include "../dispatch.h"
#include "microkernel.h"
#include "pack.h"
#include "special_scores.h"

namespace tropical::cpu {
namespace {

template <class Semiring, class T, bool WithIndices>
class BlockProduct {
  static constexpr Size kWidth = kTileColumns<T>;
  static_assert(kRowUnit % kTileRows == 0 && kColumnUnit % kWidth == 0);

 public:
  BlockProduct(const Product& product, const Block& block, char* scratch)
      : product_(product), block_(block), padded_rows_(round_up(block.rows.count, kTileRows)) {
    const ScratchLayout layout(product, block.rows.count, block.columns.count);
    rows_ = reinterpret_cast<T*>(scratch + layout.rows);
    strip_ = reinterpret_cast<T*>(scratch + layout.strip);
    column_lines_ = reinterpret_cast<T*>(scratch + layout.column_lines);
    scores_ = reinterpret_cast<T*>(scratch + layout.scores);
    winners_ = reinterpret_cast<Size*>(scratch + layout.winners);
  }

  void run() {
    for (Size first_k = 0; first_k < product_.k; first_k += kSlabDepth) {
      const Range k{first_k, lesser(kSlabDepth, product_.k - first_k)};
      pack_rows<Semiring>(rows_, Slab<T>(product_.a, block_.batch, block_.rows, k));
      SpecialScores<T> in_rows;
      for (Size row = 0; row < block_.rows.count; ++row) {
        in_rows.scan(rows_ + row * kLinePitch, k.count);
      }
      for (Size column = 0; column < block_.columns.count; column += kStripColumns) {
        fold_strip({column, lesser(kStripColumns, block_.columns.count - column)}, k, in_rows);
      }
    }
  }

 private:
  // Scores and winners lie panel by panel, and within a panel row by row.
  Size slot(Size row, Size panel_column) const {
    return panel_column * padded_rows_ + row * kWidth;
  }

  void fold_strip(Range strip, Range k, const SpecialScores<T>& in_rows) {
    const Range columns{block_.columns.first + strip.first, strip.count};
    pack_columns<Semiring>(strip_, Slab<T>(product_.b, block_.batch, columns, k));
    for (Size column = 0; column < strip.count; column += kWidth) {
      if (k.first == 0) clear_panel(strip.first + column);
      fold_panel(strip_ + column * kLinePitch, strip.first + column, k, in_rows);
    }
    if (k.first + k.count == product_.k) store_strip(strip);
  }

  void clear_panel(Size column) {
    for (Size i = slot(0, column); i < slot(padded_rows_, column); ++i) {
      scores_[i] = -infinity<T>();
      if constexpr (WithIndices) winners_[i] = has_winner<Semiring>(-infinity<T>()) ? 0 : kNoWinner;
    }
  }

  void fold_panel(const T* panel, Size column, Range k, const SpecialScores<T>& in_rows) {
    SpecialScores<T> in_panel;
    in_panel.scan(panel, k.count * kWidth);
    const auto fold = in_rows.template can_yield_nan<Semiring>(in_panel)
                          ? fold_tile<Semiring, WithIndices, true, T>
                          : fold_tile<Semiring, WithIndices, false, T>;
    if constexpr (WithIndices) panel_to_lines(column_lines_, panel, k.count);
    for (Size row = 0; row < padded_rows_; row += kTileRows) {
      fold({rows_ + row * kLinePitch, panel, column_lines_, k, scores_ + slot(row, column),
            WithIndices ? winners_ + slot(row, column) : nullptr});
    }
  }

  void store_strip(Range strip) const {
    const Size end = strip.first + strip.count;
    for (Size row = 0; row < block_.rows.count; ++row) {
      const Size start =
          product_.position(block_.batch, block_.rows.first + row, block_.columns.first);
      for (Size column = strip.first; column < end; column += kWidth) {
        const Size first = slot(row, column);
        const Size count = lesser(kWidth, end - column);
        T* const values = static_cast<T*>(product_.values) + start + column;
        for (Size j = 0; j < count; ++j) values[j] = Semiring::from_score(scores_[first + j]);
        if constexpr (WithIndices) {
          product_.indices.visit(
              [winners = winners_ + first, count, at = start + column](auto* indices) {
                for (Size j = 0; j < count; ++j) indices[at + j] = winners[j];
              });
        }
      }
    }
  }

  const Product& product_;
  const Block& block_;
  Size padded_rows_;
  T* rows_;
  T* strip_;
  T* column_lines_;
  T* scores_;
  Size* winners_;
};

inline void multiply_block(const Product& product, const Block& block, char* scratch) {
  dispatch(product, [&]<class Semiring, class T>(Semiring, T) {
    if (product.indices.data == nullptr) {
      BlockProduct<Semiring, T, false>(product, block, scratch).run();
    } else {
      BlockProduct<Semiring, T, true>(product, block, scratch).run();
    }
  });
}

}  // namespace
}  // namespace tropical::cpu
