// The kernel for fused steps. A task keeps a tile in the cache, and vectors lie along its columns.
//
// Each arithmetic here has:
//   Entry, Factor, kExtraFactors, stage(line, terms, to)    as in cuda/tile_arithmetic.cuh
//   kWidth                      the columns that it takes at once
//   Group, read(group, ...)     what it keeps of the rows that it has read
//   reduce(group, staged, line, terms, to, indices)
//   finish(entry)               the entry as memory holds it
#pragma once

#include "network/cpu/tiles.h"
#include "network/log_terms.h"
#include "platform/cpu/vector_exp_log.h"
#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu {
namespace {

using network::FusedSteps;

template <class T, Size Count>
struct Several {
  T of[Count];
};

// Calls body(0) to body(Count - 1).
template <int Count, class Body>
TT_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 8
  for (int i = 0; i < Count; ++i) body(i);
}

// Vectors whose chains of maxima or sums run side by side.
constexpr int kChains = 4;

template <class V>
TT_INLINE void store_indices(unsigned char* to, V indices) {
  store(to, resize<signed char>(indices));
}

// For the reducers of a semiring.
template <class Operation, class T, bool WithIndices>
struct ScoringTile {
  using Entry = T;
  using Factor = Widened<T>;
  using Lanes = ReducerOf<VectorScoring<Operation, T, true>, WithIndices>;
  using Row = Several<Vector<Factor>, kChains>;
  static constexpr int kExtraFactors = 0;
  static constexpr int kWidth = kChains * kLanes<Factor>;
  static constexpr bool kWritesIndices = kHasIndex<Lanes>;

  struct Group {
    Row rows[FusedSteps::kMostTerms];
  };

  bool minimizes;
  Entries<T> entries{minimizes};

  explicit TT_INLINE ScoringTile(const network::ChosenReducer& chosen)
      : minimizes(tropical::minimizes(chosen.number)) {}

  TT_INLINE void stage(const T* line, int terms, Factor* to) const {
    for (int k = 0; k < terms; ++k) to[k] = Scoring<Operation, T>{minimizes}.to_score(line[k]);
  }

  TT_INLINE void read(Group& x, const T* first, const unsigned short* rows, int terms) const {
    for (int k = 0; k < terms; ++k) {
      unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
        x.rows[k].of[i] = entries.read(first + rows[k] * kColumnsOfTile + i * kLanes<Factor>);
      });
    }
  }

  TT_INLINE void reduce(const Group& x, const Factor* staged, const T* /*line*/, int terms, T* to,
                        unsigned char* indices) const {
    Lanes lanes{};
    lanes.scoring.minimizes = minimizes;
    typename Lanes::State states[kChains];
    unrolled<kChains>([&](int i) TT_INLINE_LAMBDA { states[i] = Lanes::empty(); });
    for (int k = 0; k < terms; ++k) {
      const Vector<Factor> y = broadcast(staged[k]);
      const auto index = Mask<Factor>{} + k;
      unrolled<kChains>([&](int i)
                            TT_INLINE_LAMBDA { lanes.add(states[i], x.rows[k].of[i], y, index); });
    }
    unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
      entries.write(to + i * kLanes<Factor>, Lanes::score(states[i]));
      if constexpr (kWritesIndices) store_indices(indices + i * kLanes<Factor>, states[i].k);
    });
  }

  static TT_INLINE T finish(T entry) { return entry; }
};

// For bounded max_plus in int16.
template <bool WithIndices>
struct BoundedTile {
  using Entry = short;
  using Factor = unsigned;  // Twice the entry, since processors broadcast 32 bits as they load.
  using V = Vector<short>;
  static constexpr int kExtraFactors = 0;
  static constexpr int kVectors = min<int>(kChains, kColumnsOfTile / kLanes<short>);
  static constexpr int kWidth = kVectors * kLanes<short>;
  static constexpr bool kWritesIndices = WithIndices;

  struct Group {
    V rows[FusedSteps::kMostTerms][kVectors];
  };

  explicit TT_INLINE BoundedTile(const network::ChosenReducer& /*chosen*/) {}

  static TT_INLINE void stage(const short* line, int terms, Factor* to) {
    for (int k = 0; k < terms; ++k) {
      to[k] = 0x10001U * static_cast<unsigned short>(max(line[k], network::kBoundedZero));
    }
  }

  static TT_INLINE void read(Group& x, const short* first, const unsigned short* rows, int terms) {
    for (int k = 0; k < terms; ++k) {
      unrolled<kVectors>([&](int i) TT_INLINE_LAMBDA {
        const V row = load<short>(first + Size{rows[k]} * kColumnsOfTile + i * kLanes<short>);
        x.rows[k][i] = larger(row, broadcast(network::kBoundedZero));
      });
    }
  }

  static TT_INLINE void reduce(const Group& x, const Factor* staged, const short* /*line*/,
                               int terms, short* to, unsigned char* indices) {
    V best[kVectors];
    V winners[kVectors] = {};  // NOLINT(misc-const-correctness): it changes with indices.
    const auto term = [&](int k, int i) TT_INLINE_LAMBDA {
      return apply<Plus, short>(x.rows[k][i], V(broadcast(staged[k])));
    };
    unrolled<kVectors>([&](int i) TT_INLINE_LAMBDA { best[i] = term(0, i); });
    V index{};
    for (int k = 1; k < terms; ++k) {
      index += 1;
      unrolled<kVectors>([&](int i) TT_INLINE_LAMBDA {
        if constexpr (WithIndices) winners[i] = term(k, i) > best[i] ? index : winners[i];
        best[i] = larger(term(k, i), best[i]);
      });
    }
    unrolled<kVectors>([&](int i) TT_INLINE_LAMBDA {
      store(to + i * kLanes<short>, best[i]);
      if constexpr (WithIndices) store_indices(indices + i * kLanes<short>, winners[i]);
    });
  }

  static TT_INLINE short finish(short entry) { return network::BoundedScoring::from_score(entry); }
};

// For log. An output takes one exponential and one logarithm, however many its terms.
template <class S>
struct LogTile {
  using Entry = S;
  using Factor = S;
  using V = Vector<S>;
  using Factoring = network::Factoring<V>;
  static constexpr int kExtraFactors = 1;
  static constexpr int kWidth = kChains * kLanes<S>;
  static constexpr bool kWritesIndices = false;

  struct Group {
    V entries[FusedSteps::kMostTerms][kChains];
    V factors[FusedSteps::kMostTerms][kChains];
    V most[kChains];
  };

  explicit TT_INLINE LogTile(const network::ChosenReducer& /*chosen*/) {}

  static TT_INLINE void stage(const S* line, int terms, S* to) {
    to[terms] = network::factor_line<true>(line, terms, to);
  }

  static TT_INLINE void read(Group& x, const S* first, const unsigned short* rows, int terms) {
    for (int k = 0; k < terms; ++k) {
      unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
        const V row = x.entries[k][i] = load<S>(first + rows[k] * kColumnsOfTile + i * kLanes<S>);
        x.most[i] = k == 0 ? row : larger(row, x.most[i]);  // A NaN spoils its own factor.
      });
    }
    for (int k = 0; k < terms; ++k) {
      unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
        x.factors[k][i] = Factoring::template factor<true>(x.entries[k][i], x.most[i]);
      });
    }
  }

  static TT_INLINE void reduce(const Group& x, const S* staged, const S* line, int terms, S* to,
                               unsigned char* /*indices*/) {
    V sums[kChains] = {};
    for (int k = 0; k < terms; ++k) {
      unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
        sums[i] = multiply_add(x.factors[k][i], broadcast(staged[k]), sums[i]);
      });
    }
    unrolled<kChains>([&](int i) TT_INLINE_LAMBDA {
      V value = Factoring::value(sums[i], x.most[i], broadcast(staged[terms]));
      if (const auto is_needed = Factoring::needs_repair(sums[i]); bits(is_needed) != 0) {
        value = is_needed ? term_by_term(x, i, line, terms) : value;
      }
      store(to + i * kLanes<S>, value);
    });
  }

  static TT_INLINE S finish(S entry) { return entry; }

 private:
  static TT_OUTLINE V term_by_term(const Group& x, int i, const S* line, int terms) {
    return network::FewTerms<V>([&](const auto& add) TT_INLINE_LAMBDA {
             for (int k = 0; k < terms; ++k) add(x.entries[k][i], broadcast(line[k]));
           })
        .value();
  }
};

// For the NamedReducers, in loops that the compiler may vectorize.
template <class Reducer>
struct NamedTile {
  using Entry = typename Reducer::Entry;
  using Factor = typename Reducer::Value;
  static constexpr int kExtraFactors = 0;
  static constexpr int kWidth = 32;
  static constexpr bool kWritesIndices = false;

  struct Group {
    Factor rows[FusedSteps::kMostTerms][kWidth];
  };

  Reducer reducer;

  explicit TT_INLINE NamedTile(const network::ChosenReducer& chosen)
      : reducer(chosen.as<Reducer>()) {}

  TT_INLINE void stage(const Entry* line, int terms, Factor* to) const {
    for (int k = 0; k < terms; ++k) to[k] = reducer.read(line[k]);
  }

  TT_INLINE void read(Group& x, const Entry* first, const unsigned short* rows, int terms) const {
    for (int k = 0; k < terms; ++k) {
      for (int i = 0; i < kWidth; ++i)
        x.rows[k][i] = reducer.read(first[rows[k] * kColumnsOfTile + i]);
    }
  }

  TT_INLINE void reduce(const Group& x, const Factor* staged, const Entry* /*line*/, int terms,
                        Entry* to, unsigned char* /*indices*/) const {
    typename Reducer::State states[kWidth];
    for (auto& state : states) state = reducer.empty();
    for (int k = 0; k < terms; ++k) {
      const Factor y = staged[k];
      for (int i = 0; i < kWidth; ++i) reducer.add(states[i], x.rows[k][i], y, k);
    }
    for (int i = 0; i < kWidth; ++i) to[i] = reducer.store(states[i]);
  }

  static TT_INLINE Entry finish(Entry entry) { return entry; }
};

template <class Arithmetic>
class TileTask {
  using Entry = typename Arithmetic::Entry;
  using Factor = typename Arithmetic::Factor;
  using Step = FusedSteps::Step;
  static_assert(kColumnsOfTile % Arithmetic::kWidth == 0);

 public:
  TT_INLINE TileTask(const Tiles& tiles, char* scratch, Size tile)
      : fused_(tiles.fused),
        tables_(tiles.tables),
        arithmetic_(fused_.reducer),
        entries_(reinterpret_cast<Entry*>(scratch)),
        staged_(reinterpret_cast<Factor*>(entries_ + fused_.rows * kColumnsOfTile)),
        outer_(static_cast<int>(tile / tiles.across())),
        first_column_(static_cast<int>(tile % tiles.across()) * kColumnsOfTile),
        columns_(min(fused_.column_count - first_column_, kColumnsOfTile)) {}

  TT_INLINE void run() const {
    load_tile();
    const network::TileTables::Group* groups = tables_.groups;
    for (int number = 0; number < fused_.count; groups += fused_.steps[number++].group_count) {
      apply_step(fused_.steps[number], groups);
    }
    store_tile();
  }

 private:
  // Columns past the last repeat it, so that they need no more repairs than it does.
  TT_INLINE void load_tile() const {
    const Entry* from = static_cast<const Entry*>(fused_.input) +
                        Size{outer_} * fused_.input_row_count * fused_.column_count + first_column_;
    for (int row = 0; row < fused_.input_row_count; ++row, from += fused_.column_count) {
      Entry* const to = entries_ + tables_.input_rows[row] * kColumnsOfTile;
      if (columns_ == kColumnsOfTile) {
        __builtin_memcpy(to, from, kColumnsOfTile * sizeof(Entry));
      } else {
        for (int i = 0; i < kColumnsOfTile; ++i) to[i] = from[min(i, columns_ - 1)];
      }
    }
  }

  TT_INLINE void apply_step(const Step& step, const network::TileTables::Group* groups) const {
    const int terms = step.terms;
    const int new_rows = step.new_rows;
    const int pitch = terms + Arithmetic::kExtraFactors;
    const Entry* const lines = static_cast<const Entry*>(step.small) + step.outer.locate(outer_)[0];
    for (int line = 0; line < step.lines; ++line) {
      arithmetic_.stage(lines + line * terms, terms, staged_ + line * pitch);
    }
    typename Arithmetic::Group x;
    unsigned char spare[Arithmetic::kWidth];
    for (int group = 0; group < step.group_count; ++group) {
      const auto [row, line] = groups[group];
      for (int column = 0; column < columns_; column += Arithmetic::kWidth) {
        Entry* const first = entries_ + row * kColumnsOfTile + column;
        arithmetic_.read(x, first, step.row_of_term, terms);
        const bool has_indices = Arithmetic::kWritesIndices && step.indices != nullptr;
        const bool is_whole = column + Arithmetic::kWidth <= columns_;
        Size place = (Size{outer_} * step.group_count + group) * new_rows * fused_.column_count +
                     first_column_ + column;
        for (int n = 0; n < new_rows; ++n, place += fused_.column_count) {
          arithmetic_.reduce(x, staged_ + (line + n) * pitch, lines + (line + n) * terms, terms,
                             first + step.row_of_new[n] * kColumnsOfTile,
                             has_indices && is_whole ? step.indices + place : spare);
          if (has_indices && !is_whole)
            __builtin_memcpy(step.indices + place, spare, columns_ - column);
        }
      }
    }
  }

  // In runs of columns that are neighbours in the output too.
  TT_INLINE void store_tile() const {
    Size offsets[kColumnsOfTile];
    const auto origin = fused_.outer.locate(outer_);
    for (int i = 0; i < columns_; ++i)
      offsets[i] = fused_.columns.locate(first_column_ + i, origin)[0];
    int run = 16;
    for (int i = 0; i < columns_; ++i) {
      while (columns_ % run != 0 || offsets[i] != offsets[i - i % run] + i % run) run /= 2;
    }
    run == 16  ? store_runs<16>(offsets)
    : run >= 4 ? store_runs<4>(offsets)
               : store_runs<1>(offsets);
  }

  template <int Run>
  TT_INLINE void store_runs(const Size* offsets) const {
    const int columns = columns_;
    for (int row = 0; row < fused_.output_row_count; ++row) {
      Entry* __restrict const to =
          reinterpret_cast<Entry*>(static_cast<char*>(fused_.output) + tables_.output_bytes[row]);
      Entry* __restrict const from = entries_ + tables_.output_rows[row] * kColumnsOfTile;
      for (int i = 0; i < kColumnsOfTile; ++i) from[i] = Arithmetic::finish(from[i]);
#pragma GCC unroll 4
      for (int i = 0; i < columns; i += Run)
        __builtin_memcpy(to + offsets[i], from + i, Run * sizeof(Entry));
    }
  }

  const FusedSteps& fused_;
  const network::TileTables& tables_;
  Arithmetic arithmetic_;
  Entry* entries_;
  Factor* staged_;
  int outer_;
  int first_column_;
  int columns_;
};

// A TileKernel.
template <class Arithmetic>
void fuse_tile(const Tiles& tiles, char* scratch, Size tile) {
  TileTask<Arithmetic>(tiles, scratch, tile).run();
}

}  // namespace
}  // namespace tropical::cpu
