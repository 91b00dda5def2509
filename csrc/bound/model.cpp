#include "bound/model.h"

#include <numeric>

namespace tropical::bound {

double Variables::entries_of(Scope scope) const {
  double entries = 1;
  for (const int variable : scope) entries *= sizes[variable];
  return entries;
}

int Variables::stride_of(int variable, Scope scope) const {
  int total = 0;
  int stride = 1;
  for (const int other : scope) {
    if (other == variable) total += stride;
    stride *= sizes[other];
  }
  return total;
}

int Variables::place_in(Scope scope, const Assignment& assignment) const {
  int place = 0;
  for (auto variable = scope.rbegin(); variable != scope.rend(); ++variable) {
    place = place * sizes[*variable] + assignment[*variable];
  }
  return place;
}

Vector<Labels> tables_by_variable(const Model& model) {
  Vector<Labels> tables(model.sizes.size());
  for (int table = 0; table < std::ssize(model.tables); ++table) {
    for (const int variable : model.tables[table].scope) tables[variable].push_back(table);
  }
  return tables;
}

Graph graph_of(const Model& model) {
  Graph graph(model.sizes.size());
  for (const Table& table : model.tables) {
    for (const int variable : table.scope) {
      std::ranges::remove_copy(table.scope, std::back_inserter(graph[variable]), variable);
    }
  }
  for (Labels& neighbours : graph) neighbours = ascending_set(std::move(neighbours));
  return graph;
}

Labels breadth_first(const Graph& graph, Labels sources, Vector<int>& distances) {
  for (const int source : sources) distances[source] = 0;
  Labels reached = std::move(sources);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const int neighbour : graph[reached[next]]) {
      if (distances[neighbour] != kUnreached) continue;
      distances[neighbour] = distances[reached[next]] + 1;
      reached.push_back(neighbour);
    }
  }
  return reached;
}

Domains all_states(const Variables& variables) {
  Domains domains;
  domains.reserve(variables.sizes.size());
  for (const int size : variables.sizes) {
    Vector<int>& states = domains.emplace_back(size);
    std::iota(states.begin(), states.end(), 0);
  }
  return domains;
}

Vector<int> places_within(const Variables& variables, Scope scope, Scope running,
                          const Domains& domains) {
  Vector<int> places{0};
  for (const int variable : running) {
    const int stride = variables.stride_of(variable, scope);
    const Vector<int>& states = domains[variable];
    const size_t inner = places.size();
    places.resize(inner * states.size());
    for (size_t state = states.size(); state-- > 0;) {
      for (size_t i = 0; i < inner; ++i) {
        places[state * inner + i] = places[i] + states[state] * stride;
      }
    }
  }
  return places;
}

template <class AnyModel>
Model restricted(AnyModel model, const Domains& domains, Watch& watch) {
  Model result;
  for (const auto& states : domains) result.sizes.push_back(static_cast<int>(states.size()));
  Vector<Table>& tables = result.tables;
  tables.reserve(model.tables.size());
  for (auto& listed : model.tables) {
    const auto table = std::move(listed);  // So that the entries are not all held twice.
    Table& own = tables.emplace_back(
        Table{ascending_set(Labels(table.scope.begin(), table.scope.end())), {}});
    const Vector<int> places = places_within(model, table.scope, own.scope, domains);
    own.entries.reserve(places.size());
    for (const int place : places) {
      own.entries.push_back(table.entries[place]);
      watch.tick();
    }
    std::erase_if(own.scope, [&](int variable) { return result.sizes[variable] == 1; });
    watch.spend(2 * kWorkPerTable + 2e-9 * real(std::ssize(places)));
  }
  std::ranges::sort(tables, [&](const Table& x, const Table& y) {
    watch.spend(kWorkPerTable / 16);
    return x.scope < y.scope;
  });
  size_t kept = 0;
  for (Table& listed : tables) {
    Table table = std::move(listed);
    watch.tick(std::ssize(table.entries));
    if (kept == 0 || tables[kept - 1].scope != table.scope) {
      tables[kept++] = std::move(table);
    } else {
      auto& sums = tables[kept - 1].entries;
      std::ranges::transform(sums, table.entries, sums.begin(), std::plus());
    }
  }
  tables.resize(kept);
  return result;
}

template Model restricted(Model, const Domains&, Watch&);
template Model restricted(GivenModel, const Domains&, Watch&);

Vector<Part> parts_of(Model model, Watch& watch) {
  constexpr double kMostAssignmentsOfSmall = 256;
  const Graph graph = graph_of(model);
  Vector<Part> parts(1);
  Vector<int> distances(graph.size(), kUnreached);
  Vector<int> owners(graph.size());
  Vector<int> numbers(graph.size());
  for (int first = 0; first < model.variable_count(); ++first) {
    if (distances[first] != kUnreached || model.sizes[first] == 1) continue;
    const Labels component = ascending_set(breadth_first(graph, {first}, distances));
    const bool is_small =
        component.size() == 1 || model.entries_of(component) <= kMostAssignmentsOfSmall;
    Part& part = is_small ? parts.front() : parts.emplace_back();
    for (const int variable : component) {
      owners[variable] = static_cast<int>(&part - parts.data());
      numbers[variable] = part.model.variable_count();
      part.variables.push_back(variable);
      part.model.sizes.push_back(model.sizes[variable]);
    }
  }
  for (Table& table : model.tables) {
    watch.spend(kWorkPerTable);
    if (table.scope.empty()) continue;
    Model& own = parts[owners[table.scope.front()]].model;
    for (int& variable : table.scope) variable = numbers[variable];
    own.tables.push_back(std::move(table));
  }
  std::erase_if(parts, [](const Part& part) { return part.variables.empty(); });
  return parts;
}

}  // namespace tropical::bound
