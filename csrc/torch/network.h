// The private operator that runs a tensor network's steps, for any reducer and any backend.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "matmul/folding.h"
#include "network/executor.h"
#include "torch/checks.h"

namespace tropical::ops {

// A reducer, and how tensors hold its entries.
struct StepEntries {
  network::ChosenReducer reducer{};
  int numbers = 1;  // In an entry. If there are several, they are the last dimension.

  // `name` is that of a NamedReducer or of a semiring.
  StepEntries(const std::string& name, Size parameter, const Tensor& value, bool has_states) {
    for (int position = 0; position < position_of<void>(NamedReducers{}); ++position) {
      visit_type(NamedReducers{}, position, [&]<class R>(R) {
        if (name != R::kName || dtype_of(value) != kDtypeOf<typename R::Number>) return;
        TT_CHECK(R{parameter}.is_valid() && !has_states, name,
                 " takes no states, and not the parameter ", parameter);
        reducer = {kFirstNamedReducer + position, kDtypeOf<typename R::Number>, {}, parameter};
        numbers = sizeof(typename R::Entry) / sizeof(typename R::Number);
      });
    }
    if (reducer.number >= kFirstNamedReducer) return;
    const ChosenSemiring semiring = choose_semiring(name, value);
    if (semiring.number == kLog) {
      TT_CHECK(value.scalar_type() == widened_dtype(value), "steps in log take float32 or float64");
    } else if (has_states) {
      check_has_indices(semiring);
    }
    reducer = {semiring.number, semiring.dtype, semiring.user()};
  }

  int bytes() const { return numbers * size_of(reducer.dtype); }
};

inline void* writable(const Tensor& tensor, const char* name, const Tensor& value,
                      ScalarType dtype) {
  check_readable(tensor, name);
  TT_CHECK(
      tensor.device() == value.device() && tensor.scalar_type() == dtype && tensor.is_contiguous(),
      name, " must be a contiguous ", name_of(dtype), " tensor on ", device_of(value));
  return tensor.mutable_data_ptr();
}

// Views of the operands or of their gradients. A dimension may be longer than its label's size, as
// in a slice.
inline std::vector<network::View> views_of(const std::vector<Tensor>& tensors,
                                           const Network& network, const Tensor& value,
                                           const StepEntries& entries) {
  TT_CHECK(tensors.size() == network.inputs.size(), "the network has other operands");
  const ScalarType dtype = value.scalar_type();
  const auto device = value.device();
  const int numbers = entries.numbers;
  std::vector<network::View> views(tensors.size());
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Tensor& tensor = tensors[position];
    const Labels& labels = network.inputs[position];
    check_readable(tensor, "an operand");
    const auto sizes = tensor.sizes();
    const auto strides = tensor.strides();
    TT_CHECK(tensor.scalar_type() == dtype && tensor.device() == device,
             "the operands must have the dtype and the device of the value");
    TT_CHECK(sizes.size() == labels.size() + (numbers > 1 ? 1 : 0),
             "an operand does not have a dimension for each label");
    network::View& view = views[position];
    view.data = tensor.const_data_ptr();
    view.strides.reserve(labels.size());
    bool has_whole_entries =
        numbers == 1 || (sizes.back() == numbers && strides.back() == 1 &&
                         reinterpret_cast<uintptr_t>(view.data) % entries.bytes() == 0);
    for (size_t dim = 0; dim < labels.size(); ++dim) {
      TT_CHECK(sizes[dim] >= network.sizes[labels[dim]], "an operand is smaller than its labels");
      has_whole_entries = has_whole_entries && strides[dim] % numbers == 0;
      view.strides.emplace_back(labels[dim], strides[dim] / numbers);
    }
    TT_CHECK(has_whole_entries, "the numbers of an operand's entry must lie together");
  }
  return views;
}

template <class Backend>
void run_forward(Backend& backend, const network::Executor& executor, const network::Step& step,
                 const network::ChosenReducer& reducer) {
  if (!reducer.has_fast_paths()) return backend.run(executor.job(step));
  if (step.is_product) return backend.multiply(folded(executor.product(step)));
  backend.run(executor.narrow_step(step), reducer);
}

// Keeping the normalizers would take three times the memory of the values, so they are found anew.
template <class Backend>
void run_backward(Backend& backend, const network::Executor& executor, const network::Step& step,
                  const Tensor& value) {
  const Tensor normalizers =
      allocate(value, {static_cast<Size>(step.entries), kNormalizerSize}, value.scalar_type());
  const auto with_normalizers = [&](contract::Job job) {
    job.normalizers = normalizers.mutable_data_ptr();
    backend.run(job);
  };
  with_normalizers(executor.job(step));
  for (int side = 0; side < 2 && step.inputs[side] != network::kAbsent; ++side) {
    with_normalizers(executor.backward(step, side));
  }
}

template <class Backend>
void draw_states(Backend& backend, const network::Executor& executor, const network::Step& step,
                 Size samples, const Tensor& value, Size scratch_bytes) {
  const Size sum_bytes = kNormalizerSize * static_cast<Size>(value.element_size());
  network::Draw draw =
      executor.draw(step, samples * value.numel(), real(scratch_bytes) / real(sum_bytes));
  Scratch scratch(value);
  if (draw.blocks > 1) draw.block_sums = scratch(draw.entries * draw.blocks * sum_bytes);
  backend.run(draw);
}

// Runs the steps from number `first` in their order, and stops once it has done `enough_terms`.
// Returns the step to resume from, or 0 at the end, and the terms that it did.
//
// `states` gets the best assignment, as a row for each summed label. In log the steps instead run
// again in reverse: with `grad` to add to the operands' `gradients`, and with `states`, of shape
// (summed labels, samples, *output), to draw samples.
template <class Backend>
std::tuple<int64_t, double> run_steps(const Tensor& arena, const Tensor& value,
                                      const OptionalTensor& states, const OptionalTensor& grad,
                                      const std::vector<Tensor>& gradients,
                                      const std::vector<Tensor>& operands, const Tensor& structure,
                                      const Tensor& path, const std::string& reducer,
                                      int64_t parameter, int64_t longest_narrow_k,
                                      double least_product_terms, double index_budget,
                                      int64_t scratch_bytes, int64_t first, double enough_terms) {
  const Network network = decode_network(numbers_in(structure));
  const StepEntries entries(reducer, parameter, value, states.has_value());
  const bool reverses = entries.reducer.number == kLog && (states || grad);
  const Size samples = reverses && states && states->dim() > 1 ? states->size(1) : 1;
  const double outputs = network::entries_of(network.output, network);

  network::Memory memory{views_of(operands, network, value, entries),
                         static_cast<char*>(writable(arena, "arena", value, ScalarType::Byte)),
                         writable(value, "value", value, value.scalar_type())};
  TT_CHECK(real(value.numel()) == outputs * entries.numbers,
           "value does not have an entry for each output");
  if (states) {
    memory.states = static_cast<Size*>(writable(*states, "states", value, ScalarType::Long));
    const auto summed = static_cast<double>(network.sizes.size() - network.output.size());
    TT_CHECK(real(states->numel()) == summed * outputs * real(samples),
             "states lacks a row for each summed label");
  }
  if (grad) {
    TT_CHECK(reverses && grad->is_contiguous(), "grad must be contiguous, and in log");
    check_widened(*grad, "grad", value, value.sizes());
    memory.gradient_of_value = grad->const_data_ptr();
    memory.gradients = views_of(gradients, network, value, entries);
  }
  const network::Settings settings{entries.bytes(), longest_narrow_k, least_product_terms,
                                   states && !reverses ? index_budget : 0, reverses};
  const network::Executor executor(network, decode_path(numbers_in(path), network), settings,
                                   entries.reducer, std::move(memory));
  const network::Schedule& schedule = executor.schedule();
  const int64_t count = std::ssize(schedule.order);
  const int64_t places = reverses ? 2 * count : count;
  TT_CHECK(schedule.arena_bytes() <= real(arena.numel()), "the arena is too small");
  TT_CHECK(first >= 0 && first < places, "there is no such step");

  Backend backend(value, "the operands are", scratch_bytes);
  int64_t next = first;
  double terms = 0;
  do {
    const network::Step& step = schedule.steps[schedule.order[min(next, 2 * count - 1 - next)]];
    TT_CHECK(step.entries < 0x1p40 && step.k < 0x1p40, "a step is too large to run");
    if (next < count) {
      run_forward(backend, executor, step, entries.reducer);
    } else if (grad) {
      run_backward(backend, executor, step, value);
    } else if (step.k > 1 && samples > 0) {
      draw_states(backend, executor, step, samples, value, scratch_bytes);
    }
    if (next < count || grad) terms += step.terms();
    next = (next + 1) % places;
  } while (next != 0 && terms < enough_terms);
  backend.flush();
  if (next == 0 && states && !reverses) {
    executor.backtrack([&](const network::Backtrack& moves) { backend.run(moves); });
  }
  return {next, terms};
}

}  // namespace tropical::ops
