// The CPU's search for trees of best routes, as its operator sees it.
#pragma once

#include "../routes.h"
#include "kernels.h"

namespace tropical::cpu {

void build_route_trees(const Routes& routes, const Host& host);

}  // namespace tropical::cpu
