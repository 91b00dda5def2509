// The private operator that runs a tensor network's steps, for any backend. A backend is made from
// a tensor that names the device, the semiring and the most scratch bytes, and has:
//   void contract(const steps::NarrowStep&);
//   void multiply(const Product&);
//   void follow(const steps::Walk&);
//   void finish();
#pragma once

#include <torch/csrc/stable/library.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "../folding.h"
#include "../steps/run.h"
#include "checks.h"
#include "numbers.h"

namespace tropical::ops {

// Checks the tensors against the network. An operand may be longer than its labels, as in a slice.
steps::Memory bind_memory(const Network& network, const std::vector<Tensor>& operands,
                          const Tensor& arena, const Tensor& value,
                          const std::optional<Tensor>& states, Size samples = 1);
steps::View view_of(const Tensor& operand, const Labels& labels, const Network& network);

// Runs from a place in the order of steps, and stops once it has done `enough_terms`. Returns where
// to go on, or 0 at the end, and the terms that it did.
template <class Backend>
std::tuple<int64_t, double> run_steps(const Tensor& arena, const Tensor& value,
                                      const std::optional<Tensor>& states,
                                      const std::vector<Tensor>& operands, const Tensor& structure,
                                      const Tensor& pairs, const std::string& semiring_name,
                                      int64_t longest_narrow_k, double least_product_terms,
                                      double index_budget, int64_t scratch_bytes, int64_t first,
                                      double enough_terms) {
  const Network network = decode_network(numbers_in(structure));
  const ChosenSemiring semiring = choose_semiring(semiring_name, value);
  if (states || !semiring.defined) check_has_indices(semiring);
  const steps::Rules rules{size_of(semiring.dtype), longest_narrow_k, least_product_terms,
                           states ? index_budget : 0};
  const steps::Run run(network, decode_path(numbers_in(pairs), network), rules, semiring.number,
                       semiring.user(), semiring.dtype,
                       bind_memory(network, operands, arena, value, states));
  const steps::Schedule& schedule = run.schedule();
  TT_CHECK(schedule.arena_bytes() <= real(arena.numel()), "the arena is too small");
  TT_CHECK(first >= 0 && first < std::ssize(schedule.order), "there is no such step");

  Backend backend(value, semiring, scratch_bytes);
  int64_t next = first;
  double terms = 0;
  do {
    const steps::Step& step = schedule.steps[schedule.order[next++]];
    TT_CHECK(step.entries < 0x1p40 && step.k < 0x1p40, "a step is too large to run");
    if (step.is_product) {
      backend.multiply(folded(run.product(step)));
    } else {
      backend.contract(run.narrow_step(step));
    }
    terms += step.terms();
    next %= std::ssize(schedule.order);
  } while (next != 0 && terms < enough_terms);
  backend.finish();
  if (next == 0) run.walk([&](const steps::Walk& walk) { backend.follow(walk); });
  return {next, terms};
}

}  // namespace tropical::ops
