#include "steps.h"

namespace tropical::ops {
namespace {

void* writable(const Tensor& tensor, const char* name, const Tensor& value, ScalarType dtype) {
  check_readable(tensor, name);
  TT_CHECK(
      tensor.device() == value.device() && tensor.scalar_type() == dtype && tensor.is_contiguous(),
      name, " must be a contiguous ", name_of(dtype), " tensor on ", device_of(value));
  return tensor.mutable_data_ptr();
}

}  // namespace

steps::View view_of(const Tensor& operand, const Labels& labels, const Network& network) {
  check_readable(operand, "an operand");
  const auto sizes = operand.sizes();
  const auto strides = operand.strides();
  TT_CHECK(sizes.size() == labels.size(), "an operand does not have a dimension for each label");
  steps::View view{operand.const_data_ptr(), {}};
  view.strides.reserve(labels.size());
  for (size_t dim = 0; dim < labels.size(); ++dim) {
    TT_CHECK(sizes[dim] >= network.sizes[labels[dim]], "an operand is smaller than its labels");
    view.strides.emplace_back(labels[dim], strides[dim]);
  }
  return view;
}

steps::Memory bind_memory(const Network& network, const std::vector<Tensor>& operands,
                          const Tensor& arena, const Tensor& value,
                          const std::optional<Tensor>& states, Size samples) {
  const ScalarType dtype = value.scalar_type();
  const auto device = value.device();
  steps::Memory memory{
      .arena = static_cast<char*>(writable(arena, "arena", value, ScalarType::Byte)),
      .value = writable(value, "value", value, dtype)};
  const double outputs = steps::entries_of(network.output, network);
  TT_CHECK(real(value.numel()) == outputs, "value does not have an entry for each output");
  if (states) {
    memory.states = static_cast<Size*>(writable(*states, "states", value, ScalarType::Long));
    const auto summed = static_cast<double>(network.sizes.size() - network.output.size());
    TT_CHECK(real(states->numel()) == summed * outputs * real(samples),
             "states lacks a row for each summed label");
  }
  TT_CHECK(operands.size() == network.inputs.size(), "the network has other operands");
  memory.operands.reserve(operands.size());
  for (size_t position = 0; position < operands.size(); ++position) {
    const Tensor& operand = operands[position];
    memory.operands.push_back(view_of(operand, network.inputs[position], network));
    TT_CHECK(operand.scalar_type() == dtype && operand.device() == device,
             "the operands must have the dtype and the device of the value");
  }
  return memory;
}

}  // namespace tropical::ops
