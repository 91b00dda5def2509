// The private operator behind shortest_paths, for any backend.
#pragma once

#include <string>

#include "paths/routes.h"
#include "torch/checks.h"

namespace tropical::ops {

template <class Backend>
Tensor route_trees(const Tensor& paths, const Tensor& edges, const Tensor& choices,
                   const std::string& semiring) {
  const Geometry geometry = check_operands(paths, edges);
  TT_CHECK(paths.dim() >= 2 && std::ranges::equal(paths.sizes(), edges.sizes()),
           "paths and edges must have one shape (..., n, n), but have ", shape_of(paths), " and ",
           shape_of(edges));
  check_like_output(choices, "choices", paths, geometry);
  TT_CHECK(choices.scalar_type() == ScalarType::Int, "choices has dtype ",
           name_of(choices.scalar_type()), ", but must be int32");
  Routes routes{.semiring = find_semiring(semiring)};
  routes.dtype = check_dtype(paths, routes.semiring);
  TT_CHECK(dispatch(routes, [](auto /*scoring*/) {}), "paths and edges have dtype ",
           name_of(paths.scalar_type()),
           ", but the accepted dtypes are float32, float64, and for sums int32, int64");

  // This fails long before n outgrows an int.
  Tensor predecessors = allocate(paths, paths.sizes(), ScalarType::Long);
  if (paths.numel() == 0) return predecessors;
  const Tensor dense_paths = torch::stable::contiguous(paths);
  const Tensor dense_edges = torch::stable::contiguous(edges);
  const Tensor dense_choices = torch::stable::contiguous(choices);
  routes.n = static_cast<int>(geometry.k);
  routes.sources = paths.numel() / routes.n;
  routes.paths = dense_paths.const_data_ptr();
  routes.edges = dense_edges.const_data_ptr();
  routes.choices = static_cast<const int*>(dense_choices.const_data_ptr());
  routes.predecessors = static_cast<long long*>(predecessors.mutable_data_ptr());
  Backend(paths, "w is").build_route_trees(routes);
  return predecessors;
}

}  // namespace tropical::ops
