// Checks the operators' arguments, and describes them as plain data. Python repeats the product's
// checks for tracing.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "contract/job.h"
#include "matmul/product.h"
#include "torch/tensors.h"
#include "torch/user_semirings.h"

namespace tropical::ops {

enum class Side : unsigned char { kLeft, kRight };

// The shapes of a product, after the promotion of vectors and the broadcasting of batches.
struct Geometry {
  std::vector<int64_t> batch_shape;
  std::vector<int64_t> output_shape;
  Size k;
  bool has_rows;     // False if a is a vector.
  bool has_columns;  // False if b is a vector.
};

// Counts dimensions from the last one, with missing ones of size 1.
inline int64_t size_from_end(Shape sizes, size_t back) {
  return back < sizes.size() ? sizes[sizes.size() - 1 - back] : 1;
}

inline bool broadcasts_to(int64_t size, int64_t wanted) { return size == wanted || size == 1; }

// The product's output must not be empty. `tensor` has the shape of the operand on that side.
Operand as_operand(const Tensor& tensor, Side side, const Geometry& geometry);
Operand as_addend(const Tensor& c, const Geometry& geometry);
Indices as_indices(const Tensor& contiguous);

// The output's dimensions, then k. `x` has the shape of a, and `y` that of b. `c` may be null.
contract::Dimensions as_dimensions(const Geometry& geometry, const Tensor& a, const Tensor& b,
                                   const Tensor* c, const Tensor& x, const Tensor& y);

// Counts dimensions from the last one. A size of 1 may have any stride, and gets 0.
Size stride_from_end(const Tensor& tensor, size_t back);

// The dtype in which floats like these are summed.
inline ScalarType widened_dtype(const Tensor& like) {
  return like.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

// How many floats a Normalizer holds.
constexpr int64_t kNormalizerSize = 3;

struct ChosenSemiring {
  using Addition = DefinedSemiring::Addition;

  int number;  // For a user's semiring, max_min or min_max: see UserTerms.
  Dtype dtype;
  const DefinedSemiring* defined = nullptr;

  UserTerms user() const {
    return {.semiring = defined,
            .sums = defined && !adds_by(Addition::kMax) && !adds_by(Addition::kMin)};
  }

  bool adds_by(Addition addition) const { return defined && defined->addition() == addition; }
  bool has_normalizers() const { return number == kLog || adds_by(Addition::kLogSumExp); }

  // Those of a plain sum hold no numbers, and only tell the output's shape.
  std::vector<int64_t> normalizers_shape(std::vector<int64_t> output_shape) const {
    output_shape.push_back(has_normalizers() ? kNormalizerSize : 0);
    return output_shape;
  }
};

void check_readable(const Tensor& tensor, const char* name);
// Readable, on one device and of one dtype.
void check_alike(const Tensor& a, const Tensor& b);
Geometry check_operands(const Tensor& a, const Tensor& b);
// Empty if no kernel takes the dtype.
std::optional<Dtype> dtype_of(const Tensor& tensor);

int find_semiring(const std::string& name);
Dtype check_dtype(const Tensor& a, int semiring);
// By its name or its definition, for tensors like `a`.
ChosenSemiring choose_semiring(const std::string& text, const Tensor& a);
void check_has_indices(const ChosenSemiring& semiring);
// Refuses all but floats in log, and in a user's semiring that adds by "sum" or "logsumexp".
void check_shares_gradient(const ChosenSemiring& semiring);
void check_index_dtype(ScalarType index_dtype, Size k);
void check_same_dtype(const Tensor& a, const Tensor& other, const char* name);
void check_addend(const Tensor& c, const Tensor& a, const Geometry& geometry);
// Checks the device and the shape, but not the dtype.
void check_like_output(const Tensor& tensor, const char* name, const Tensor& a,
                       const Geometry& geometry);

// Checks the shape, the device of `like`, and the dtype widened_dtype(like).
void check_widened(const Tensor& tensor, const char* name, const Tensor& like, Shape shape);
// Checks the x, y and z of a sum of weights, of which the one that is summed onto must be absent.
void make_weights_contiguous(std::array<OptionalTensor, 3>& weights,
                             const std::array<Shape, 3>& shapes, int64_t onto, const Tensor& like);

}  // namespace tropical::ops
