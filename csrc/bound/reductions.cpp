#include "bound/reductions.h"

#include <numeric>

namespace tropical::bound {
namespace {

constexpr double kWorkPerEntry = 5e-9;
constexpr double kEntriesPerTable = 20;  // What it costs to begin on one.
// The rules may read the model about so many times, however slowly they settle.
constexpr double kMostReadings = 40;
constexpr size_t kMostRivals = 3;
constexpr size_t kMostConfined = 32;

bool is_conflict(const Table& table) {
  const auto& x = table.entries;
  return x.size() == 4 && x[0] != kForbidden && x[0] == x[1] && x[0] == x[2] && x[3] == kForbidden;
}

class Reductions {
 public:
  Reductions(const Model& model, Preserve preserve, Watch& watch)
      : model_(model),
        preserve_(preserve),
        watch_(watch),
        tables_(tables_by_variable(model)),
        graph_(graph_of(model)),
        domains_(all_states(model)),
        weights_(graph_.size()),
        is_vertex_(graph_.size()),
        marks_(graph_.size()) {
    for (int variable = 0; variable < model.variable_count(); ++variable) {
      is_vertex_[variable] = model.sizes[variable] == 2;
    }
    for (const Table& table : model.tables) {
      const auto& x = table.entries;
      const bool is_weight = x.size() == 2 && x[0] != kForbidden && x[1] != kForbidden;
      if (is_weight) weights_[table.scope.front()] = x[1] - x[0];
      if (!is_weight && !is_conflict(table)) {
        for (const int variable : table.scope) is_vertex_[variable] = false;
      }
      reading_ += real(std::ssize(table.scope)) * (kEntriesPerTable + real(std::ssize(x)));
      watch.tick();
    }
  }

  Domains run() && {
    Deque<int> queue(graph_.size());
    std::iota(queue.begin(), queue.end(), 0);
    Vector<bool> is_queued(graph_.size(), true);
    const auto enqueue = [&](int variable) {
      if (!is_queued[variable]) queue.push_back(variable);
      is_queued[variable] = true;
    };
    for (; !queue.empty() && read_ < kMostReadings * reading_; queue.pop_front()) {
      const int variable = queue.front();
      const double read_before = read_;
      const size_t states_before = domains_[variable].size();
      is_queued[variable] = false;
      if (states_before > 1) reduce(variable);
      watch_.spend((read_ - read_before) * kWorkPerEntry);
      if (domains_[variable].empty()) break;
      if (domains_[variable].size() == states_before) continue;
      enqueue(variable);
      for (const int neighbour : graph_[variable]) {
        enqueue(neighbour);
        if (!is_open_vertex(neighbour)) continue;
        std::ranges::for_each(graph_[neighbour], enqueue);
        read_ += real(std::ssize(graph_[neighbour]));
      }
    }
    return std::move(domains_);
  }

 private:
  // A table as one variable sees it. `others` has a place for each assignment of the others.
  struct View {
    Score at(int state, int other) const { return entries[state * stride + other]; }

    const Score* entries;
    int stride;
    Vector<int> others;
  };

  enum class Mark : unsigned char { kFar, kConfined, kNear };

  void reduce(int variable) {
    Vector<View> views;
    double columns = 0;
    for (const int position : tables_[variable]) {
      const Table& table = model_.tables[position];
      Labels others = table.scope;
      std::erase(others, variable);
      views.push_back({table.entries.data(), model_.stride_of(variable, table.scope),
                       places_within(model_, table.scope, others, domains_)});
      columns += real(std::ssize(views.back().others));
    }
    Vector<int>& states = domains_[variable];
    read_ += columns * real(std::ssize(states)) + kEntriesPerTable * real(std::ssize(views) + 1);

    // Each state after the most that its tables can add up to. Arc consistency drops those at -inf.
    Vector<std::pair<Score, int>> ranked;
    for (const int state : states) {
      Score total = 0;
      for (const View& view : views) {
        Score most = kForbidden;
        for (const int other : view.others) most = max(most, view.at(state, other));
        total += most;
        watch_.tick(std::ssize(view.others));
      }
      if (total != kForbidden) ranked.emplace_back(-total, state);
    }
    std::ranges::sort(ranked);
    states.clear();
    for (const auto& [total, state] : ranked) {
      const auto rivals = std::span(states).first(min(states.size(), kMostRivals));
      const auto beats = [&, own = state](int rival) { return dominates(views, rival, own); };
      if (preserve_ == Preserve::kAllFeasible || std::ranges::none_of(rivals, beats)) {
        states.push_back(state);
      }
    }
    std::ranges::sort(states);
    if (preserve_ != Preserve::kAllFeasible && is_open_vertex(variable) &&
        is_unconfined(variable)) {
      states.pop_back();
    }
  }

  bool is_gain(Score change) const {
    return preserve_ == Preserve::kOneOptimum ? change >= 0 : change > 0;
  }

  // Goldstein's dead-end elimination: whatever the neighbours do, it pays to change to the rival.
  bool dominates(const Vector<View>& views, int rival, int state) const {
    Score change = 0;
    for (const View& view : views) {
      Score least = -kForbidden;
      for (const int other : view.others) {
        const Score own = view.at(state, other);
        if (own != kForbidden) least = min(least, view.at(rival, other) - own);
      }
      change += least;
      watch_.tick(std::ssize(view.others));
    }
    return is_gain(change);
  }

  // A vertex of an independent set has only a weight, and conflicts with its neighbours.
  bool is_open_vertex(int variable) const {
    return is_vertex_[variable] && domains_[variable].size() == 2 && weights_[variable] > 0;
  }

  // The rule of Xiao, Huang, Zhou and Ding, which includes domination and simplicial vertices.
  // Suppose that the set has this vertex, and see which others it must then have, since a swap
  // would otherwise pay. If some swap pays regardless, the vertex is not needed.
  bool is_unconfined(int vertex) {
    Labels marked;
    size_t confined = 0;
    bool swap_pays = false;
    for (int next = vertex; next != kNone && !swap_pays && confined < kMostConfined; ++confined) {
      marks_[next] = Mark::kConfined;
      marked.push_back(next);
      for (const int neighbour : graph_[next]) {
        if (marks_[neighbour] != Mark::kFar) continue;
        marks_[neighbour] = Mark::kNear;
        marked.push_back(neighbour);
      }
      next = kNone;
      for (const int near : marked) {
        if (marks_[near] != Mark::kNear || !is_open_vertex(near)) continue;
        const Swap swap = swap_in(near);
        swap_pays = swap_pays || is_gain(swap.change - swap.far_weight);
        if (is_gain(swap.change) && swap.far_count == 1) next = swap.far;
      }
    }
    for (const int variable : marked) marks_[variable] = Mark::kFar;
    return swap_pays;
  }

  static constexpr int kNone = -1;

  // Of taking a vertex in, and its confined neighbours out. Its far ones may have to go too.
  struct Swap {
    Score change;
    Score far_weight = 0;
    int far_count = 0;
    int far = kNone;
  };

  Swap swap_in(int vertex) {
    Swap swap{weights_[vertex]};
    for (const int neighbour : graph_[vertex]) {
      ++read_;
      watch_.tick();
      if (domains_[neighbour].back() == 0 || marks_[neighbour] == Mark::kNear) continue;
      if (!is_open_vertex(neighbour)) return {kForbidden};  // It may not be free to leave.
      if (marks_[neighbour] == Mark::kConfined) {
        swap.change -= weights_[neighbour];
      } else {
        swap = {swap.change, swap.far_weight + weights_[neighbour], swap.far_count + 1, neighbour};
      }
      if (swap.far_count > 1 && swap.change < swap.far_weight) return {kForbidden};
    }
    return swap;
  }

  const Model& model_;
  Preserve preserve_;
  Watch& watch_;
  Vector<Labels> tables_;
  Graph graph_;
  Domains domains_;
  Vector<Score> weights_;
  Vector<bool> is_vertex_;
  Vector<Mark> marks_;
  double reading_ = 1;  // These two count entries.
  double read_ = 0;
};

}  // namespace

Domains reduced_domains(const Model& model, Preserve preserve, Watch& watch) {
  return Reductions(model, preserve, watch).run();
}

}  // namespace tropical::bound
