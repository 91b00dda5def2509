#include "bound/model.h"

#include <numeric>

namespace tropical::bound {

double Model::entries_of(const Labels& scope) const {
  double entries = 1;
  for (const int variable : scope) entries *= sizes[variable];
  return entries;
}

int Model::stride_of(int variable, const Labels& scope) const {
  int total = 0;
  int stride = 1;
  for (const int other : scope) {
    if (other == variable) total += stride;
    stride *= sizes[other];
  }
  return total;
}

int Model::place_in(const Table& table, const Assignment& assignment) const {
  int place = 0;
  for (auto variable = table.scope.rbegin(); variable != table.scope.rend(); ++variable) {
    place = place * sizes[*variable] + assignment[*variable];
  }
  return place;
}

Score Model::value_of(const Assignment& assignment) const {
  Score value = 0;
  for (const Table& table : tables) value += table.entries[place_in(table, assignment)];
  return value;
}

std::vector<Labels> tables_by_variable(const Model& model) {
  std::vector<Labels> tables(model.sizes.size());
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

Labels breadth_first(const Graph& graph, Labels sources, std::vector<int>& distances) {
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

Domains all_states(const Model& model) {
  Domains domains;
  for (const int size : model.sizes) {
    std::vector<int>& states = domains.emplace_back(size);
    std::iota(states.begin(), states.end(), 0);
  }
  return domains;
}

std::vector<int> places_within(const Model& model, const Labels& scope, const Labels& running,
                               const Domains& domains) {
  std::vector<int> places{0};
  for (const int variable : running) {
    const int stride = model.stride_of(variable, scope);
    const std::vector<int>& states = domains[variable];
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

Model restricted(const Model& model, const Domains& domains, Watch& watch) {
  Model result;
  for (const auto& states : domains) result.sizes.push_back(static_cast<int>(states.size()));
  std::vector<Table> tables;
  tables.reserve(model.tables.size());
  for (const Table& table : model.tables) {
    Table& own = tables.emplace_back(Table{ascending_set(table.scope), {}});
    const std::vector<int> places = places_within(model, table.scope, own.scope, domains);
    own.entries.reserve(places.size());
    for (const int place : places) own.entries.push_back(table.entries[place]);
    std::erase_if(own.scope, [&](int variable) { return result.sizes[variable] == 1; });
    watch.spend(2 * kWorkPerTable + 2e-9 * real(std::ssize(places)));
  }
  std::ranges::sort(tables, [&](const Table& x, const Table& y) {
    watch.spend(kWorkPerTable / 16);
    return x.scope < y.scope;
  });
  for (Table& table : tables) {
    if (result.tables.empty() || result.tables.back().scope != table.scope) {
      result.tables.push_back(std::move(table));
    } else {
      auto& sums = result.tables.back().entries;
      std::ranges::transform(sums, table.entries, sums.begin(), std::plus());
    }
  }
  return result;
}

std::vector<Part> parts_of(Model model, Watch& watch) {
  constexpr double kMostAssignmentsOfSmall = 256;
  const Graph graph = graph_of(model);
  std::vector<Part> parts(1);
  std::vector<int> distances(graph.size(), kUnreached);
  std::vector<int> owners(graph.size());
  std::vector<int> numbers(graph.size());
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
