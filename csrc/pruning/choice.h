// What both devices' plans go by, before any entry is read.
#pragma once

#include "probe.h"

namespace tropical::pruning {

// The last level may take this share of the dense product's time.
constexpr double kShareOfDense = 0.85;

bool can_prune(const Product& product);

// Given how many candidates a line can afford. Too few would settle little but sparse data.
bool is_worth_a_look(Size k, double affordable);

// Unless it is forced, no level has more candidates than are affordable.
Ladder make_ladder(Size k, double affordable, bool forced);

}  // namespace tropical::pruning
