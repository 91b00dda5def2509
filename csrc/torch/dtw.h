// The private operators behind dtw, for any backend. See dtw/job.h for what they compute.
#pragma once

#include <cmath>
#include <tuple>

#include "dtw/job.h"
#include "torch/checks.h"

namespace tropical::ops {

// The arguments that all of these operators share, checked.
class Warping {
 public:
  Warping(const Tensor& cost, const OptionalTensor& row_lengths,
          const OptionalTensor& column_lengths, double temperature, std::optional<int64_t> band)
      : cost_(cost) {
    check_floats(cost, "cost");
    TT_CHECK(cost.dim() == 3 && cost.size(1) > 0 && cost.size(2) > 0, "cost has shape ",
             shape_of(cost), ", but must have (batch, rows, columns) with at least one cell");
    TT_CHECK(std::isfinite(temperature) && temperature >= 0, "temperature is ", temperature,
             ", but must be finite and 0 or more");
    TT_CHECK(band.value_or(0) >= 0, "band is ", band.value_or(0), ", but must be 0 or more");
    // An expanded tensor can have more, and the kernels' counts of bytes would overflow.
    TT_CHECK(cost.numel() < Size{1} << 56, "cost has shape ", shape_of(cost),
             ", which is too many cells");
    const Size longer = std::max(cost.size(1), cost.size(2));
    job_ = {.batch = cost.size(0),
            .rows = cost.size(1),
            .columns = cost.size(2),
            .row_lengths = kept_lengths(row_lengths, "row_lengths"),
            .column_lengths = kept_lengths(column_lengths, "column_lengths"),
            .band = min<Size>(band.value_or(longer), longer),
            .temperature = temperature,
            .is_double = cost.scalar_type() == ScalarType::Double};
  }

  Tensor new_steps() {
    Tensor steps = allocate(cost_, steps_shape(), steps_dtype());
    job_.steps = steps.mutable_data_ptr();
    return steps;
  }

  void take_steps(const Tensor& steps) {
    check_tensor(steps, "steps", steps_shape(), steps_dtype());
    job_.steps = data_of(kept_.emplace_back(torch::stable::contiguous(steps)));
    const size_t bytes = steps.element_size() * steps.size(3);
    TT_CHECK(reinterpret_cast<uintptr_t>(job_.steps) % bytes == 0, "steps must be aligned to ",
             bytes, " bytes");
  }

  static void check_floats(const Tensor& tensor, const char* name) {
    check_readable(tensor, name);
    TT_CHECK(is_float(dtype_of(tensor).value_or(Dtype::kBool)), name, " has dtype ",
             name_of(tensor.scalar_type()),
             ", but the accepted dtypes are float16, bfloat16, float32, float64");
  }

  void check_tensor(const Tensor& tensor, const char* name, Shape shape, ScalarType dtype) const {
    check_readable(tensor, name);
    TT_CHECK(tensor.device() == cost_.device() && tensor.scalar_type() == dtype &&
                 std::ranges::equal(tensor.sizes(), shape),
             name, " must be a tensor of dtype ", name_of(dtype), " and shape [", joined(shape),
             "] on ", device_of(cost_));
  }

  // The result has the input's dtype.
  template <class Backend>
  Tensor run(dtw::Task task, const Tensor& input) {
    const Backend backend(cost_, "cost is");
    const Shape shape(cost_.sizes().data(), task == dtw::Task::kDistances ? 1 : 3);
    Tensor output = allocate(cost_, shape, input.scalar_type());
    job_.task = task;
    job_.input = as_array(input);
    job_.output = as_array(output);
    if (job_.batch > 0) backend.run(job_);
    return output;
  }

 private:
  static dtw::Array as_array(const Tensor& tensor) {
    const auto stride = [&](int dim) { return dim < tensor.dim() ? tensor.stride(dim) : 0; };
    return {data_of(tensor), dtype_of(tensor).value_or(Dtype{}), stride(0), stride(1), stride(2)};
  }

  const Size* kept_lengths(const OptionalTensor& lengths, const char* name) {
    if (!lengths) return nullptr;
    check_tensor(*lengths, name, {cost_.size(0)}, ScalarType::Long);
    return static_cast<const Size*>(
        data_of(kept_.emplace_back(torch::stable::contiguous(*lengths))));
  }

  std::vector<int64_t> steps_shape() const {
    return {job_.batch, job_.rows, job_.columns, job_.temperature > 0 ? 2 : 1};
  }
  ScalarType steps_dtype() const {
    return job_.temperature > 0 ? widened_dtype(cost_) : ScalarType::Byte;
  }

  const Tensor& cost_;
  std::vector<Tensor> kept_;  // What the job points into.
  dtw::Job job_;
};

template <class Backend>
Tensor dtw_distances(const Tensor& cost, const OptionalTensor& row_lengths,
                     const OptionalTensor& column_lengths, double temperature,
                     std::optional<int64_t> band) {
  return Warping(cost, row_lengths, column_lengths, temperature, band)
      .run<Backend>(dtw::Task::kDistances, cost);
}

template <class Backend>
std::tuple<Tensor, Tensor> dtw_with_steps(const Tensor& cost, const OptionalTensor& row_lengths,
                                          const OptionalTensor& column_lengths, double temperature,
                                          std::optional<int64_t> band) {
  Warping warping(cost, row_lengths, column_lengths, temperature, band);
  const Tensor steps = warping.new_steps();
  return {warping.run<Backend>(dtw::Task::kDistances, cost), steps};
}

// This and the next take the steps that dtw_with_steps gave for the same arguments. They are
// functions of the cost through those, and read only its shape.
template <class Backend>
Tensor dtw_gradient(const Tensor& grad, const Tensor& steps, const Tensor& cost,
                    const OptionalTensor& row_lengths, const OptionalTensor& column_lengths,
                    double temperature, std::optional<int64_t> band) {
  Warping warping(cost, row_lengths, column_lengths, temperature, band);
  Warping::check_floats(grad, "grad");
  warping.check_tensor(grad, "grad", {cost.size(0)}, grad.scalar_type());
  warping.take_steps(steps);
  return warping.run<Backend>(dtw::Task::kGradient, grad);
}

// Cells that no path reaches give 0, and their amounts are ignored.
template <class Backend>
Tensor dtw_visits(const Tensor& amounts, bool transposed, const Tensor& steps, const Tensor& cost,
                  const OptionalTensor& row_lengths, const OptionalTensor& column_lengths,
                  double temperature, std::optional<int64_t> band) {
  Warping warping(cost, row_lengths, column_lengths, temperature, band);
  TT_CHECK(temperature > 0, "temperature is 0, but visits need one above 0");
  warping.check_tensor(amounts, "amounts", cost.sizes(), ScalarType::Double);
  warping.take_steps(steps);
  return warping.run<Backend>(transposed ? dtw::Task::kVisitsTransposed : dtw::Task::kVisits,
                              amounts);
}

}  // namespace tropical::ops
