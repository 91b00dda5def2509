// The choice of a reducer or a reduction for plain arrays. A user's semiring gets that of a
// built-in one as a stand-in, and the name of its own in csrc/jit, by which its kernel is compiled.
#pragma once

#include <string>
#include <type_traits>

#include "structured/reductions.h"

namespace tropical::structured {

// Calls visit(reducer).
template <class Visitor>
void visit_reducer_of(const ProductArrays& product, const Visitor& visit) {
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    visit_reducer<T>(product.semiring, product.to.indices.data != nullptr, visit);
  });
}

inline std::string user_reducer_name(const ProductArrays& product) {
  return product.to.indices.data != nullptr ? "UserReducerOf<UserScoring, true>"
                                            : "UserReducerOf<UserScoring>";
}

// Calls visit(std::type_identity<Reduction>{}, the name of a user's).
template <class Visitor>
void visit_reduction(const ProductArrays& product, const Visitor& visit) {
  visit_reducer_of(product, [&]<class Reducer>(Reducer) {
    visit(std::type_identity<Product<Reducer>>{},
          "structured::Product<" + user_reducer_name(product) + ">");
  });
}

// The same for a sum of weights. One onto an operand takes that operand as its `a`.
template <bool OntoOutputs, class Visitor>
void visit_reduction(const WeightArrays& weights, const Visitor& visit) {
  visit_type(TypeList<float, double>{}, weights.dtype == Dtype::kFloat64, [&]<class S>(S) {
    using Sum = conditional_t<OntoOutputs, contract::OntoOutputs<S>, contract::OntoOperand<S>>;
    visit(std::type_identity<Weights<Sum>>{},
          OntoOutputs ? "structured::Weights<contract::UserOntoOutputs<UserScoring>>"
                      : "structured::Weights<contract::UserOntoOperand<UserScoring>>");
  });
}

}  // namespace tropical::structured
