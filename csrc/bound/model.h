// A sum of tables over discrete variables, whose maximum the bounded search looks for.
#pragma once

#include <limits>
#include <utility>

#include "bound/watch.h"
#include "network/network.h"

namespace tropical::bound {

// It holds every int64 and every double, so one search serves both.
using Score = long double;
static_assert(std::numeric_limits<Score>::digits >= 64);

constexpr Score kForbidden = -std::numeric_limits<Score>::infinity();

constexpr double kWorkPerTable = 2e-7;  // Of a pass over a model.

// A state for each variable.
using Assignment = std::vector<int>;
// For each variable, the states that are still in question, ascending.
using Domains = std::vector<std::vector<int>>;

struct Table {
  Labels scope;  // The first variable runs fastest.
  std::vector<Score> entries;
};

struct Model {
  int variable_count() const { return static_cast<int>(sizes.size()); }
  double entries_of(const Labels& scope) const;
  // Of that variable in a table over the scope: 0 if it is not there, and a sum if it repeats.
  int stride_of(int variable, const Labels& scope) const;
  int place_in(const Table& table, const Assignment& assignment) const;
  Score value_of(const Assignment& assignment) const;

  std::vector<int> sizes;
  std::vector<Table> tables;
};

// For each variable, the positions of its tables.
std::vector<Labels> tables_by_variable(const Model& model);

// For each variable, ascending, the others that share a table with it.
using Graph = std::vector<Labels>;
Graph graph_of(const Model& model);

// The variables that can be reached from the sources, nearest first. It writes their distances, and
// does not enter a variable whose distance is not kUnreached.
constexpr int kUnreached = -1;
Labels breadth_first(const Graph& graph, Labels sources, std::vector<int>& distances);

Domains all_states(const Model& model);

// In a table over `scope`, the place for each assignment of the `running` variables within their
// domains. The other variables are in state 0.
std::vector<int> places_within(const Model& model, const Labels& scope, const Labels& running,
                               const Domains& domains);

// With those states alone. Tables lose the variables that have one state, have ascending scopes
// without repeats, and are added up where their scopes are the same.
Model restricted(const Model& model, const Domains& domains, Watch& watch);

// Some variables that share no table with the rest, numbered anew.
struct Part {
  Labels variables;
  Model model;
};

// Of a restricted model. A table without variables, and a variable of one state, is in no part.
// Components that are too small to repay a search of their own make one part.
std::vector<Part> parts_of(Model model, Watch& watch);

}  // namespace tropical::bound
