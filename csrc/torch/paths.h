// The private operators behind shortest_paths, for any backend.
#pragma once

#include <string>
#include <tuple>

#include "paths/routes.h"
#include "paths/sources.h"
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

// Gives a contiguous copy if there is need.
inline Tensor checked_indices(const Tensor& indices, const char* name, int dims,
                              const Tensor& like) {
  check_readable(indices, name);
  TT_CHECK(indices.dim() == dims && indices.scalar_type() == ScalarType::Long &&
               device_of(indices) == device_of(like),
           name, " must be int64, with ", dims, " dimensions and on ", device_of(like));
  return torch::stable::contiguous(indices);
}

// `sources` has shape (graphs, sources). Returns the distances, the predecessors and the last
// edges, each of shape (graphs, sources, n), and the Findings. Those say if the rest is valid.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor> search_from_sources(const Tensor& row_offsets,
                                                               const Tensor& columns,
                                                               const Tensor& weights,
                                                               const Tensor& sources, int64_t n,
                                                               bool rounds_up) {
  const Backend backend(weights, "w is");
  check_readable(weights, "weights");
  const auto dtype = dtype_of(weights);
  TT_CHECK(dtype && (size_of(*dtype) == 8 || dtype == Dtype::kFloat32), "weights have dtype ",
           name_of(weights.scalar_type()), ", but the accepted dtypes are float32, float64, int64");
  const Tensor dense_offsets = checked_indices(row_offsets, "row_offsets", 1, weights);
  const Tensor dense_columns = checked_indices(columns, "columns", 1, weights);
  const Tensor dense_sources = checked_indices(sources, "sources", 2, weights);
  const Tensor dense_weights = torch::stable::contiguous(weights);
  TT_CHECK(n >= 0 && n <= kMostVertices, "w has ", n, " vertices, but may have at most ",
           kMostVertices);
  TT_CHECK(real(sources.size(0)) * real(n) + 1 == real(row_offsets.numel()) &&
               columns.numel() == weights.numel(),
           "there must be a weight for each column, and one more offset than there are rows");

  const std::vector<int64_t> shape{sources.size(0), sources.size(1), n};
  Tensor distances = allocate(weights, shape, weights.scalar_type());
  Tensor predecessors = allocate(weights, shape, ScalarType::Long);
  Tensor last_edges = allocate(weights, shape, ScalarType::Long);
  Tensor findings = allocate(weights, {sizeof(Findings) / sizeof(Size)}, ScalarType::Long);
  const auto numbers = [](const Tensor& x) { return static_cast<Size*>(data_of(x)); };
  backend.run(SourceSearch{.trees = {shape[0], shape[1], static_cast<int>(n), weights.numel(),
                                     numbers(predecessors), numbers(last_edges)},
                           .dtype = *dtype,
                           .row_offsets = numbers(dense_offsets),
                           .columns = numbers(dense_columns),
                           .weights = dense_weights.const_data_ptr(),
                           .sources = numbers(dense_sources),
                           .rounds_up = rounds_up,
                           .distances = data_of(distances),
                           .findings = static_cast<Findings*>(data_of(findings))});
  return {distances, predecessors, last_edges, findings};
}

// The gradient of the weights, from that of the distances. On CUDA the order of its sums varies.
template <class Backend>
Tensor route_gradient(const Tensor& grad, const Tensor& predecessors, const Tensor& last_edges,
                      int64_t edges) {
  const Backend backend(grad, "grad is");
  check_readable(grad, "grad");
  const auto dtype = dtype_of(grad);
  TT_CHECK(dtype && is_float(*dtype) && size_of(*dtype) >= 4, "grad has dtype ",
           name_of(grad.scalar_type()), ", but the accepted dtypes are float32, float64");
  const Tensor dense_predecessors = checked_indices(predecessors, "predecessors", 3, grad);
  const Tensor dense_edges = checked_indices(last_edges, "last_edges", 3, grad);
  const Tensor dense_grad = torch::stable::contiguous(grad);
  TT_CHECK(std::ranges::equal(grad.sizes(), predecessors.sizes()) &&
               std::ranges::equal(grad.sizes(), last_edges.sizes()) &&
               grad.size(2) <= kMostVertices && edges >= 0,
           "grad, predecessors and last_edges must be those of one search");

  Tensor gradient = allocate(grad, {edges}, grad.scalar_type());
  if (edges == 0) return gradient;
  backend.run(RouteGradient{.trees = {grad.size(0), grad.size(1), static_cast<int>(grad.size(2)),
                                      edges, static_cast<Size*>(data_of(dense_predecessors)),
                                      static_cast<Size*>(data_of(dense_edges))},
                            .dtype = *dtype,
                            .grad = dense_grad.const_data_ptr(),
                            .gradient = data_of(gradient)});
  return gradient;
}

}  // namespace tropical::ops
