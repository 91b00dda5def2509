// Reads the best assignment from the winning indices, from the root down. Once the labels of a
// step's result have their states, these name an entry, whose index gives the labels summed there.
#pragma once

#include "core/index_space.h"
#include "reducers/reducer.h"

namespace tropical::network {

// One instruction of the backtracking program, which runs once for each output.
struct Move {
  enum class Kind : unsigned char {
    kReadSummed,  // Appends a label's state to the position. `place` is its row of states.
    kReadOpen,    // The same for a label of the output. `place` is its stride there.
    kLookUp,      // Fetches the index at that position, and clears the position. The indices
                  // begin at byte `place`, and have `size` bytes each.
    kWrite,       // Takes the innermost state out of the index, and into the row `place`.
  };

  Kind kind;
  Size size : 56;
  Size place;
};

// The moves of some whole steps: as many as a kernel's arguments hold. They form chains, and the
// chains of one wave do not depend on each other.
struct Backtrack {
  static constexpr int kMostMoves = 240;
  static constexpr int kMostChains = 96;

  struct Chain {
    unsigned char end;
    bool ends_wave;
  };

  Size* states;  // A row for each summed label, with a column for each output.
  const char* indices;
  Size outputs;
  int count;
  int chain_count;
  Move moves[kMostMoves];
  Chain chains[kMostChains];

  bool has_room_for(Size more) const {
    return count + more <= kMostMoves && chain_count < kMostChains;
  }
  void add(const Move& move) { moves[count++] = move; }
  void end_chain(bool ends_wave) {
    chains[chain_count++] = {static_cast<unsigned char>(count), ends_wave};
  }

  TT_INLINE void operator()(Size output) const { follow(output, 0, count); }

  TT_INLINE void follow(Size output, int first, int end) const {
    Size position = 0;
    Size index = 0;
    TT_KEEP_ROLLED
    for (int i = first; i < end; ++i) {
      const Move move = moves[i];
      if (move.kind == Move::Kind::kReadSummed) {
        position = position * move.size + states[move.place * outputs + output];
      } else if (move.kind == Move::Kind::kReadOpen) {
        position = position * move.size + output / move.place % move.size;
      } else if (move.kind == Move::Kind::kLookUp) {
        index = index_at(move, position);
        position = 0;
      } else {
        const auto [rest, state] = divide(index, move.size);
        states[move.place * outputs + output] = state;
        index = rest;
      }
    }
  }

 private:
  TT_INLINE Size index_at(const Move& move, Size position) const {
    const char* const first = indices + move.place;
    if (move.size == 1) return static_cast<unsigned char>(first[position]);
    const Indices wide{const_cast<char*>(first), static_cast<int>(move.size)};
    // Where nothing won, the whole output is infeasible and any state will do.
    return max<Size>(0, wide.visit([&](const auto* all) -> Size { return all[position]; }));
  }
};

}  // namespace tropical::network
