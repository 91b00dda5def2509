// The operators of sparse products, for any backend. One of `a` and `b` holds the values of a
// matrix in compressed rows, and the other is the dense matrix that it multiplies from the left.
// `sparse_is_a` only tells in which order the semiring takes them. All may have one batch
// dimension.
//
// torch_tropical/_matmul/sparse.py checks the shapes first, with longer messages.
#pragma once

#include "sparse/rows.h"
#include "torch/structured.h"

namespace tropical::ops {

template <class Backend>
class CompressedRows {
 public:
  // Where the pattern is that of the transpose, `transposed_from` is the number of the matrix's
  // rows.
  CompressedRows(const Tensor& a, const Tensor& b, const Tensor& row_offsets, const Tensor& columns,
                 bool sparse_is_a, std::optional<Size> transposed_from = {})
      : values_(sparse_is_a ? a : b), dense_(sparse_is_a ? b : a), sparse_is_a_(sparse_is_a) {
    check_alike(a, b);
    row_offsets_ = checked_numbers(row_offsets, "row_offsets");
    columns_ = checked_numbers(columns, "columns");
    const int64_t rank = values_.dim();
    TT_CHECK((rank == 1 || rank == 2) && dense_.dim() == rank + 1 && row_offsets.dim() == rank &&
                 std::ranges::equal(columns.sizes(), values_.sizes()) &&
                 row_offsets.size(rank - 1) > 0 &&
                 (rank == 1 ||
                  (dense_.size(0) == values_.size(0) && row_offsets.size(0) == values_.size(0))),
             "the shapes of a sparse product do not fit: row_offsets ", shape_of(row_offsets),
             ", columns ", shape_of(columns), ", values ", shape_of(values_), " and dense ",
             shape_of(dense_));
    const Size rows = row_offsets.size(rank - 1) - 1;
    const Size inner = dense_.size(rank - 1);
    const Size entries = values_.size(rank - 1);
    TT_CHECK(!transposed_from || rows == inner, "the transpose must have a row for each dense one");
    TT_CHECK(std::max({entries, rows, inner, transposed_from.value_or(0)}) <= sparse::kMostEntries,
             "a sparse matrix may have at most ", sparse::kMostEntries,
             " entries, and as many rows and columns");
    TT_CHECK(entries == 0 || (rows > 0 && inner > 0), "a sparse matrix of ", rows, " rows and ",
             inner, " columns cannot have entries");
    layout_ = {.pattern = {rows, transposed_from.value_or(inner), entries, as_indices(row_offsets_),
                           as_indices(columns_), stride_from_end(row_offsets_, 1),
                           stride_from_end(columns_, 1)},
               .batches = size_from_end(values_.sizes(), 1),
               .width = dense_.size(rank),
               .outputs_down = transposed_from.value_or(rows),
               .values_stride = entries,
               .dense_stride = inner * dense_.size(rank),
               .dense_pitch = dense_.size(rank)};
    shape_ = {layout_.outputs_down, layout_.width};
    if (rank == 2) shape_.insert(shape_.begin(), layout_.batches);
  }

  const std::vector<int64_t>& output_shape() const { return shape_; }
  static ScalarType index_dtype() { return ScalarType::Int; }
  Tensor allocate(Shape shape, ScalarType dtype) const {
    return ops::allocate(dense_, shape, dtype);
  }

  // The product then also writes each winner's column there.
  Tensor add_winning_columns() {
    Tensor columns = allocate(shape_, ScalarType::Long);
    winning_columns_ = static_cast<Size*>(columns.mutable_data_ptr());
    return columns;
  }

  void run(structured::ProductArrays arrays, const OptionalTensor& c) const {
    const Tensor values = with_contiguous_rows(values_);
    const Tensor dense = with_contiguous_rows(dense_);
    arrays.a = values.const_data_ptr();
    arrays.b = dense.const_data_ptr();
    arrays.user = arrays.user.mirrored_if(!sparse_is_a_);
    sparse::Layout layout = layout_;
    layout.values_stride = stride_from_end(values, 1);
    layout.dense_stride = stride_from_end(dense, 2);
    layout.dense_pitch = stride_from_end(dense, 1);
    for (size_t back = 0; c && back < 3; ++back)
      layout.addend_strides[2 - back] = stride_from_end(*c, back);
    Backend(dense_).run(sparse::Product{arrays, layout, winning_columns_});
  }

  Tensor sum_weights(StructuredWeights weights) const {
    return weights.sum([&](const structured::WeightArrays& arrays, structured::Onto onto) {
      using enum structured::Onto;
      if (!sparse_is_a_ && onto != kOutputs) onto = onto == kLeft ? kRight : kLeft;
      Backend(dense_).run(
          sparse::WeightSums{sparse_is_a_ ? arrays : arrays.mirrored(), layout_, onto});
    });
  }

  std::tuple<Tensor, Tensor> scatter(const OptionalTensor& to_a, const OptionalTensor& to_b,
                                     const Tensor& indices) const {
    check_indices(indices, dense_, shape_);
    const auto contiguous = [](const OptionalTensor& x) {
      return x ? torch::stable::contiguous(*x) : x;
    };
    const OptionalTensor to_values = contiguous(sparse_is_a_ ? to_a : to_b);
    const OptionalTensor to_dense = contiguous(sparse_is_a_ ? to_b : to_a);
    const ScatteredGradient of_values(to_values, values_, contiguous_strides(values_.sizes()),
                                      shape_, layout_.width);
    const ScatteredGradient of_dense(to_dense, dense_, contiguous_strides(dense_.sizes()), shape_,
                                     layout_.pattern.rows);
    if (indices.numel() > 0) {
      const Tensor entries = torch::stable::contiguous(indices);
      Backend(dense_).run(
          sparse::Scatter{{widened_dtype(dense_) == ScalarType::Double, as_indices(entries),
                           of_values.gradient(), of_dense.gradient()},
                          layout_});
    }
    if (sparse_is_a_) return {of_values.result(), of_dense.result()};
    return {of_dense.result(), of_values.result()};
  }

 private:
  static Tensor with_contiguous_rows(const Tensor& tensor) {
    const bool has_them = size_from_end(tensor.sizes(), 0) == 1 || stride_from_end(tensor, 0) == 1;
    return has_them ? tensor : torch::stable::contiguous(tensor);
  }

  Tensor checked_numbers(const Tensor& numbers, const char* name) const {
    check_readable(numbers, name);
    const ScalarType dtype = numbers.scalar_type();
    TT_CHECK(numbers.device() == dense_.device() &&
                 (dtype == ScalarType::Int || dtype == ScalarType::Long),
             name, " must be int32 or int64 on ", device_of(dense_), ", but is ", name_of(dtype),
             " on ", device_of(numbers));
    return with_contiguous_rows(numbers);
  }

  const Tensor& values_;
  const Tensor& dense_;
  bool sparse_is_a_;
  Tensor row_offsets_;
  Tensor columns_;
  sparse::Layout layout_{};  // For contiguous operands.
  std::vector<int64_t> shape_;
  Size* winning_columns_ = nullptr;
};

template <class Backend>
class SparseOperators {
 public:
  static void register_with(torch::stable::detail::StableLibrary& library) {
    library.impl("_csr", TORCH_BOX(&product<&Product::values>));
    library.impl("_csr_with_indices", TORCH_BOX(&product<&Product::values_and_indices>));
    library.impl("_csr_with_columns", TORCH_BOX(&with_columns));
    library.impl("_csr_with_normalizers", TORCH_BOX(&product<&Product::values_and_normalizers>));
    library.impl("_csr_backward", TORCH_BOX(&backward));
    library.impl("_csr_weights_by_row", TORCH_BOX(&weights));
  }

 private:
  using Rows = CompressedRows<Backend>;
  using Product = StructuredProduct<Rows>;

  template <auto Results>
  static std::invoke_result_t<decltype(Results), Product> product(
      const OptionalTensor& c, const Tensor& a, const Tensor& b, const Tensor& row_offsets,
      const Tensor& columns, bool sparse_is_a, const std::string& semiring) {
    const Rows rows(a, b, row_offsets, columns, sparse_is_a);
    return (Product(c, a, rows, semiring).*Results)();
  }

  // The values, the winning entries and their columns.
  static std::tuple<Tensor, Tensor, Tensor> with_columns(const OptionalTensor& c, const Tensor& a,
                                                         const Tensor& b, const Tensor& row_offsets,
                                                         const Tensor& columns, bool sparse_is_a,
                                                         const std::string& semiring) {
    Rows rows(a, b, row_offsets, columns, sparse_is_a);
    const Tensor winning_columns = rows.add_winning_columns();
    return std::tuple_cat(Product(c, a, rows, semiring).values_and_indices(),
                          std::tuple(winning_columns));
  }

  // Like that of conv.h.
  static std::tuple<Tensor, Tensor> backward(const OptionalTensor& to_a, const OptionalTensor& to_b,
                                             const Tensor& indices, const Tensor& a,
                                             const Tensor& b, const Tensor& row_offsets,
                                             const Tensor& columns, bool sparse_is_a) {
    return Rows(a, b, row_offsets, columns, sparse_is_a).scatter(to_a, to_b, indices);
  }

  // For a sum onto the dense operand, it takes the pattern and the values of the transpose.
  static Tensor weights(const Tensor& normalizers, const Tensor& a, const Tensor& b,
                        const OptionalTensor& x, const OptionalTensor& y, const OptionalTensor& z,
                        int64_t onto, const std::string& semiring, const Tensor& row_offsets,
                        const Tensor& columns, bool sparse_is_a) {
    check_readable(normalizers, "normalizers");
    std::optional<Size> transposed_from;
    if (onto == (sparse_is_a ? 1 : 0)) transposed_from = size_from_end(normalizers.sizes(), 2);
    const Rows rows(a, b, row_offsets, columns, sparse_is_a, transposed_from);
    return rows.sum_weights({normalizers, a, b, {x, y, z}, onto, semiring, rows.output_shape()});
  }
};

}  // namespace tropical::ops
