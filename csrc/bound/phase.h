// The arithmetic of the bound, as both devices' kernels get it. All arrays lie in one arena.
#pragma once

#include "reducers/best.h"
#include "reducers/soft_maximum.h"

namespace tropical::bound {

// A table whose entries each reduce some terms, where a term is the sum of an entry from each
// operand. Results are laid out in rows.
struct Message {
  static constexpr int kMostOperands = 6;
  // The CPU may read so many entries past any of the arena's.
  static constexpr int kWindow = 16;

  // The other three say where its offsets begin, for each column, each row and each term.
  struct Operand {
    Size data;
    int columns;
    int rows;
    int terms;
  };

  TT_INLINE int results() const { return rows * columns; }

  template <class Reducer>
  TT_INLINE void compute(const Reducer& reducer, double* arena, const int* offsets, int row,
                         int column) const {
    const double* firsts[kMostOperands] = {};
    TT_UNROLL
    for (int at = 0; at < kMostOperands; ++at) {
      if (at >= operand_count) break;
      const Operand& own = operands[at];
      firsts[at] = arena + own.data + offsets[own.rows + row] + offsets[own.columns + column];
    }
    typename Reducer::State state = 0;
    for (int term = 0; term < terms; ++term) {
      double sum = 0;
      TT_UNROLL
      for (int at = 0; at < kMostOperands; ++at) {
        if (at >= operand_count) break;
        sum += firsts[at][offsets[operands[at].terms + term]];
      }
      term == 0 ? void(state = sum) : reducer.merge(state, sum);
    }
    arena[result + Size{row} * columns + column] = state;
  }

  Size result;
  int columns;
  int rows;
  int terms;
  int operand_count;
  Operand operands[kMostOperands];
};

// Shifts cost between two clusters so that their marginals on what they share become equal. Both
// arrays hold the entries of one cluster, and then those of the other.
struct Matching {
  TT_INLINE void shift(double* arena, int entry) const {
    const double* const one = arena + marginals;
    const double* const other = one + entries;
    // Constants do not matter, and would drift.
    const double half = ((other[entry] - other[0]) - (one[entry] - one[0])) / 2;
    arena[shifts + entry] = half;
    arena[shifts + entries + entry] = -half;
  }

  Size marginals;  // Without the shifts.
  Size shifts;
  int entries;
};

// Work of which no part waits for another: some of a pass's messages and matchings.
struct Phase {
  int first_message;
  int messages;
  int first_matching;
  int matchings;
  int most_results;  // Of one message or matching.
  double reads;      // Of all together.
};

// What the phases of a pass work on, in the memory of the device that runs them.
struct Workspace {
  // Calls visit(reducer).
  template <class S = Scoring<Plus, double>, class Visitor>
  TT_INLINE void visit_reducer(const Visitor& visit) const {
    temperature > 0 ? visit(SoftMaximum<typename S::Score>(temperature)) : visit(Best<S>{});
  }

  double* arena;
  const int* offsets;
  const Message* messages;
  const Matching* matchings;
  double temperature;
};

}  // namespace tropical::bound
