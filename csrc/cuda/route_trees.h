// The CUDA search for trees of best routes, as its operator sees it.
#pragma once

#include "../routes.h"
#include "hardware.h"

namespace tropical::cuda {

// How many trees are built at one time. `scratch` holds routes.scratch_bytes() for each.
Size route_trees_at_once(const Routes& routes, const Card& card);

void build_route_trees(const Routes& routes, const Card& card, void* scratch, void* stream);

}  // namespace tropical::cuda
