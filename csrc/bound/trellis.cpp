#include "bound/trellis.h"

#include <set>
#include <tuple>

namespace tropical::bound {
namespace {

constexpr double kWorkPerLevel = 6e-8;
constexpr double kWorkPerStep = 2e-8;

void add(Count& sum, const Count& other) {
  if (sum.size() < other.size()) sum.resize(other.size());
  uint64_t carry = 0;
  for (size_t at = 0; at < sum.size(); ++at, carry >>= 32) {
    carry += uint64_t{sum[at]} + (at < other.size() ? other[at] : 0);
    sum[at] = static_cast<uint32_t>(carry);
  }
  if (carry != 0) sum.push_back(1);
}

// The first levels of `own` and `more` together, where those of `more` have that further loss.
Vector<Level> merged(Vector<Level> own, const Vector<Level>& more, Score loss, Size most) {
  Vector<Level> levels;
  auto x = own.begin();
  auto y = more.begin();
  while (std::ssize(levels) < most && (x != own.end() || y != more.end())) {
    if (y == more.end() || (x != own.end() && x->loss <= y->loss + loss)) {
      Level& level = levels.emplace_back(std::move(*x++));
      if (y != more.end() && level.loss == y->loss + loss) add(level.count, y++->count);
    } else {
      levels.push_back({y->loss + loss, y->count});
      ++y;
    }
  }
  return levels;
}

}  // namespace

void Trellis::extend(int variable, Vector<Arc> arcs, int nodes) {
  constexpr size_t kArcsWorthTrimming = 1 << 14;
  arcs_ += arcs.size();
  variables_.push_back(variable);
  layers_.push_back({std::move(arcs), nodes});
  // Most arcs are dead some layers later, so waiting that long finds most of them still cached.
  const size_t recent = max<size_t>(kArcsWorthTrimming, 8 * size_t(nodes));
  if (arcs_ > trimmed_arcs_ + max(recent, trimmed_arcs_ / 2)) trim();
}

void Trellis::trim() {
  constexpr int kDead = -1;
  Vector<int> numbers;  // Of the nodes of this layer. Empty if all stay as they are.
  for (size_t at = layers_.size(); at-- > 0;) {
    Vector<Arc>& arcs = layers_[at].arcs;
    if (!numbers.empty()) {
      arcs_ -= std::erase_if(arcs, [&](const Arc& arc) { return numbers[arc.to] == kDead; });
      for (Arc& arc : arcs) arc.to = numbers[arc.to];
      if (2 * arcs.size() < arcs.capacity()) arcs.shrink_to_fit();
    } else if (at < trimmed_layers_) {
      break;
    }
    if (at == 0) break;
    int& nodes = layers_[at - 1].nodes;
    numbers.assign(nodes, kDead);
    for (const Arc& arc : arcs) numbers[arc.from] = 0;
    int alive = 0;
    for (int& number : numbers) number = number == kDead ? kDead : alive++;
    for (Arc& arc : arcs) arc.from = numbers[arc.from];
    if (std::exchange(nodes, alive) == alive) numbers.clear();
  }
  trimmed_layers_ = layers_.size();
  trimmed_arcs_ = arcs_;
}

void Trellis::append(const Trellis& other, const Labels& variables) {
  for (const int variable : other.variables_) variables_.push_back(variables[variable]);
  layers_.insert(layers_.end(), other.layers_.begin(), other.layers_.end());
  arcs_ += other.arcs_;
}

Vector<Level> Trellis::levels(Size most, Watch& watch) const {
  Vector<Vector<Level>> before{{{0, {1}}}};
  for (const Layer& layer : layers_) {
    Vector<Vector<Level>> after(layer.nodes);
    for (const Arc& arc : layer.arcs) {
      Vector<Level>& own = after[arc.to];
      own = merged(std::move(own), before[arc.from], arc.loss, most);
      const double digits = real(std::ssize(own[own.size() / 2].count));
      watch.spend(real(std::ssize(own)) * kWorkPerLevel * (1 + digits / 64));
    }
    before = std::move(after);
  }
  return std::move(before.front());
}

// Lawler's method. A route follows an earlier one back from the end, leaves it by a detour, and
// then takes the best way to the start. Each arc beside that way is the detour of a further route.
Vector<Route> Trellis::routes(Size most, Watch& watch) const {
  struct Detour {
    Score loss;
    size_t route;
    size_t layer;
    const Arc* arc;
  };
  const auto by_loss = [](const Detour& x, const Detour& y) { return x.loss < y.loss; };
  std::multiset<Detour, decltype(by_loss), Allocator<Detour>> detours;
  Vector<Vector<Arc>> sorted;
  for (const Layer& layer : layers_) {
    std::ranges::sort(sorted.emplace_back(layer.arcs), {}, [](const Arc& arc) {
      return std::tuple(arc.to, arc.loss, arc.from, arc.state);
    });
    watch.spend(real(std::ssize(layer.arcs)) * kWorkPerStep);
  }

  Vector<Route> routes{{0, Assignment(layers_.size())}};
  for (auto [layer, node] = std::pair(layers_.size(), 0);;) {
    Route& route = routes.back();
    const size_t wanted = most - routes.size();
    watch.spend(real(std::ssize(layers_)) * kWorkPerStep);
    while (layer-- > 0) {
      const auto arcs = std::ranges::equal_range(sorted[layer], node, {}, &Arc::to);
      for (const Arc& arc : arcs.next()) {
        const Detour detour{route.loss + arc.loss, routes.size() - 1, layer, &arc};
        if (detours.size() < wanted || (wanted > 0 && by_loss(detour, *detours.rbegin()))) {
          detours.insert(detour);
          if (detours.size() > wanted) detours.erase(std::prev(detours.end()));
        }
      }
      route.states[layer] = arcs.front().state;
      node = arcs.front().from;
    }
    if (detours.empty()) return routes;
    const Detour detour = detours.extract(detours.begin()).value();
    routes.push_back({detour.loss, routes[detour.route].states});
    routes.back().states[detour.layer] = detour.arc->state;
    std::tie(layer, node) = std::pair(detour.layer, detour.arc->from);
  }
}

}  // namespace tropical::bound
