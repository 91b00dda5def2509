// Every reducer, and the choice among them.
#pragma once

#include "reducers/best.h"
#include "reducers/best_with_index.h"
#include "reducers/count.h"
#include "reducers/log_count.h"
#include "reducers/log_sum_exp.h"
#include "reducers/sum_times.h"
#include "reducers/user_sum.h"

namespace tropical {

// A network's steps can run in any of these, on the kernels of contract/. Each also has:
//   kName, Number   Python asks for it by that name, with tensors of that dtype. If an Entry holds
//                   several Numbers, they are the tensors' last dimension.
//   one()           the Value that stands for the missing operand of a step
// It may have one data member, which Python passes as an integer, and is_valid(), which checks it.
// With include(), its steps can add to a result, as derivatives need.
using NamedReducers = TypeList<Count<short>, Count<int>, Count<long long>, LogCount,
                               SumTimes<double>, SumTimes<Complex>>;

template <class Reducer>
constexpr bool kHasParameter = requires { &Reducer::is_valid; };

template <class Reducer>
TT_INLINE Reducer with_parameter(Size parameter) {
  if constexpr (kHasParameter<Reducer>) {
    return {parameter};
  } else {
    return {};
  }
}

// The NamedReducers are numbered after the semirings.
constexpr int kFirstNamedReducer = kLog + 1;

// For every semiring but log.
template <class Scoring, bool WithIndex>
using ReducerOf = conditional_t<kSums<typename Scoring::Operation>, UserSum<Scoring>,
                                conditional_t<WithIndex, BestWithIndex<Scoring>, Best<Scoring>>>;

// Calls visit(reducer) for a matrix product whose entries are T.
template <class T, class Visitor>
void visit_reducer(int semiring, bool with_index, const Visitor& visit) {
  if constexpr (kIsFloat<T>) {
    if (semiring == kLog) return visit(LogSumExp<Scoring<Plus, T>>{});
  }
  visit_scoring<T>(semiring, [&]<class S>(S scoring) {
    with_index ? visit(BestWithIndex<S>{scoring}) : visit(Best<S>{scoring});
  });
}

}  // namespace tropical
