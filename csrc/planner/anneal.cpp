#include "search.h"
#include "window.h"

namespace tropical::planner {
namespace {

constexpr int kStepsPerCentre = 512;
// Opening and closing a window takes about as long as this many sweeps, and at least these moves.
constexpr int kSweepsToOpen = 8;
constexpr int kMovesToOpen = 256;

struct Survey {
  std::vector<int> centres;  // Steps, drawn in proportion to their cost.
  double total = 0;
};

Survey survey(const Tree& tree, Prices prices, Random& random) {
  Survey found;
  const auto steps = std::span(tree.nodes).subspan(tree.operands);
  for (const Node& step : steps) found.total += prices.of(step);
  const int centres = 1 + tree.operands / kStepsPerCentre;
  const double stride = found.total / centres;
  double ahead = stride * random.uniform();
  for (int step = 0; step < std::ssize(steps); ++step) {
    ahead -= prices.of(steps[step]);
    for (; ahead < 0 && std::ssize(found.centres) < centres; ahead += stride) {
      found.centres.push_back(tree.operands + step);
    }
  }
  for (int place = 1; place < std::ssize(found.centres); ++place) {
    std::swap(found.centres[place], found.centres[random.below(place + 1)]);
  }
  return found;
}

}  // namespace

Path anneal(const Hypergraph& graph, const Path& path, const Annealing& annealing, Random& random) {
  Tree tree(graph, path);
  const Prices prices{two_to(annealing.roomy_width)};
  Window window(graph, tree, prices);
  const double cooling = annealing.last_temperature - annealing.first_temperature;
  const double share = knob("SHARE", 0.001);
  const int sweeps = knob("SWEEPS", 64);
  for (int64_t moves = 0; moves < annealing.moves;) {
    const auto [centres, total] = survey(tree, prices, random);
    if (centres.empty()) break;
    for (const int centre : centres) {
      if (moves >= annealing.moves) break;
      const int64_t movable = window.open(centre, random);
      const int times =
          static_cast<int>(std::clamp<int64_t>(annealing.moves / 8 / (movable + 1), 4, sweeps));
      moves += movable * (times + kSweepsToOpen) + kMovesToOpen;
      const double done =
          std::min(1.0, static_cast<double>(moves) / static_cast<double>(annealing.moves));
      window.sweep(annealing.first_temperature + cooling * done, share * total, times, random);
      window.close();
    }
  }
  return tree.path();
}

}  // namespace tropical::planner
