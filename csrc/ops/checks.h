// Checks the operators' arguments. torch_tropical/_checks.py does the same for tracing.
#pragma once

#include <string>

#include "../semiring.h"
#include "operands.h"
#include "user_semirings.h"

namespace tropical::ops {

struct ChosenSemiring {
  int number;  // For a user's semiring, that of the one which stands in for it.
  Dtype dtype;
  const DefinedSemiring* defined = nullptr;

  UserTerms user() const {
    return {.semiring = defined,
            .sums = defined && defined->addition() == DefinedSemiring::Addition::kFunction};
  }
};

void check_readable(const Tensor& tensor, const char* name);
Geometry check_operands(const Tensor& a, const Tensor& b);
int find_semiring(const std::string& name);
Dtype check_dtype(const Tensor& a, int semiring);
// By its name or its definition, for tensors like `a`.
ChosenSemiring choose_semiring(const std::string& text, const Tensor& a);
void check_has_indices(const ChosenSemiring& semiring);
void check_index_dtype(ScalarType index_dtype, Size k);
void check_same_dtype(const Tensor& a, const Tensor& other, const char* name);
void check_addend(const Tensor& c, const Tensor& a, const Geometry& geometry);
// Of any dtype.
void check_like_output(const Tensor& tensor, const char* name, const Tensor& a,
                       const Geometry& geometry);

}  // namespace tropical::ops
