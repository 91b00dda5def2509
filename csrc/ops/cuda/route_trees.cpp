// Registers the CUDA kernel that makes trees of predecessors.
#include "../route_trees.h"

#include "../../cuda/route_trees.h"
#include "../boxing.h"
#include "queue.h"

namespace tropical::ops {
namespace {

void on_cuda(const Routes& routes, const Tensor& like) {
  const Queue queue(like);
  Scratch scratch(like);
  const Size bytes = cuda::route_trees_at_once(routes, queue.card) * routes.scratch_bytes();
  cuda::build_route_trees(routes, queue.card, scratch(bytes), queue.stream);
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CUDA, m) {
  m.impl("_route_trees", TORCH_BOX(&route_trees<on_cuda>));
}

}  // namespace tropical::ops
