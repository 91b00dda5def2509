// The operators on sequences, for any backend. All begin with the members of SequenceTensors.
#pragma once

#include <tuple>

#include "chain/run.h"
#include "torch/sequences.h"
#include "torch/setting.h"

namespace tropical::ops {

#define TT_SEQUENCE_PARAMETERS                                                       \
  const Tensor &emissions, const Tensor &transitions, const OptionalTensor &initial, \
      const OptionalTensor &final, const OptionalTensor &lengths,                    \
      std::optional<int64_t> first_offset, const OptionalTensor &arcs
#define TT_SEQUENCE_ARGUMENTS emissions, transitions, initial, final, lengths, first_offset, arcs

// A table is the chains' way of factoring a sum, and blocks of time are their split.
inline chain::Overrides chain_overrides(const Setting& sums, const Setting& split) {
  chain::Overrides overrides{.time_blocks = split.forced<When>()};
  if (const auto method = sums.forced<contract::Method>()) {
    overrides.table = method == contract::Method::kStrided ? When::kNever : When::kAlways;
  }
  return overrides;
}

template <class T>
T* entries_of(const Tensor& result) {
  return static_cast<T*>(result.mutable_data_ptr());
}

template <class Backend>
void run_on_sequences(const Tensor& emissions, const chain::Task& task) {
  Backend(emissions, "emissions is").run_chain(task);
}

// Returns scores (batch, k) and paths (batch, k, time).
template <class Backend>
std::tuple<Tensor, Tensor> decode(TT_SEQUENCE_PARAMETERS, int64_t k) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  TT_CHECK(k >= 1, "k is ", k, ", but must be 1 or more");
  const Tensor scores = all.allocate({all.count(), k}, emissions.scalar_type());
  const Tensor paths = all.allocate({all.count(), k, all.steps()}, ScalarType::Long);
  if (all.count() == 0) return {scores, paths};
  run_on_sequences<Backend>(emissions,
                            chain::Decoding{all.plain(), k, all.dtype(), scores.mutable_data_ptr(),
                                            entries_of<Size>(paths), nullptr, all.states()});
  return {scores, paths};
}

// Takes paths (batch, paths, time). Returns the results of chain::PathScoring, in their order.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> score_paths(TT_SEQUENCE_PARAMETERS,
                                                                       const Tensor& paths) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const int64_t each = paths.dim() == 3 ? paths.size(1) : 1;
  const Size* const own = all.contiguous<Size>(paths, "paths", {all.count(), each, all.steps()});
  const Tensor scores = all.allocate({all.count(), each});
  const Tensor last_states = all.allocate(scores.sizes(), ScalarType::Long);
  const Tensor states = all.allocate(paths.sizes(), ScalarType::Long);
  const Tensor takes_state = all.allocate(paths.sizes(), ScalarType::Bool);
  const Tensor entries = all.allocate(paths.sizes(), ScalarType::Long);
  const Tensor takes_entry = all.allocate(paths.sizes(), ScalarType::Bool);
  if (scores.numel() > 0) {
    run_on_sequences<Backend>(
        emissions, chain::PathScoring{all.plain(), all.numbering(), each, own,
                                      entries_of<double>(scores), entries_of<Size>(last_states),
                                      entries_of<Size>(states), entries_of<bool>(takes_state),
                                      entries_of<Size>(entries), entries_of<bool>(takes_entry)});
  }
  return {scores, last_states, states, takes_state, entries, takes_entry};
}

// Returns the totals (batch) and the endings (batch, states) of chain::Partition, and its Trellis:
// alphas (time, batch, states), normalizers (time, batch, states, 3) and shifts (time, batch). All
// are float64. Without `with_weights` there are no normalizers, and padded steps are left unset.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> forward_algorithm(TT_SEQUENCE_PARAMETERS,
                                                                     bool with_weights) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const int64_t kept = with_weights ? all.steps() : 0;
  const Tensor totals = all.allocate({all.count()});
  const Tensor endings = all.allocate({all.count(), all.states()});
  const Tensor alphas = all.allocate({all.steps(), all.count(), all.states()});
  const Tensor normalizers = all.allocate({kept, all.count(), all.states(), kNormalizerSize});
  const Tensor shifts = all.allocate({all.steps(), all.count()});
  if (all.count() > 0) {
    const chain::Trellis trellis{entries_of<double>(alphas),
                                 with_weights ? entries_of<double>(normalizers) : nullptr,
                                 entries_of<double>(shifts)};
    const chain::Forward forward{{.sequences = all.plain(), .values = trellis.alphas}, trellis};
    run_on_sequences<Backend>(emissions, chain::Partition{forward, entries_of<double>(totals),
                                                          entries_of<double>(endings)});
  }
  if (with_weights) return {totals, endings, alphas, normalizers, shifts};
  return {totals, endings, all.allocate({0, all.count(), all.states()}), normalizers,
          all.allocate({0, all.count()})};
}

// The operators below take the trellis next. Of the emissions they read only the shape.
#define TT_TRELLIS_PARAMETERS const Tensor &alphas, const Tensor &normalizers, const Tensor &shifts

inline double* of_each_state(CheckedSequences& all, const OptionalTensor& tensor,
                             const char* name) {
  if (!tensor) return nullptr;
  return all.contiguous<double>(*tensor, name, {all.steps(), all.count(), all.states()});
}

inline chain::Trellis as_trellis(CheckedSequences& all, TT_TRELLIS_PARAMETERS) {
  return {of_each_state(all, alphas, "alphas"),
          all.contiguous<double>(normalizers, "normalizers",
                                 {all.steps(), all.count(), all.states(), kNormalizerSize}),
          all.contiguous<double>(shifts, "shifts", {all.steps(), all.count()})};
}

// See chain::Propagation. Only a backward one takes `last_sources`.
template <class Backend>
Tensor propagate(TT_SEQUENCE_PARAMETERS, TT_TRELLIS_PARAMETERS, const OptionalTensor& sources,
                 const OptionalTensor& last_sources, bool backward) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const chain::Trellis trellis = as_trellis(all, alphas, normalizers, shifts);
  TT_CHECK(backward || !last_sources, "only a backward propagation takes last_sources");
  const double* const own = of_each_state(all, sources, "sources");
  const double* const last = last_sources ? all.contiguous<double>(*last_sources, "last_sources",
                                                                   {all.count(), all.states()})
                                          : nullptr;
  const Tensor result = all.allocate(alphas.sizes());
  const auto run = [&]<int Direction>() {
    run_on_sequences<Backend>(
        emissions,
        chain::Propagation<Direction>{
            {.sequences = all.plain(), .values = entries_of<double>(result)}, trellis, own, last});
  };
  if (all.count() > 0) backward ? run.template operator()<-1>() : run.template operator()<1>();
  return result;
}

// chain::ArcSums for dense transitions, whose steps are log products of the alphas before them.
inline contract::Job as_job(const chain::ArcSums& sums, const Tensor& transitions,
                            const chain::Transitions& numbering) {
  const chain::Sequences& all = sums.sequences;
  const chain::Transitions& given = all.transitions;
  contract::Dimensions dimensions;
  const auto add = [&](Size size, Size in_sources, Size in_targets, Size in_scores, Size in_arcs) {
    contract::AllOffsets stride{};
    stride.of[kA] = stride.of[kX] = in_sources;
    stride.of[kOutput] = in_targets;
    stride.of[kB] = in_scores;
    stride.of[kY] = in_arcs;
    dimensions.push_back({size, stride});
  };
  const Size family = numbering.sharers * all.states;
  add(all.states, 0, 1, given.to_stride, numbering.to_stride);
  add(numbering.sharers, all.states, all.states, 0, 0);
  add(all.count / numbering.sharers, family, family, given.family_stride, numbering.family_stride);
  add(all.steps - 1, all.row(0, 1), all.row(0, 1), given.step_stride, numbering.step_stride);
  add(all.states, 1, 0, given.from_stride, numbering.from_stride);

  const Size second_step = all.row(0, 1);
  const bool onto_targets = sums.onto == chain::Onto::kTargets;
  const contract::Job job{
      .kind = onto_targets ? contract::JobKind::kOntoOutputs : contract::JobKind::kOntoOperand,
      .dtype = Dtype::kFloat64,
      .dimensions = dimensions,
      .a = sums.trellis.alphas,
      .b = transitions.const_data_ptr(),
      .normalizers = sums.trellis.normalizers + second_step * kNormalizerSize,
      .x = sums.of_sources,
      .y = sums.of_arcs,
      .z = sums.of_targets == nullptr ? nullptr : sums.of_targets + second_step,
      .result = sums.result + (onto_targets ? second_step : 0)};
  return sums.onto == chain::Onto::kArcs ? job.mirrored() : job;
}

inline void check_own_states(const CheckedSequences& all, const Tensor& transitions,
                             std::optional<int64_t> first_offset, const OptionalTensor& arcs) {
  TT_CHECK(arcs || (transitions.size(3) == all.states() &&
                    (first_offset || transitions.size(2) == all.states())),
           "transitions has shape ", shape_of(transitions), ", but must not broadcast its states");
}

// See chain::ArcSums. `of_arcs` has the shape of the transitions, in which no size of states may
// be 1. The factor that is summed onto must be absent.
template <class Backend>
Tensor sum_arcs(TT_SEQUENCE_PARAMETERS, TT_TRELLIS_PARAMETERS, const OptionalTensor& of_sources,
                const OptionalTensor& of_arcs, const OptionalTensor& of_targets, int64_t onto) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const std::array factors{&of_sources, &of_arcs, &of_targets};
  TT_CHECK(onto >= 0 && onto < 3 && !*factors.at(onto), "onto must name an absent factor");
  const bool is_dense = !first_offset && !arcs;
  check_own_states(all, transitions, first_offset, arcs);
  const std::vector<int64_t> shape(transitions.sizes().begin(), transitions.sizes().end());
  const bool onto_arcs = static_cast<chain::Onto>(onto) == chain::Onto::kArcs;
  chain::ArcSums sums{
      .trellis = as_trellis(all, alphas, normalizers, shifts),
      .onto = static_cast<chain::Onto>(onto),
      .of_sources = of_each_state(all, of_sources, "of_sources"),
      .of_arcs = of_arcs ? all.contiguous<double>(*of_arcs, "of_arcs", shape) : nullptr,
      .of_targets = of_each_state(all, of_targets, "of_targets"),
      .entries = transitions.numel()};
  Tensor result = all.allocate(onto_arcs ? transitions.sizes() : alphas.sizes());
  const bool has_terms = all.count() > 0 && all.steps() > 1 && transitions.numel() > 0;
  if (!has_terms) return torch::stable::zero_(result);

  sums.sequences = all.without_scores();
  sums.sequences.transitions = all.numbering();
  const bool is_job = is_dense && !(emissions.is_cpu() && sums.fits_panels());
  if (!is_job || !onto_arcs) torch::stable::zero_(result);
  sums.result = entries_of<double>(result);
  if (is_job) {
    const Tensor wide = all.in_dtype(transitions, ScalarType::Double);
    sums.sequences = all.plain_with(wide);
    Backend(emissions, "emissions is").run(as_job(sums, wide, all.numbering()));
  } else {
    sums.sequences = all.plain_with(all.copy_of(transitions, widened_dtype(transitions)));
    run_on_sequences<Backend>(emissions, sums);
  }
  return result;
}

// Tags are (batch, 1, time), and their scores those of score_paths.
#define TT_UPSTREAM_PARAMETERS                                           \
  const Tensor &endings, const Tensor &grad, const OptionalTensor &tags, \
      const OptionalTensor &tag_scores, bool want_transitions

// The gradients of the four scores. That of the transitions is float64, or empty if not wanted. The
// others have the dtype of `grad`, and a row for each sequence.
using FourGradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// The start of a plain backward pass, with the result of its chain::GradientSeeds.
template <class Backend>
std::pair<chain::Upstream, Tensor> seeded(CheckedSequences& all, const Tensor& emissions,
                                          const Tensor& endings, const Tensor& grad,
                                          const OptionalTensor& tags,
                                          const OptionalTensor& tag_scores) {
  const int64_t count = all.count();
  check_widened(grad, "grad", emissions, {count});
  TT_CHECK(tags.has_value() == tag_scores.has_value(), "tags and tag_scores go together");
  const double* const own_endings =
      all.contiguous<double>(endings, "endings", {count, all.states()});
  chain::Upstream upstream{
      .grad = {grad.const_data_ptr(), grad.scalar_type() == ScalarType::Double},
      .grad_stride = grad.stride(0),
      .tags = tags ? all.contiguous<Size>(*tags, "tags", {count, 1, all.steps()}) : nullptr,
      .tag_scores =
          tag_scores ? all.contiguous<double>(*tag_scores, "tag_scores", {count, 1}) : nullptr};
  const Tensor seeds = all.allocate(endings.sizes());
  if (count > 0) {
    upstream.sequences = all.without_scores();
    run_on_sequences<Backend>(
        emissions, chain::GradientSeeds{upstream, own_endings, entries_of<double>(seeds)});
  }
  return {upstream, seeds};
}

// Its end: a task that lacks only its adjoints, and the tensors that it fills.
inline std::pair<chain::GradientResults, FourGradients> results_of(
    CheckedSequences& all, const Tensor& emissions, const Tensor& grad,
    const chain::Upstream& upstream, const Tensor& of_arcs, bool in_huge_pages) {
  const ScalarType dtype = grad.scalar_type();
  const auto large = [&](Shape shape) {
    return in_huge_pages ? all.allocate(shape, dtype) : allocate(emissions, shape, dtype);
  };
  // Autograd would copy a gradient whose layout is not that of its leaf.
  const Tensor of_emissions =
      emissions.stride(0) < emissions.stride(1)
          ? torch::stable::transpose(large({all.steps(), all.count(), all.states()}), 0, 1)
          : large(emissions.sizes());
  const Tensor of_initial = all.allocate({all.count(), all.states()}, dtype);
  const Tensor of_final = all.allocate(of_initial.sizes(), dtype);
  return {{upstream, nullptr, all.count() > 0 ? all.numbering() : chain::Transitions{},
           of_arcs.numel() > 0 ? entries_of<double>(of_arcs) : nullptr, upstream.grad.is_wide,
           of_emissions.mutable_data_ptr(), of_initial.mutable_data_ptr(),
           of_final.mutable_data_ptr(), of_emissions.stride(0), of_emissions.stride(1)},
          {of_emissions, of_arcs, of_initial, of_final}};
}

// A whole plain backward pass: see chain/gradients.h.
template <class Backend>
FourGradients total_gradients(TT_SEQUENCE_PARAMETERS, TT_TRELLIS_PARAMETERS,
                              TT_UPSTREAM_PARAMETERS) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const auto [upstream, seeds] = seeded<Backend>(all, emissions, endings, grad, tags, tag_scores);
  const Tensor adjoints =
      propagate<Backend>(TT_SEQUENCE_ARGUMENTS, alphas, normalizers, shifts, {}, seeds, true);
  const Tensor of_arcs =
      want_transitions ? sum_arcs<Backend>(TT_SEQUENCE_ARGUMENTS, alphas, normalizers, shifts, {},
                                           {}, adjoints, static_cast<int>(chain::Onto::kArcs))
                       : all.allocate({0});
  auto [task, gradients] = results_of(all, emissions, grad, upstream, of_arcs, true);
  task.adjoints = entries_of<double>(adjoints);
  if (all.count() > 0) run_on_sequences<Backend>(emissions, task);
  return gradients;
}

// Takes uniform numbers from 0 to 1, (batch, samples, time), and returns paths of that shape.
template <class Backend>
Tensor draw_paths(TT_SEQUENCE_PARAMETERS, TT_TRELLIS_PARAMETERS, const Tensor& endings,
                  const Tensor& uniforms) {
  CheckedSequences all({TT_SEQUENCE_ARGUMENTS});
  const int64_t samples = uniforms.dim() == 3 ? uniforms.size(1) : 1;
  chain::Sampling task{
      .trellis = as_trellis(all, alphas, normalizers, shifts),
      .endings = all.contiguous<double>(endings, "endings", {all.count(), all.states()}),
      .uniforms = all.contiguous<double>(uniforms, "uniforms", {all.count(), samples, all.steps()}),
      .samples = samples};
  const Tensor paths = all.allocate(uniforms.sizes(), ScalarType::Long);
  if (paths.numel() == 0) return paths;
  task.sequences = all.plain();
  task.paths = entries_of<Size>(paths);
  run_on_sequences<Backend>(emissions, task);
  return paths;
}

}  // namespace tropical::ops
