// The operators of convolutions, for any backend. `a` is a batch of inputs, `b` the weight and `c`
// an addend that broadcasts to the outputs. The groups follow from their shapes. `padding` lists
// what lies before each dimension, and then what lies after each. With `channels_last` the outputs
// have that layout, and so has the input's gradient through winners.
//
// torch_tropical/_conv checks the arguments first, with longer messages.
#pragma once

#include "conv/convolution.h"
#include "torch/structured.h"

namespace tropical::ops {

template <class Backend>
class ConvCall {
 public:
  ConvCall(const Tensor& x, const Tensor& weight, Shape stride, Shape padding, Shape dilation,
           bool channels_last)
      : x_(x), weight_(weight), dims_(stride.size()), channels_last_(channels_last) {
    check_alike(x, weight);
    TT_CHECK(dims_ >= 1 && dims_ <= conv::kAxes && dilation.size() == dims_ &&
                 padding.size() == 2 * dims_ && x.sizes().size() == dims_ + 2 &&
                 weight.dim() == x.dim(),
             "a convolution has one to three dimensions, on which all its arguments must agree");
    const Size channels = weight.size(1);
    const Size groups = channels == 0 ? 1 : x.size(1) / channels;
    const Size filters = groups == 0 ? 0 : weight.size(0) / groups;
    TT_CHECK(groups * channels == x.size(1) && groups * filters == weight.size(0),
             "an input of shape ", shape_of(x), " and a weight of shape ", shape_of(weight),
             " do not form groups");
    convolution_ = {x.size(0), groups, channels, filters};
    shape_ = {x.size(0), weight.size(0)};
    for (conv::Axis& axis : convolution_.axes) axis = {1, 1, 1, 1, 1, 0};
    double terms = real(max<Size>(channels, 1));
    for (size_t dim = 0; dim < dims_; ++dim) {
      conv::Axis& axis = convolution_.axes[dims_ - 1 - dim];
      axis = {x.sizes()[2 + dim], weight.sizes()[2 + dim], 0,
              stride[dim],        dilation[dim],           padding[dim]};
      terms *= real(axis.taps);
      TT_CHECK(terms <= conv::kMostTerms, "a filter may have at most ", conv::kMostTerms,
               " weights");
      shape_.push_back(axis.outputs = outputs_along(axis, padding[dims_ + dim]));
    }
  }

  const std::vector<int64_t>& output_shape() const { return shape_; }

  ScalarType index_dtype() const {
    return convolution_.terms() <= highest<short>() + 1 ? ScalarType::Short : ScalarType::Int;
  }

  Tensor allocate(Shape shape, ScalarType dtype) const {
    return ops::allocate(x_, shape, strides_of(shape), dtype);
  }

  void run(structured::ProductArrays arrays, const OptionalTensor& c) const {
    const Tensor weight = torch::stable::contiguous(weight_);
    arrays.a = x_.const_data_ptr();
    arrays.b = weight.const_data_ptr();
    conv::Product product{arrays, with_strides(x_.strides(), strides_of(shape_))};
    if (c) product.convolution.addend_strides = broadcast_strides(*c);
    product.convolution = product.convolution.simplified();
    Backend(x_, kSubject).run(product);
  }

  Tensor sum_weights(StructuredWeights weights) const {
    return weights.sum([&](const structured::WeightArrays& arrays, structured::Onto onto) {
      const auto convolution =
          with_strides(contiguous_strides(x_.sizes()), contiguous_strides(shape_));
      Backend(x_, kSubject).run(conv::WeightSums{arrays, convolution, onto});
    });
  }

  std::tuple<Tensor, Tensor> scatter(const OptionalTensor& to_x, const OptionalTensor& to_weight,
                                     const Tensor& indices) const {
    check_indices(indices, x_, shape_);
    const std::vector<int64_t> x_strides = strides_of(x_.sizes());
    const ScatteredGradient of_x(to_x, x_, x_strides, shape_,
                                 convolution_.filters * convolution_.window());
    const ScatteredGradient of_weight(to_weight, weight_, contiguous_strides(weight_.sizes()),
                                      shape_, convolution_.images * convolution_.positions());
    if (indices.numel() > 0 && x_.numel() > 0) {
      Backend(x_, kSubject)
          .run(conv::Scatter{{widened_dtype(x_) == ScalarType::Double, as_indices(indices),
                              of_x.gradient(), of_weight.gradient()},
                             with_strides(x_strides, indices.strides()),
                             to_x ? broadcast_strides(*to_x) : conv::Point{},
                             to_weight ? broadcast_strides(*to_weight) : conv::Point{}});
    }
    return {of_x.result(), of_weight.result()};
  }

 private:
  static constexpr const char* kSubject = "x and weight are";

  static Size outputs_along(const conv::Axis& axis, Size padding_after) {
    TT_CHECK(std::min({axis.taps, axis.stride, axis.dilation}) >= 1 &&
                 min(axis.padding, padding_after) >= 0 &&
                 std::max({axis.stride, axis.dilation, axis.padding, padding_after}) <=
                     conv::kLongestStep,
             "a window's size, stride, dilation or padding is out of range");
    const Size spare =
        axis.inputs + axis.padding + padding_after - ((axis.taps - 1) * axis.dilation + 1);
    TT_CHECK(spare >= 0, "the window is larger than the padded input");
    return spare / axis.stride + 1;
  }

  std::vector<int64_t> strides_of(Shape shape) const {
    if (!channels_last_) return contiguous_strides(shape);
    const auto past_dims = static_cast<std::ptrdiff_t>(2 + dims_);
    std::vector<int64_t> moved(shape.begin(), shape.end());
    std::rotate(moved.begin() + 1, moved.begin() + 2, moved.begin() + past_dims);
    moved = contiguous_strides(moved);
    std::rotate(moved.begin() + 1, moved.begin() + past_dims - 1, moved.begin() + past_dims);
    return moved;
  }

  conv::Point as_point(Shape strides) const {
    conv::Point point{strides[0], strides[1]};
    for (size_t axis = 0; axis < dims_; ++axis) point.along[axis] = strides[dims_ + 1 - axis];
    return point;
  }

  conv::Point broadcast_strides(const Tensor& tensor) const {
    conv::Point point{stride_from_end(tensor, dims_ + 1), stride_from_end(tensor, dims_)};
    for (size_t axis = 0; axis < dims_; ++axis) point.along[axis] = stride_from_end(tensor, axis);
    return point;
  }

  conv::Convolution with_strides(Shape of_input, Shape of_output) const {
    conv::Convolution convolution = convolution_;
    convolution.input_strides = as_point(of_input);
    convolution.output_strides = as_point(of_output);
    return convolution;
  }

  const Tensor& x_;
  const Tensor& weight_;
  size_t dims_;
  bool channels_last_;
  conv::Convolution convolution_{};
  std::vector<int64_t> shape_;
};

template <class Backend>
class ConvOperators {
 public:
  static void register_with(torch::stable::detail::StableLibrary& library) {
    library.impl("_conv", TORCH_BOX(&product<&Product::values>));
    library.impl("_conv_with_indices", TORCH_BOX(&product<&Product::values_and_indices>));
    library.impl("_conv_with_normalizers", TORCH_BOX(&product<&Product::values_and_normalizers>));
    library.impl("_conv_backward", TORCH_BOX(&backward));
    library.impl("_conv_weights_by_window", TORCH_BOX(&weights));
  }

 private:
  using Product = StructuredProduct<ConvCall<Backend>>;

  template <auto Results>
  static std::invoke_result_t<decltype(Results), Product> product(
      const OptionalTensor& c, const Tensor& a, const Tensor& b, Shape stride, Shape padding,
      Shape dilation, bool channels_last, const std::string& semiring) {
    const ConvCall<Backend> call(a, b, stride, padding, dilation, channels_last);
    return (Product(c, a, call, semiring).*Results)();
  }

  // Adds each output's amounts to the entries of its winning term. It reads only the shapes of a
  // and b, and a gradient without amounts comes back empty.
  static std::tuple<Tensor, Tensor> backward(const OptionalTensor& to_a, const OptionalTensor& to_b,
                                             const Tensor& indices, const Tensor& a,
                                             const Tensor& b, Shape stride, Shape padding,
                                             Shape dilation, bool channels_last) {
    return ConvCall<Backend>(a, b, stride, padding, dilation, channels_last)
        .scatter(to_a, to_b, indices);
  }

  static Tensor weights(const Tensor& normalizers, const Tensor& a, const Tensor& b,
                        const OptionalTensor& x, const OptionalTensor& y, const OptionalTensor& z,
                        int64_t onto, const std::string& semiring, Shape stride, Shape padding,
                        Shape dilation, bool channels_last) {
    const ConvCall<Backend> call(a, b, stride, padding, dilation, channels_last);
    return call.sum_weights({normalizers, a, b, {x, y, z}, onto, semiring, call.output_shape()});
  }
};

}  // namespace tropical::ops
