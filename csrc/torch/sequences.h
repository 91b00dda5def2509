// Checks the tensors that describe a batch of sequences, and turns them into plain data.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "chain/sequences.h"
#include "platform/cpu/huge_pages.h"
#include "torch/checks.h"

namespace tropical::ops {

// torch_tropical/_chain brings a user's arguments into this form. A size may be 1 wherever the
// emissions fix it, and the number of families divides the batch.
struct SequenceTensors {
  Tensor emissions;        // batch x time x states
  Tensor transitions;      // families x (time - 1) x rows x columns
  OptionalTensor initial;  // batch x states
  OptionalTensor final;    // batch x states
  OptionalTensor lengths;  // batch, int64
  // With neither of these, the rows are the states left and the columns those reached. In a band,
  // row d is the diagonal of first_offset + d. Listed arcs have one row, with a column for each.
  std::optional<int64_t> first_offset;
  OptionalTensor arcs;  // 2 x (states + 1 + 2 x columns), int64: see chain::Transitions.
};

// Keeps the copies that its plain data points to.
class CheckedSequences {
 public:
  // `states` is given where the states pick their emissions by label.
  explicit CheckedSequences(const SequenceTensors& tensors, std::optional<int64_t> states = {})
      : tensors_(tensors) {
    const Tensor& emissions = tensors.emissions;
    check_rank(emissions, "emissions", 3);
    states_ = states.value_or(emissions.size(2));
    TT_CHECK(emissions.size(1) > 0 && states_ > 0, "emissions has shape ", shape_of(emissions),
             ", but needs at least one step and one state");
    TT_CHECK(states_ <= chain::kMostStates, "there are ", states_, " states, but the limit is ",
             chain::kMostStates);
    const std::optional<Dtype> dtype = dtype_of(emissions);
    TT_CHECK(dtype && is_float(*dtype), "emissions is ", name_of(emissions.scalar_type()),
             ", but the accepted dtypes are float16, bfloat16, float32, float64");
    dtype_ = *dtype;
    check_transitions();
    if (tensors.initial) check_fits(*tensors.initial, "initial", {count(), states_});
    if (tensors.final) check_fits(*tensors.final, "final", {count(), states_});
    if (tensors.lengths) check_fits(*tensors.lengths, "lengths", {count()}, ScalarType::Long);
  }

  Dtype dtype() const { return dtype_; }
  int64_t count() const { return tensors_.emissions.size(0); }
  int64_t steps() const { return tensors_.emissions.size(1); }
  int64_t states() const { return states_; }

  Tensor allocate(Shape shape, ScalarType dtype = ScalarType::Double) const {
    Tensor result = ops::allocate(tensors_.emissions, shape, dtype);
    if (result.is_cpu()) {
      cpu::prefer_huge_pages(data_of(result), result.numel() * result.element_size());
    }
    return result;
  }

  // The data of a tensor that must have just this shape, and may have any strides.
  template <class T>
  T* contiguous(const Tensor& tensor, const char* name, const std::vector<int64_t>& shape) {
    check_fits(tensor, name, shape, is_same_v<T, double> ? ScalarType::Double : ScalarType::Long);
    TT_CHECK(std::ranges::equal(tensor.sizes(), shape), name, " has shape ", shape_of(tensor),
             ", but must have [", joined(shape), "]");
    return static_cast<T*>(data_of(copies_.emplace_back(torch::stable::contiguous(tensor))));
  }

  // Half precision becomes float32.
  chain::Sequences plain() { return plain_with(widened(tensors_.transitions)); }

  // `transitions` replaces the given ones. It has their shape, or is 1 where they repeat.
  chain::Sequences plain_with(const Tensor& transitions) {
    const Tensor emissions = widened(tensors_.emissions);
    chain::Sequences all = without_scores();
    all.emissions = {floats_of(emissions), stride_from_end(emissions, 2),
                     stride_from_end(emissions, 1), stride_from_end(emissions, 0)};
    all.transitions = described(floats_of(transitions), strides_of(transitions));
    all.initial = end_scores(tensors_.initial);
    all.final = end_scores(tensors_.final);
    return all;
  }

  chain::Sequences without_scores() const {
    const OptionalTensor& lengths = tensors_.lengths;
    return {.count = count(),
            .steps = steps(),
            .states = static_cast<int>(states_),
            .lengths = lengths ? static_cast<const Size*>(lengths->const_data_ptr()) : nullptr,
            .length_stride = lengths ? stride_from_end(*lengths, 0) : 0};
  }

  // The transitions as they would lie in a contiguous tensor.
  chain::Transitions numbering() {
    std::array<Size, 4> strides{};
    Size stride = 1;
    for (int dim = 3; dim >= 0; stride *= tensors_.transitions.size(dim--)) {
      strides[dim] = tensors_.transitions.size(dim) == 1 ? 0 : stride;
    }
    return described({}, strides);
  }

  // Each distinct entry is copied once, however often it is repeated.
  Tensor in_dtype(Tensor tensor, ScalarType dtype) {
    if (tensor.scalar_type() == dtype) return tensor;
    for (int dim = 0; dim < tensor.dim(); ++dim) {
      if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) {
        tensor = torch::stable::narrow(tensor, dim, 0, 1);
      }
    }
    return copy_of(tensor, dtype);
  }

  Tensor copy_of(const Tensor& tensor, ScalarType dtype) {
    Tensor copy = allocate(tensor.sizes(), dtype);
    return copies_.emplace_back(torch::stable::copy_(copy, tensor));
  }

  static std::array<Size, 4> strides_of(const Tensor& transitions) {
    return {stride_from_end(transitions, 3), stride_from_end(transitions, 2),
            stride_from_end(transitions, 1), stride_from_end(transitions, 0)};
  }

 private:
  static void check_rank(const Tensor& tensor, const char* name, size_t rank) {
    check_readable(tensor, name);
    TT_CHECK(tensor.sizes().size() == rank, name, " has shape ", shape_of(tensor),
             ", but must have ", rank, " dimensions");
  }

  void check_fits(const Tensor& tensor, const char* name, const std::vector<int64_t>& shape,
                  std::optional<ScalarType> own_dtype = {}) const {
    const Tensor& emissions = tensors_.emissions;
    const ScalarType dtype = own_dtype.value_or(emissions.scalar_type());
    check_rank(tensor, name, shape.size());
    TT_CHECK(tensor.device() == emissions.device(), name, " is on ", device_of(tensor),
             ", but must be on the device of emissions, ", device_of(emissions));
    TT_CHECK(tensor.scalar_type() == dtype, name, " is ", name_of(tensor.scalar_type()),
             ", but must be ", name_of(dtype));
    TT_CHECK(std::ranges::equal(tensor.sizes(), shape, broadcasts_to), name, " has shape ",
             shape_of(tensor), ", but must broadcast to [", joined(shape), "]");
  }

  void check_transitions() {
    const auto& [emissions, transitions, initial, final, lengths, first_offset, arcs] = tensors_;
    check_rank(transitions, "transitions", 4);
    const int64_t families = transitions.size(0);
    const bool divides = families > 0 && count() % families == 0;
    const int64_t rows = arcs ? 1 : first_offset ? transitions.size(2) : states_;
    const int64_t columns = arcs ? transitions.size(3) : states_;
    check_fits(transitions, "transitions",
               {divides ? families : count(), steps() - 1, rows, columns});
    TT_CHECK(max(rows, columns) <= highest<int>(), "transitions has shape ", shape_of(transitions),
             ", but the limit of each size is ", highest<int>());
    TT_CHECK(!first_offset || (!arcs && std::abs(real(*first_offset)) <= highest<int>()),
             "first_offset must fit an int32, and excludes arcs");
    if (arcs) lists_ = contiguous<Size>(*arcs, "arcs", {2, states_ + 1 + 2 * columns});
  }

  Tensor widened(const Tensor& tensor) { return in_dtype(tensor, widened_dtype(tensor)); }

  static chain::Floats floats_of(const Tensor& tensor) {
    return {tensor.const_data_ptr(), tensor.scalar_type() == ScalarType::Double};
  }

  chain::StateScores end_scores(const OptionalTensor& given) {
    if (!given) return {};
    const Tensor tensor = widened(*given);
    return {floats_of(tensor), stride_from_end(tensor, 1), 0, stride_from_end(tensor, 0)};
  }

  chain::Transitions described(chain::Floats scores, std::array<Size, 4> strides) const {
    const auto [family_stride, step_stride, row_stride, column_stride] = strides;
    const Tensor& given = tensors_.transitions;
    const auto states = static_cast<int>(states_);
    chain::Transitions all{.scores = scores,
                           .pattern = chain::Pattern::kDense,
                           .states = states,
                           .sharers = family_stride == 0 ? count() : count() / given.size(0),
                           .family_stride = family_stride,
                           .step_stride = steps() > 1 ? step_stride : 0,
                           .from_stride = row_stride,
                           .to_stride = column_stride,
                           .lowest_offset = 1 - states,
                           .highest_offset = states - 1};
    if (tensors_.arcs) {
      all.pattern = chain::Pattern::kListed;
      all.listed = given.size(3);
      all.from_stride = column_stride;
      all.lists_by_target = lists_;
      all.lists_by_source = lists_ + states + 1 + 2 * all.listed;
    } else if (const std::optional<int64_t> first = tensors_.first_offset) {
      // Diagonals past this hold no arc.
      const auto within = [&](int64_t offset) {
        return static_cast<int>(std::clamp<int64_t>(offset, -states - 1, states + 1));
      };
      all.pattern = chain::Pattern::kBanded;
      all.origin = -*first * row_stride;
      all.from_stride = -row_stride;
      all.to_stride = row_stride + column_stride;
      all.lowest_offset = within(*first);
      all.highest_offset = within(*first + given.size(2) - 1);
    }
    return all;
  }

  SequenceTensors tensors_;
  int64_t states_;
  Dtype dtype_;
  const Size* lists_ = nullptr;
  std::vector<Tensor> copies_;
};

}  // namespace tropical::ops
