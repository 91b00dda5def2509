// A sum of tables over discrete variables, whose maximum the bounded search looks for.
#pragma once

#include <limits>
#include <utility>

#include "bound/memory.h"
#include "network/network.h"

namespace tropical::bound {

// It holds every int64 and every double, so one search serves both.
using Score = long double;
static_assert(std::numeric_limits<Score>::digits >= 64);

constexpr Score kForbidden = -std::numeric_limits<Score>::infinity();

constexpr double kWorkPerTable = 2e-7;  // Of a pass over a model.

using Labels = Vector<int>;
using Scope = std::span<const int>;
// A state for each variable.
using Assignment = Vector<int>;
// For each variable, the states that are still in question, ascending.
using Domains = Vector<Vector<int>>;

struct Table {
  Labels scope;  // The first variable runs fastest.
  Vector<Score> entries;
};

// The caller's int64 or float64 numbers, of which the lowest is forbidden.
class GivenEntries {
 public:
  template <class T>
  explicit GivenEntries(std::span<const T> numbers)
      : data_(numbers.data()), size_(static_cast<int>(numbers.size())), are_floats_(kIsFloat<T>) {}

  Score operator[](int place) const { return most_of(place, 1); }
  Score peak() const { return most_of(0, size_); }

 private:
  Score most_of(int first, int count) const {
    const auto among = [&]<class T>(const T* numbers) {
      const T most = std::ranges::max(std::span(numbers + first, count));
      return most == lowest<T>() ? kForbidden : most;
    };
    return are_floats_ ? among(static_cast<const double*>(data_))
                       : among(static_cast<const Size*>(data_));
  }

  const void* data_;
  int size_;
  bool are_floats_;
};

struct GivenTable {
  Scope scope;
  GivenEntries entries;
};

struct Variables {
  int variable_count() const { return static_cast<int>(sizes.size()); }
  double entries_of(Scope scope) const;
  // Of that variable in a table over the scope: 0 if it is not there, and a sum if it repeats.
  int stride_of(int variable, Scope scope) const;
  int place_in(Scope scope, const Assignment& assignment) const;

  Vector<int> sizes;
};

template <class AnyTable>
struct SumOf : Variables {
  Score value_of(const Assignment& assignment) const {
    Score value = 0;
    for (const AnyTable& table : tables) value += table.entries[place_in(table.scope, assignment)];
    return value;
  }

  Vector<AnyTable> tables;
};

using Model = SumOf<Table>;

// It copies no entries, so it serves even where time or memory allow no Model.
struct GivenModel : SumOf<GivenTable> {
  Labels labels;  // The scopes point into these.
};

// For each variable, the positions of its tables.
Vector<Labels> tables_by_variable(const Model& model);

// For each variable, ascending, the others that share a table with it.
using Graph = Vector<Labels>;
Graph graph_of(const Model& model);

// The variables that can be reached from the sources, nearest first. It writes their distances, and
// does not enter a variable whose distance is not kUnreached.
constexpr int kUnreached = -1;
Labels breadth_first(const Graph& graph, Labels sources, Vector<int>& distances);

Domains all_states(const Variables& variables);

// In a table over `scope`, the place for each assignment of the `running` variables within their
// domains. The other variables are in state 0.
Vector<int> places_within(const Variables& variables, Scope scope, Scope running,
                          const Domains& domains);

// With those states alone. Tables lose the variables that have one state, have ascending scopes
// without repeats, and are added up where their scopes are the same.
template <class AnyModel>
Model restricted(AnyModel model, const Domains& domains, Watch& watch);

// Some variables that share no table with the rest, numbered anew.
struct Part {
  Labels variables;
  Model model;
};

// Of a restricted model. A table without variables, and a variable of one state, is in no part.
// Components that are too small to repay a search of their own make one part.
Vector<Part> parts_of(Model model, Watch& watch);

}  // namespace tropical::bound
