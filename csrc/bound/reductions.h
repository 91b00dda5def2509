// Rules that take states out of question before the search, and lose nothing that is asked for.
#pragma once

#include "bound/model.h"
#include "bound/watch.h"

namespace tropical::bound {

// What must be left.
enum class Preserve : unsigned char { kOneOptimum, kAllOptima, kAllFeasible };

// Of a restricted model. A variable is left without states only if nothing is feasible.
Domains reduced_domains(const Model& model, Preserve preserve, Watch& watch);

}  // namespace tropical::bound
