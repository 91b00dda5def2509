// Repairs a tile of results from the terms that matter: see contract/sifting.h. A first scan finds
// each result's best sum, and a second the terms near it. A row with too many takes all its terms.
#pragma once

#include <algorithm>

#include "contract/cpu/contract.h"
#include "contract/cpu/lanes.h"
#include "contract/cpu/scan.h"
#include "contract/sifting.h"

namespace tropical::cpu {

template <class Reduction, class S>
class SiftedTile {
  using At = Offsets<contract::kSiftedArrays>;
  using Space = contract::Space<contract::kSiftedArrays>;
  static constexpr int kRows = ScoreSlab::kRows;
  static constexpr int kColumns = ScoreSlab::kColumns;
  static_assert(kColumns <= kRunLanes);

 public:
  static Size count(const contract::PanelShape& shape) {
    return shape.batches * ceil_div(shape.rows, kRows) * ceil_div(shape.columns, kColumns);
  }

  SiftedTile(const Reduction& reduction, const Space& space, const contract::Sieve<S>& sieve,
             Isa isa, Size number)
      : reduction_(reduction), space_(space), sieve_(sieve), window_(sieve.window()), isa_(isa) {
    const auto [line, across] = divide(number, ceil_div(sieve.shape.columns, kColumns));
    const auto [batch, down] = divide(line, ceil_div(sieve.shape.rows, kRows));
    batch_ = batch;
    first_row_ = down * kRows;
    first_column_ = across * kColumns;
    height_ = static_cast<int>(min<Size>(kRows, sieve.shape.rows - first_row_));
    width_ = static_cast<int>(min<Size>(kColumns, sieve.shape.columns - first_column_));
  }

  void run() {
    if (!start()) return;
    if (window_.is_usable()) {
      scan(true, [](int /*row*/, int /*column*/, Size /*first_term*/) {});
      set_floors();
      scan(false,
           [&](int row, int column, Size first_term) { add_terms(row, column, first_term); });
    }
    for (int row = 0; row < height_; ++row) finish(row);
  }

 private:
  struct Row {
    At start;
    unsigned long long wanted;
    Size credit;  // How many more terms it may form. Below 0, it takes them all instead.
    alignas(64) float floors[kColumns];
    typename Reduction::State states[kColumns];

    bool is_sifted() const { return wanted != 0 && credit >= 0; }
  };

  static void each_bit(unsigned long long bits, const auto& visit) {
    for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
  }

  // Whether any result is wanted.
  bool start() {
    for (int column = 0; column < width_; ++column) {
      columns_[column] = space_.locate(contract::kColumns, first_column_ + column);
    }
    const At batch = space_.locate(contract::kBatches, batch_);
    bool is_any_wanted = false;
    for (int number = 0; number < height_; ++number) {
      Row& row = rows_[number];
      row.start = space_.locate(contract::kRows, first_row_ + number, batch);
      row.wanted = 0;
      for (int column = 0; column < width_; ++column) {
        if (reduction_.wants_result(row.start.moved(columns_[column])))
          row.wanted |= 1ULL << column;
      }
      const Size credit =
          std::popcount(row.wanted) * (sieve_.shape.terms / kTermsPerSiftedTerm + 2);
      row.credit = window_.is_usable() ? credit : -1;
      std::ranges::fill(row.floors, -infinity<float>());
      std::ranges::fill(row.states, reduction_.reducer.empty());
      is_any_wanted |= row.wanted != 0;
    }
    return is_any_wanted;
  }

  void read_slab(Size first_term) {
    const contract::PanelShape& shape = sieve_.shape;
    for (int i = 0; i < ScoreSlab::kTerms; ++i) {
      const bool exists = first_term + i < shape.terms;
      const Size term = batch_ * shape.terms + (exists ? first_term + i : 0);
      const float* const right = sieve_.right + term * shape.column_pitch() + first_column_;
      const int width = exists ? width_ : 0;
      for (int j = 0; j < width; ++j) slab_.right[i][j] = right[j] - window_.headroom();
      std::fill(slab_.right[i] + width, slab_.right[i] + kColumns, -infinity<float>());
      std::copy_n(sieve_.left + term * shape.row_pitch() + first_row_, height_, slab_.left[i]);
    }
  }

  // Calls visit(row, column, first term) for each slab in which a result has a sum above its floor.
  void scan(bool raises, const auto& visit) {
    const auto scan_one = for_isa(isa_, []<Isa I> { return &scan_row<I>; });
    for (Size first_term = 0; first_term < sieve_.shape.terms; first_term += ScoreSlab::kTerms) {
      read_slab(first_term);
      for (int row = 0; row < height_; ++row) {
        if (!rows_[row].is_sifted()) continue;
        each_bit(scan_one(slab_, row, rows_[row].floors, raises) & rows_[row].wanted,
                 [&](int column) { visit(row, column, first_term); });
      }
    }
  }

  // From the best sums.
  void set_floors() {
    for (int number = 0; number < height_; ++number) {
      Row& row = rows_[number];
      each_bit(row.wanted, [&](int column) {
        const S own = sieve_.own(reduction_, row.start.moved(columns_[column]));
        float& floor = row.floors[column];
        floor = max(window_.floor_below(floor), window_.floor_given(own));
        if (!contract::Window::can_trust(floor)) row.credit = -1;
      });
    }
  }

  void add_terms(int number, int column, Size first_term) {
    Row& row = rows_[number];
    const At origin = row.start.moved(columns_[column]);
    const auto own = reduction_.own(origin);
    unsigned chosen = 0;
    for (int i = 0; i < ScoreSlab::kTerms; ++i) {
      chosen |= (slab_.right[i][column] + slab_.left[i][number] > row.floors[column] ? 1U : 0U)
                << i;
    }
    each_bit(chosen, [&](int i) {
      const At at = space_.locate(contract::kTerms, first_term + i, origin);
      reduction_.add(row.states[column], own, reduction_.left(at), reduction_.right(at));
      --row.credit;
    });
    settle(reduction_.reducer, row.states[column]);
  }

  void finish(int number) const {
    const Row& row = rows_[number];
    if (row.credit >= 0) {
      return each_bit(row.wanted, [&](int column) {
        reduction_.store(row.start.moved(columns_[column]), row.states[column]);
      });
    }
    Run<Reduction, contract::kSiftedArrays> run(reduction_, space_, isa_);
    for (int column = 0; column < width_; ++column)
      run.include(row.start.moved(columns_[column]), 0);
    run.fold(0, sieve_.shape.terms, true);
    for (int i = 0; i < run.results(); ++i) reduction_.store(run.origin(i), run.state(i));
  }

  const Reduction& reduction_;
  const Space& space_;
  const contract::Sieve<S>& sieve_;
  contract::Window window_;
  Isa isa_;
  Size batch_;
  Size first_row_;
  Size first_column_;
  int height_;
  int width_;
  At columns_[kColumns];
  Row rows_[kRows];
  ScoreSlab slab_;
};

}  // namespace tropical::cpu
