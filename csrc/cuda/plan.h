// How to run a product on a card: a pure function of its sizes and strides.
#pragma once

#include <optional>

#include "tiles.h"

namespace tropical::cuda {

// kHopper switches to the integer maxima of maximum.cuh where it can. Every card can run it.
enum class Loop : unsigned char { kPortable, kHopper };
enum class Packing : unsigned char { kNever, kAlways };

struct Card {
  int multiprocessors;
  int major_version;
  int shared_bytes;  // The most that one block can have.
};

struct Overrides {
  std::optional<Loop> loop;
  std::optional<TileShape> tile;
  std::optional<Packing> packing;
};

struct OperandPlan {
  bool pack;
  Access access;  // After packing.
};

struct Plan {
  TileShape tile;
  Loop loop;
  OperandPlan a;
  OperandPlan b;
  bool vector_search;
};

Plan choose_plan(const Product& product, const Card& card, const Overrides& overrides);

// The length of a packed line.
Size packed_pitch(const Product& product);
// The size of an operand's packed copy, which holds a broadcast matrix once.
Size packed_entries(const Product& product, const Operand& operand);
Size scratch_bytes(const Product& product, const Plan& plan);

}  // namespace tropical::cuda
