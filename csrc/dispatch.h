// Turns a run-time semiring and dtype into template arguments.
#pragma once

#include "problem.h"
#include "semiring.h"

namespace tropical {

template <class Visitor, class... Types>
void visit_type(TypeList<Types...> /*types*/, int wanted, const Visitor& visit) {
  int position = 0;
  ((position++ == wanted ? visit(Types{}) : void()), ...);
}

template <class Visitor>
void visit_dtype(Dtype dtype, const Visitor& visit) {
  visit_type(TypeList<float, double>{}, static_cast<int>(dtype), visit);
}

// Calls visit(Semiring{}, T{}).
template <class Problem, class Visitor>
void dispatch(const Problem& problem, const Visitor& visit) {
  visit_type(Semirings{}, problem.semiring, [&](auto semiring) {
    visit_dtype(problem.dtype, [&](auto scalar) { visit(semiring, scalar); });
  });
}

}  // namespace tropical
