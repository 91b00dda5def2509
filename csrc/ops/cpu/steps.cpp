// Defines the operators that measure and run a tensor network's steps, and registers the CPU's.
#include "../steps.h"

#include "../../cpu/steps.h"
#include "../missing_device.h"
#include "host.h"

namespace tropical::ops {
namespace {

class CpuSteps {
 public:
  CpuSteps(const Tensor& like, const ChosenSemiring& /*semiring*/, Size scratch_bytes)
      : like_(like), host_{static_cast<int>(torch::stable::get_num_threads()), run_workers} {
    if (!like.is_cpu()) refuse_device(like, "the operands are");
    host_.most_scratch_bytes = scratch_bytes;
  }

  void contract(const steps::NarrowStep& step) const {
    TT_CHECK(step.k.size <= highest<int>(), "K is too long for a narrow step");
    cpu::contract(step, host_);
  }
  void multiply(const Product& product) const {
    Scratch scratch(like_);
    cpu::Host host = host_;
    host.allocate = std::ref(scratch);
    multiply_on_cpu(product, host);
  }
  void follow(const steps::Walk& walk) const { cpu::follow(walk, host_); }
  static void finish() {}

 private:
  const Tensor& like_;
  cpu::Host host_;
};

// Holds for any strides, because it takes it that no two labels of an operand merge.
std::tuple<std::vector<double>, std::vector<int64_t>> measure_steps(
    const Tensor& structure, const Tensor& pairs, int64_t entry_bytes, int64_t longest_narrow_k,
    double least_product_terms, double index_budget, bool keeps_values) {
  const Network network = decode_network(numbers_in(structure));
  const steps::Rules rules{static_cast<int>(entry_bytes), longest_narrow_k, least_product_terms,
                           index_budget, keeps_values};
  steps::Schedule schedule = steps::lay_out(
      network, decode_path(numbers_in(pairs), network), rules,
      [](int /*operand*/, std::span<const int> labels) { return labels.size() < 2; });
  steps::place_in_arena(schedule, rules);

  const auto entries_in = [&](int tensor) {
    if (tensor == steps::kAbsent) return 0.0;
    const steps::Step* maker = schedule.step_making(tensor);
    return maker ? maker->entries : steps::entries_of(network.inputs[tensor], network);
  };
  double terms = 0;
  double product_terms = 0;
  double product_bytes = 0;
  double most_entries = 0;
  std::vector<int64_t> decided;
  for (const steps::Step& step : schedule.steps) {
    terms += step.terms();
    most_entries = greater(most_entries, step.entries);
    if (step.index_bytes > 0) decided.insert(decided.end(), step.summed.begin(), step.summed.end());
    if (!step.is_product) continue;
    const double entries = entries_in(step.inputs[0]) + entries_in(step.inputs[1]) + step.entries;
    product_terms = greater(product_terms, step.terms());
    product_bytes =
        greater(product_bytes, entries * real(entry_bytes) + step.entries * step.index_bytes);
  }
  return {{schedule.value_bytes, schedule.index_bytes, terms, product_terms, product_bytes,
           most_entries},
          decided};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(torch_tropical, m) {
  // torch_tropical/network/_steps.py describes the arguments and results.
  m.def(
      "_measure_steps(Tensor network, Tensor path, int entry_bytes, int longest_narrow_k, "
      "float least_product_terms, float index_budget, bool keeps_values) -> (float[], int[])");
  m.def(
      "_run_steps(Tensor(a!) arena, Tensor(b!) value, Tensor(c!)? states, Tensor[] operands, "
      "Tensor network, Tensor path, str semiring, int longest_narrow_k, float least_product_terms, "
      "float index_budget, int scratch_bytes, int first, float enough_terms) -> (int, float)");
}

STABLE_TORCH_LIBRARY_IMPL(torch_tropical, CompositeExplicitAutograd, m) {
  m.impl("_measure_steps", TORCH_BOX(&measure_steps));
  m.impl("_run_steps", TORCH_BOX(&run_steps<CpuSteps>));
}

}  // namespace tropical::ops
