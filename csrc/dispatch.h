// Turns a run-time semiring and dtype into template arguments.
#pragma once

#include "problem.h"
#include "scoring.h"

namespace tropical {

template <class Visitor, class... Types>
void visit_type(TypeList<Types...> /*types*/, int wanted, const Visitor& visit) {
  int position = 0;
  ((position++ == wanted ? visit(Types{}) : void()), ...);
}

// Calls visit(Scoring<Operation, T>{minimizes}).
template <class T, class Visitor>
void visit_scoring(int semiring, const Visitor& visit) {
  visit_type(Semirings{}, semiring, [&]<class Semiring>(Semiring) {
    if constexpr (is_among(kDtypeOf<T>, Semiring::kTakes)) {
      visit(Scoring<typename Semiring::Operation, T>{Semiring::kMinimizes});
    }
  });
}

template <class Visitor>
void dispatch(Dtype dtype, int semiring, const Visitor& visit) {
  visit_type(EntryTypes{}, static_cast<int>(dtype),
             [&]<class T>(T) { visit_scoring<T>(semiring, visit); });
}

template <class Visitor>
void dispatch(const Product& product, const Visitor& visit) {
  dispatch(product.dtype, product.semiring, visit);
}

template <class Visitor>
void dispatch(const Scatter& scatter, const Visitor& visit) {
  visit_type(FloatTypes{}, static_cast<int>(scatter.dtype),
             [&]<class T>(T) { visit_scoring<T>(scatter.semiring, visit); });
}

}  // namespace tropical
