// The CPU's stand-ins for forward_algorithm and total_gradients. See chain/cpu/checkpoints.h.
#pragma once

#include "chain/cpu/checkpoints.h"
#include "torch/chain.h"

namespace tropical::ops {

inline std::vector<int64_t> shape_of_checkpoints(const CheckedSequences& all,
                                                 const Tensor& transitions, bool is_band,
                                                 int64_t interval) {
  TT_CHECK(is_band && transitions.size(1) == 1 && all.count() > 0,
           "checkpoints need sequences, and a band that is constant in time");
  TT_CHECK(interval >= 1 && interval <= all.steps(), "interval is ", interval,
           ", but must be from 1 to ", all.steps());
  return {ceil_div(all.steps(), interval), all.count(), all.states()};
}

// Returns the totals, the endings and the checkpoints.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor> checkpoints(TT_SEQUENCE_PARAMETERS, int64_t interval) {
  const Backend backend(emissions, "emissions is");
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const Tensor alphas =
      all.allocate(shape_of_checkpoints(all, transitions, first_offset.has_value(), interval));
  const Tensor totals = all.allocate({all.count()});
  const Tensor endings = all.allocate({all.count(), all.states()});
  cpu::run(
      chain::Partition{
          {{.sequences = all.plain()}}, entries_of<double>(totals), entries_of<double>(endings)},
      {interval, entries_of<double>(alphas)}, backend.host());
  return {totals, endings, alphas};
}

template <class Backend>
FourGradients gradients_from_checkpoints(TT_SEQUENCE_PARAMETERS, int64_t interval,
                                         const Tensor& alphas, TT_UPSTREAM_PARAMETERS) {
  const Backend backend(emissions, "emissions is");
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const auto shape = shape_of_checkpoints(all, transitions, first_offset.has_value(), interval);
  const cpu::Checkpoints checkpoints{interval, all.contiguous<double>(alphas, "alphas", shape)};
  auto [upstream, seeds] = seeded<Backend>(all, emissions, endings, grad, tags, tag_scores);
  Tensor of_arcs = all.allocate({0});
  if (want_transitions) {
    check_own_states(all, transitions, first_offset, arcs);
    of_arcs = all.allocate(transitions.sizes());
    torch::stable::zero_(of_arcs);
    upstream.sequences = all.plain_with(all.copy_of(transitions, widened_dtype(transitions)));
  } else {
    upstream.sequences = all.plain();
  }
  // Beside a band's sums small pages cost little. A virtual machine may hand its free huge ones
  // back to the host, and take half as long as those sums to get them again.
  const auto [task, gradients] = results_of(all, emissions, grad, upstream, of_arcs, false);
  cpu::run(task, of_arcs.numel(), entries_of<double>(seeds), checkpoints, backend.host());
  return gradients;
}

}  // namespace tropical::ops
