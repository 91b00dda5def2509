// The planner's private operators. Each call is short, so that Python can be interrupted between.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "../../planner/cost.h"
#include "../../planner/forest.h"
#include "../../planner/orders.h"
#include "../../planner/search.h"
#include "../../planner/slicing.h"
#include "../numbers.h"
#include "host.h"

namespace tropical::ops {
namespace {

using planner::Hypergraph;
using planner::Random;
// A path in each row, and for each its score and its width.
using Candidates = std::tuple<Tensor, Tensor>;

constexpr int64_t kMostChains = 4096;

// Each chain has random numbers of its own, so the threads do not matter.
template <class Find>
Candidates candidates(const Tensor& like, const Hypergraph& graph, int64_t chains, Find find) {
  TT_CHECK(chains >= 0 && chains <= kMostChains, "there must be 0 to ", kMostChains, " chains");
  const int64_t length = 2 * (int64_t{graph.operand_count()} - 1);
  const Tensor paths = allocate(like, {chains, length}, ScalarType::Long);
  const Tensor ratings = allocate(like, {chains, 2}, ScalarType::Double);
  auto* const numbers = static_cast<int64_t*>(paths.mutable_data_ptr());
  auto* const figures = static_cast<double*>(ratings.mutable_data_ptr());
  run_workers(static_cast<int>(chains), [&](int64_t chain) {
    const Path path = find(chain);
    for (int64_t i = 0; i < length; ++i) numbers[chain * length + i] = path[i / 2][i % 2];
    const planner::Cost cost = planner::cost_of(graph, path);
    figures[2 * chain] = cost.score();
    figures[2 * chain + 1] = cost.largest.log();
  });
  return {paths, ratings};
}

std::tuple<double, double, double> path_cost(const Tensor& encoded, const Tensor& path) {
  const Network network = decode_network(numbers_in(encoded));
  const auto cost = planner::cost_of(Hypergraph(network), decode_path(numbers_in(path), network));
  const double largest = cost.largest.value();
  return {std::isinf(largest) ? cost.largest.log() : std::log2(largest), cost.terms.value(),
          cost.score()};
}

// No row if the network is too large.
Tensor optimal_paths(const Tensor& encoded) {
  const Hypergraph graph(decode_network(numbers_in(encoded)));
  const std::optional<Path> path = planner::optimal_path(graph);
  const auto find = [&](int64_t /*chain*/) { return path.value_or(Path()); };
  return std::get<0>(candidates(encoded, graph, path ? 1 : 0, find));
}

Candidates first_paths(const Tensor& encoded, int64_t chains, bool sweeps, int64_t seed) {
  const Hypergraph graph(decode_network(numbers_in(encoded)));
  planner::Forest simplified(graph);
  simplified.simplify();
  const std::vector<Labels> tensors = simplified.remaining();
  const auto order = sweeps ? planner::sweep_order : planner::min_fill_order;
  return candidates(encoded, graph, chains, [&](int64_t chain) {
    Random random(seed, chain);
    return planner::Forest(simplified).eliminate(order(graph, tensors, random));
  });
}

Candidates anneal_paths(const Tensor& encoded, const Tensor& paths, int64_t moves,
                        double first_temperature, double last_temperature, double roomy_width,
                        int64_t seed) {
  const Network network = decode_network(numbers_in(encoded));
  const Hypergraph graph(network);
  const auto numbers = numbers_in(paths);
  TT_CHECK(paths.dim() == 2, "there must be a path in each row");
  TT_CHECK(std::isfinite(first_temperature - last_temperature) && !std::isnan(roomy_width),
           "the temperatures must be finite, and the width a number");
  const planner::Annealing annealing{moves, first_temperature, last_temperature, roomy_width};
  const int64_t length = paths.size(1);
  return candidates(encoded, graph, paths.size(0), [&](int64_t chain) {
    Random random(seed, chain);
    const Path path = decode_path(numbers.subspan(chain * length, length), network);
    return planner::anneal(graph, path, annealing, random);
  });
}

Tensor labels_to_slice(const Tensor& encoded, const Tensor& path, double wanted_bits,
                       bool keeps_indices, bool together, int64_t most_labels) {
  const Network network = decode_network(numbers_in(encoded));
  TT_CHECK(std::isfinite(wanted_bits) && most_labels > 0,
           "the saving must be finite, and the number of labels positive");
  const auto most = static_cast<int>(std::min<int64_t>(most_labels, std::ssize(network.sizes)));
  const Labels labels =
      planner::labels_to_slice(Hypergraph(network), decode_path(numbers_in(path), network),
                               {wanted_bits, keeps_indices, together, most});
  Tensor list = allocate(encoded, {std::ssize(labels)}, ScalarType::Long);
  std::ranges::copy(labels, static_cast<int64_t*>(list.mutable_data_ptr()));
  return list;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  // csrc/network.h describes networks and paths, and csrc/planner the other arguments.
  m.def("_path_cost(Tensor network, Tensor path) -> (float, float, float)");
  m.def("_optimal_paths(Tensor network) -> Tensor");
  m.def("_first_paths(Tensor network, int chains, bool sweeps, int seed) -> (Tensor, Tensor)");
  m.def(
      "_anneal_paths(Tensor network, Tensor paths, int moves, float first_temperature, "
      "float last_temperature, float roomy_width, int seed) -> (Tensor, Tensor)");
  m.def(
      "_labels_to_slice(Tensor network, Tensor path, float wanted_bits, bool keeps_indices, "
      "bool together, int most_labels) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_path_cost", TORCH_BOX(&path_cost));
  m.impl("_optimal_paths", TORCH_BOX(&optimal_paths));
  m.impl("_first_paths", TORCH_BOX(&first_paths));
  m.impl("_anneal_paths", TORCH_BOX(&anneal_paths));
  m.impl("_labels_to_slice", TORCH_BOX(&labels_to_slice));
}

}  // namespace tropical::ops
