// Defines the operator that makes trees of predecessors, and registers its CPU kernel.
#include "../route_trees.h"

#include "../../cpu/route_trees.h"
#include "../boxing.h"
#include "../missing_device.h"
#include "host.h"

namespace tropical::ops {
namespace {

void on_cpu(const Routes& routes, const Tensor& like) {
  Scratch scratch(like);
  cpu::build_route_trees(routes, host_with(scratch));
}

void on_missing_device(const Routes& /*routes*/, const Tensor& like) {
  refuse_device(like, "w is");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  // csrc/routes.h describes the arguments.
  m.def("_route_trees(Tensor paths, Tensor edges, Tensor choices, str semiring) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CPU, m) {
  m.impl("_route_trees", TORCH_BOX(&route_trees<on_cpu>));
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_route_trees", TORCH_BOX(&route_trees<on_missing_device>));
}

}  // namespace tropical::ops
