// The planner's private operators. Each call is short, so that Python can handle interrupts.
#include <tuple>

#include "network/beam_search.h"
#include "network/cpu/tiles.h"
#include "network/planner/planner.h"
#include "network/planner/trees.h"
#include "torch/tensors.h"

namespace tropical::ops {
namespace {

using planner::Hypergraph;
using planner::Random;
// A path in each row, and for each its score and its width.
using Candidates = std::tuple<Tensor, Tensor>;

constexpr int64_t kMostMoves = 1 << 30;

// Runs find(chain) for each independent search. Each has its own random numbers, so the result does
// not depend on the threads.
template <class Find>
Candidates candidates(const Tensor& like, const Hypergraph& graph, int64_t chains, Find find) {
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

// The width, the terms and the score.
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

Candidates plain_sweeps(const Tensor& encoded) {
  const Hypergraph graph(decode_network(numbers_in(encoded)));
  const auto paths = planner::plain_sweeps(graph);
  return candidates(encoded, graph, std::ssize(paths), [&](int64_t chain) { return paths[chain]; });
}

// A path for each seed: by min-fill if it is even, and by a sweep if it is odd.
Candidates first_paths(const Tensor& encoded, const Tensor& seed_list) {
  const Hypergraph graph(decode_network(numbers_in(encoded)));
  const auto seeds = numbers_in(seed_list);
  planner::Forest simplified(graph);
  simplified.simplify();
  const std::vector<Labels> tensors = simplified.remaining();
  return candidates(encoded, graph, std::ssize(seeds), [&](int64_t chain) {
    Random random(seeds[chain]);
    const Labels order = seeds[chain] % 2 == 0 ? planner::min_fill_order(graph, tensors, random)
                                               : planner::sweep_order(graph, tensors, random);
    return planner::Forest(simplified).eliminate(order);
  });
}

Candidates anneal_paths(const Tensor& encoded, const Tensor& paths, const Tensor& seed_list,
                        int64_t moves, double first_temperature, double last_temperature,
                        double roomy_width) {
  const Network network = decode_network(numbers_in(encoded));
  const Hypergraph graph(network);
  const auto numbers = numbers_in(paths);
  const auto seeds = numbers_in(seed_list);
  TT_CHECK(paths.dim() == 2 && paths.size(0) == std::ssize(seeds),
           "there must be a row of paths for each seed");
  TT_CHECK(moves >= 0 && moves <= kMostMoves, "there must be 0 to ", kMostMoves, " moves");
  TT_CHECK(std::isfinite(first_temperature - last_temperature) && !std::isnan(roomy_width),
           "the temperatures must be finite, and the width a number");
  std::vector<Path> starts;
  starts.reserve(seeds.size());
  for (int64_t row = 0; row < paths.size(0); ++row) {
    starts.push_back(decode_path(numbers.subspan(row * paths.size(1), paths.size(1)), network));
  }
  const planner::Annealing annealing{moves, first_temperature, last_temperature, roomy_width};
  return candidates(encoded, graph, std::ssize(seeds), [&](int64_t chain) {
    Random random(seeds[chain]);
    return planner::anneal(graph, starts[chain], annealing, random);
  });
}

// The labels, and their prices.
std::tuple<Tensor, Tensor> labels_to_slice(const Tensor& encoded, const Tensor& path,
                                           double wanted_bits, bool keeps_indices, bool together,
                                           int64_t most_labels) {
  const Network network = decode_network(numbers_in(encoded));
  TT_CHECK(wanted_bits > 0 && most_labels > 0,
           "the saving and the number of labels must be positive");
  const auto most = static_cast<int>(std::min<int64_t>(most_labels, std::ssize(network.sizes)));
  const auto choices = planner::labels_to_slice(network, decode_path(numbers_in(path), network),
                                                {wanted_bits, keeps_indices, together, most});
  const Tensor labels = allocate(encoded, {std::ssize(choices)}, ScalarType::Long);
  const Tensor prices = allocate(encoded, {std::ssize(choices)}, ScalarType::Double);
  std::ranges::transform(choices, static_cast<int64_t*>(labels.mutable_data_ptr()),
                         &planner::Choice::label);
  std::ranges::transform(choices, static_cast<double*>(prices.mutable_data_ptr()),
                         &planner::Choice::price);
  return {labels, prices};
}

// The figures of Schedule in torch_tropical/network/_executor.py, and the labels whose states the
// kept indices give.
std::tuple<std::vector<double>, std::vector<int64_t>> measure_steps(
    const Tensor& structure, const Tensor& pairs, int64_t entry_bytes,
    const std::vector<int64_t>& machine, double kept_budget, bool keeps_values,
    double hoisted_budget) {
  const Network network = decode_network(numbers_in(structure));
  const network::Settings settings{entry_bytes, network::Machine::of(machine), kept_budget,
                                   keeps_values, hoisted_budget};
  const network::Schedule schedule = network::lay_out(
      network, decode_path(numbers_in(pairs), network), settings, network::never_merges);

  const auto entries_in = [&](int tensor) {
    if (tensor == network::kAbsent) return 0.0;
    const network::Step* producer = schedule.step_making(tensor);
    return producer ? producer->entries : network::entries_of(network.inputs[tensor], network);
  };
  double terms = 0;
  double product_terms = 0;
  double product_bytes = 0;
  double most_entries = 0;
  double tile_bytes = 0;
  std::vector<int64_t> decided;
  for (const network::Step& step : schedule.steps) {
    terms += step.terms();
    most_entries = max(most_entries, step.entries);
    tile_bytes = max(tile_bytes, real(cpu::most_tile_bytes(step.tile_rows, entry_bytes)));
    if (step.index_bytes > 0) decided.insert(decided.end(), step.summed.begin(), step.summed.end());
    if (!step.is_product) continue;
    const double entries = entries_in(step.inputs[0]) + entries_in(step.inputs[1]) + step.entries;
    product_terms = max(product_terms, step.terms());
    product_bytes =
        max(product_bytes, entries * real(entry_bytes) + step.entries * step.index_bytes);
  }
  const double beam_bytes = keeps_values ? network::BeamSearch(schedule, 1).bytes() : 0;
  return {{schedule.value_bytes, schedule.kept_bytes, schedule.hoisted_bytes, tile_bytes, terms,
           product_terms, product_bytes, most_entries, schedule.steps[0].entries, beam_bytes},
          decided};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  // network/network.h describes networks and paths, and network/planner the other arguments.
  define(m, "_path_cost(Tensor network, Tensor path) -> (float, float, float)",
         TORCH_BOX(&path_cost));
  define(m, "_optimal_paths(Tensor network) -> Tensor", TORCH_BOX(&optimal_paths));
  define(m, "_plain_sweeps(Tensor network) -> (Tensor, Tensor)", TORCH_BOX(&plain_sweeps));
  define(m, "_first_paths(Tensor network, Tensor seeds) -> (Tensor, Tensor)",
         TORCH_BOX(&first_paths));
  define(m,
         "_anneal_paths(Tensor network, Tensor paths, Tensor seeds, int moves, "
         "float first_temperature, float last_temperature, float roomy_width) -> (Tensor, Tensor)",
         TORCH_BOX(&anneal_paths));
  define(m,
         "_labels_to_slice(Tensor network, Tensor path, float wanted_bits, bool keeps_indices, "
         "bool together, int most_labels) -> (Tensor, Tensor)",
         TORCH_BOX(&labels_to_slice));
  define(m,
         "_measure_steps(Tensor network, Tensor path, int entry_bytes, int[] machine, "
         "float kept_budget, bool keeps_values, float hoisted_budget) -> (float[], int[])",
         TORCH_BOX(&measure_steps));
}

}  // namespace tropical::ops
