#include "search.h"
#include "window.h"

namespace tropical::planner {
namespace {

constexpr int kStepsPerCentre = 512;
constexpr int kMostSweeps = 32;
// Opening and closing a window takes about as long as this many sweeps, and as many moves again.
constexpr int kSweepsToOpen = 6;
constexpr int kMovesToOpen = 256;

// Steps in random order, drawn in proportion to their cost.
std::vector<int> draw_centres(const Tree& tree, Prices prices, Random& random) {
  const auto steps = std::span(tree.nodes).subspan(tree.operands);
  double total = 0;
  for (const Node& step : steps) total += prices.of(step);
  const int wanted = 1 + tree.operands / kStepsPerCentre;
  const double stride = total / wanted;
  std::vector<int> centres;
  double ahead = stride * random.uniform();
  for (int step = 0; step < std::ssize(steps); ++step) {
    ahead -= prices.of(steps[step]);
    while (ahead < 0 && std::ssize(centres) < wanted) {
      ahead += stride;
      centres.push_back(tree.operands + step);
      std::swap(centres.back(), centres[random.below(centres.size())]);
    }
  }
  return centres;
}

}  // namespace

Path anneal(const Hypergraph& graph, const Path& path, const Annealing& annealing, Random& random) {
  Tree tree(graph, path);
  const Prices prices{two_to(annealing.roomy_width)};
  Window window(graph, tree, prices);
  const double cooling = (annealing.last_temperature - annealing.first_temperature) /
                         static_cast<double>(annealing.moves);
  std::vector<int> centres;
  for (int64_t moves = 0; moves < annealing.moves; centres.pop_back()) {
    if (centres.empty()) centres = draw_centres(tree, prices, random);
    if (centres.empty()) break;
    const int64_t movable = window.open(centres.back(), random);
    const int64_t sweeps = std::clamp<int64_t>(annealing.moves / 8 / (movable + 1), 4, kMostSweeps);
    moves = std::min(annealing.moves, moves + movable * (sweeps + kSweepsToOpen) + kMovesToOpen);
    window.sweep(annealing.first_temperature + cooling * static_cast<double>(moves),
                 static_cast<int>(sweeps), random);
    window.close();
  }
  return tree.path();
}

}  // namespace tropical::planner
