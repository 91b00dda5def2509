// The private operator that runs a tensor network's steps, for any backend. A backend is made from
// a tensor that names the device, the semiring and the most scratch bytes, and has:
//   void contract(const steps::NarrowStep&);
//   void multiply(const Product&);
//   void follow(const steps::Walk&);
//   void finish();
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "../folding.h"
#include "../steps/run.h"
#include "boxing.h"
#include "checks.h"
#include "numbers.h"

namespace tropical::ops {

// Checks the tensors against the network. An operand may be longer than its labels, as in a slice.
steps::Memory bind_memory(const Network& network, const std::vector<Tensor>& operands,
                          const Tensor& arena, const Tensor& value,
                          const std::optional<Tensor>& states, Size samples = 1);
steps::View view_of(const Tensor& operand, const Labels& labels, const Network& network);

// Runs from a place in the order of steps, and stops once it has done `enough_terms`. Returns where
// to go on, or 0 at the end, and the terms that it did. With `returns`, further places go through
// the steps again, in reverse. run(step, whether it is on the way back) gives its terms.
template <class RunStep>
std::tuple<int64_t, double> run_stretch(const steps::Schedule& schedule, const Tensor& arena,
                                        bool returns, int64_t first, double enough_terms,
                                        const RunStep& run) {
  const int64_t count = std::ssize(schedule.order);
  const int64_t places = returns ? 2 * count : count;
  TT_CHECK(schedule.arena_bytes() <= real(arena.numel()), "the arena is too small");
  TT_CHECK(first >= 0 && first < places, "there is no such step");
  int64_t next = first;
  double terms = 0;
  do {
    const steps::Step& step = schedule.steps[schedule.order[lesser(next, 2 * count - 1 - next)]];
    TT_CHECK(step.entries < 0x1p40 && step.k < 0x1p40, "a step is too large to run");
    terms += run(step, next >= count);
    next = (next + 1) % places;
  } while (next != 0 && terms < enough_terms);
  return {next, terms};
}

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
  Backend backend(value, semiring, scratch_bytes);
  const auto contract = [&](const steps::Step& step, bool /*is_back*/) {
    if (step.is_product) {
      backend.multiply(folded(run.product(step)));
    } else {
      backend.contract(run.narrow_step(step));
    }
    return step.terms();
  };
  const auto [next, terms] =
      run_stretch(run.schedule(), arena, false, first, enough_terms, contract);
  backend.finish();
  if (next == 0) run.walk([&](const steps::Walk& walk) { backend.follow(walk); });
  return {next, terms};
}

}  // namespace tropical::ops
