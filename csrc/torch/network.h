// The private operator that runs a tensor network's steps, for any reducer and any backend.
#pragma once

#include <bit>
#include <string>
#include <tuple>
#include <vector>

#include "matmul/folding.h"
#include "network/beam_search.h"
#include "network/program.h"
#include "platform/cpu/huge_pages.h"
#include "torch/checks.h"

namespace tropical::ops {

// A reducer, and how tensors hold its entries.
struct StepEntries {
  network::ChosenReducer reducer{};
  int numbers = 1;  // In an entry. If there are several, they are the last dimension.
  bool has_gradients = false;
  bool has_samples = false;

  // `name` is that of a NamedReducer or of a semiring, or "bounded_max_plus".
  StepEntries(const std::string& name, Size parameter, Size planes, Size levels,
              const Tensor& value, bool has_states) {
    for (int position = 0; position < position_of<void>(NamedReducers{}); ++position) {
      visit_type(NamedReducers{}, position, [&]<class R>(R) {
        if (name != R::kName || dtype_of(value) != kDtypeOf<typename R::Number>) return;
        if constexpr (kHasParameter<R>) {
          TT_CHECK(R{parameter}.is_valid(), name, " does not take the parameter ", parameter);
        }
        reducer = {kFirstNamedReducer + position, kDtypeOf<typename R::Number>, {}, parameter};
        numbers = static_cast<int>(sizeof(typename R::Entry)) / size_of(reducer.dtype);
        has_gradients = kIncludes<R>;
        has_samples = is_same_v<R, LogCount>;
        TT_CHECK(has_samples || !has_states, name, " takes no states");
      });
    }
    if (name == "bounded_max_plus") {
      TT_CHECK(value.scalar_type() == ScalarType::Short, name, " takes int16");
      reducer = {.number = kMaxPlus, .dtype = Dtype::kInt16, .is_bounded = true};
    } else if (reducer.number < kFirstNamedReducer) {
      choose(choose_semiring(name, value), value, has_states);
    }
    TT_CHECK(planes == 1 || (has_gradients && planes > 1 && std::has_single_bit<uint64_t>(planes)),
             name, " does not take ", planes, " planes");
    TT_CHECK(
        levels == 1 || (name == Count<int>::kName && size_of(reducer.dtype) >= 4 && levels > 1),
        name, " does not take ", levels, " levels");
    reducer.planes = planes;
    reducer.levels = levels;
  }

  int bytes() const { return numbers * size_of(reducer.dtype); }

 private:
  void choose(const ChosenSemiring& semiring, const Tensor& value, bool has_states) {
    if (semiring.number == kLog) {
      TT_CHECK(value.scalar_type() == widened_dtype(value), "steps in log take float32 or float64");
      has_gradients = has_samples = true;
    } else if (has_states) {
      check_has_indices(semiring);
    }
    reducer = {semiring.number, semiring.dtype, semiring.user()};
  }
};

inline char* writable(const Tensor& tensor, const char* name, const Tensor& value,
                      ScalarType dtype) {
  check_readable(tensor, name);
  TT_CHECK(
      tensor.device() == value.device() && tensor.scalar_type() == dtype && tensor.is_contiguous(),
      name, " must be a contiguous ", name_of(dtype), " tensor on ", device_of(value));
  return static_cast<char*>(tensor.mutable_data_ptr());
}

// Where a run's tensors are, and the rest of what its program depends on.
struct Arguments {
  std::vector<char*> buffers;
  std::vector<int64_t> key;

  void note(std::span<const int64_t> numbers) {
    key.push_back(std::ssize(numbers));
    key.insert(key.end(), numbers.begin(), numbers.end());
  }

  // Returns the number of the first one's buffer.
  int add(const std::vector<Tensor>& tensors, const Tensor& value, const StepEntries& entries) {
    const ScalarType dtype = value.scalar_type();
    const auto device = value.device();
    key.push_back(std::ssize(tensors));
    for (const Tensor& tensor : tensors) {
      check_readable(tensor, "an operand");
      TT_CHECK(tensor.scalar_type() == dtype && tensor.device() == device,
               "the operands must have the dtype and the device of the value");
      buffers.push_back(static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())));
      TT_CHECK(entries.numbers == 1 ||
                   reinterpret_cast<uintptr_t>(buffers.back()) % entries.bytes() == 0,
               "the numbers of an operand's entry must lie together");
      for (const Shape numbers : {tensor.sizes(), tensor.strides()})
        note({numbers.data(), numbers.size()});
    }
    return static_cast<int>(buffers.size() - tensors.size());
  }
};

// Views of the operands or of their gradients. A dimension may be longer than its label's size, as
// in a slice. Several planes are one more dimension, after those of the labels. Stacked tensors
// have one in front, and hold an operand for each of its entries.
inline std::vector<network::View> views_of(const std::vector<Tensor>& tensors, bool are_stacked,
                                           int buffer, const Network& network,
                                           const StepEntries& entries) {
  const int numbers = entries.numbers;
  const size_t first = are_stacked ? 1 : 0;
  const bool has_planes = entries.reducer.planes > 1;
  const Size number_bytes = size_of(entries.reducer.dtype);
  std::vector<network::View> views;
  views.reserve(network.inputs.size());
  for (const Tensor& tensor : tensors) {
    const auto sizes = tensor.sizes();
    const auto strides = tensor.strides();
    const size_t others = first + (has_planes ? 1 : 0) + (numbers > 1 ? 1 : 0);
    TT_CHECK(sizes.size() >= others, "an operand does not have a dimension for each label");
    const size_t end = first + sizes.size() - others;
    const auto is_whole = [&](Size stride) { return stride % numbers == 0; };
    TT_CHECK(numbers == 1 || (sizes.back() == numbers && strides.back() == 1 &&
                              std::all_of(strides.begin(), strides.end() - 1, is_whole)),
             "the numbers of an operand's entry must lie together");
    TT_CHECK(!has_planes || sizes[end] == entries.reducer.planes, "an operand has other planes");
    for (Size member = 0; member < (are_stacked ? sizes[0] : 1); ++member) {
      TT_CHECK(views.size() < network.inputs.size(), "the network has other operands");
      const Labels& labels = network.inputs[views.size()];
      TT_CHECK(first + labels.size() == end, "an operand does not have a dimension for each label");
      network::View& view = views.emplace_back();
      view.start = {buffer, are_stacked ? member * strides[0] * number_bytes : 0};
      view.plane_bytes = has_planes ? strides[end] * number_bytes : 0;
      view.strides.reserve(labels.size());
      for (size_t dim = first; dim < end; ++dim) {
        const int label = labels[dim - first];
        TT_CHECK(sizes[dim] >= network.sizes[label], "an operand is smaller than its labels");
        view.strides.emplace_back(label, strides[dim] / numbers);
      }
    }
    ++buffer;
  }
  TT_CHECK(views.size() == network.inputs.size(), "the network has other operands");
  return views;
}

// Carries out the actions of one call on a backend.
template <class Backend>
class StepRunner {
 public:
  StepRunner(const network::Executor& executor, const network::ChosenReducer& reducer,
             const Tensor& value, Size scratch_bytes)
      : backend_(value, "the operands are", scratch_bytes),
        executor_(executor),
        reducer_(reducer),
        value_(value),
        scratch_bytes_(scratch_bytes) {}

  void forward(const network::Step& step) {
    const bool only_adds = reducer_.number == kLog && reducer_.planes == 1 && step.k == 1;
    if (reducer_.levels > 1) {
      network::SpectrumStep spectra = executor_.spectrum_step(step);
      Scratch scratch(value_);
      spectra.scratch = static_cast<char*>(scratch(scratch_bytes_));
      spectra.scratch_bytes = scratch_bytes_;
      backend_.run(spectra);
    } else if (step.is_fused()) {
      backend_.run(executor_.fused_steps(step));
    } else if (!reducer_.has_fast_paths() && !only_adds) {
      with_normalizers(step, reducer_.planes > 1,
                       [&](const auto& run) { executor_.forward(step, reducer_.planes, run); });
    } else if (step.is_product && !only_adds) {
      backend_.multiply(folded(executor_.product(step)));
    } else {
      backend_.run(executor_.narrow_step(step));
    }
  }

  void run_jobs(const network::Program& program, const network::Stage& stage,
                std::span<char* const> buffers) {
    jobs_.clear();
    for (int job = stage.first_job; job < stage.end_job; ++job) {
      jobs_.push_back(program.jobs[job].in(buffers));
    }
    backend_.run(network::SmallJobs{reducer_, jobs_.data(), static_cast<int>(jobs_.size()),
                                    program.axes.data()});
  }

  // Keeping the normalizers would take three times the memory of the values, so they are found
  // anew.
  void backward(const network::Step& step) {
    if (step.is_fused() && reducer_.number == kLog)
      return backend_.run(executor_.tile_gradients(step));
    with_normalizers(step, true, [&](const auto& run) {
      if (reducer_.number == kLog) executor_.forward(step, 1, run);
      executor_.backward(step, run);
    });
  }

  void draw(const network::Step& step, Size columns) {
    const Size sum_bytes = kNormalizerSize * static_cast<Size>(value_.element_size());
    network::Draw draw = executor_.draw(step, columns, real(scratch_bytes_) / real(sum_bytes));
    Scratch scratch(value_);
    if (draw.blocks > 1) draw.block_sums = scratch(draw.entries * draw.blocks * sum_bytes);
    backend_.run(draw);
  }

  void branch(const network::BeamSearch& search, int position, network::BeamSearch::Memory memory) {
    if (!search.visits(position)) return;
    Scratch scratch(value_);
    memory.scratch = static_cast<network::Candidate*>(scratch(scratch_bytes_));
    backend_.run(search.step(executor_, position, memory));
  }

  Backend& backend() { return backend_; }

 private:
  template <class Work>
  void with_normalizers(const network::Step& step, bool are_needed, const Work& work) {
    Scratch scratch(value_);
    const Size bytes = static_cast<Size>(step.entries) * kNormalizerSize * size_of(reducer_.dtype);
    void* const normalizers = are_needed && reducer_.number == kLog ? scratch(bytes) : nullptr;
    work([&](contract::Job& job) {
      job.normalizers = normalizers;
      backend_.run(std::as_const(job));
    });
  }

  Backend backend_;
  const network::Executor& executor_;
  const network::ChosenReducer& reducer_;
  const Tensor& value_;
  Size scratch_bytes_;
  std::vector<network::SmallJob> jobs_;
};

// Takes the program's stages from number `first` on, and stops once it has done `enough_terms`.
// Returns the stage to resume from, or 0 at the end, and the terms that it did for the first time.
//
// `states` gets the best assignment, as a row for each summed label. In three cases the steps
// instead run again in reverse:
//   with `grad`, which it may overwrite, to add to the operands' `gradients`
//   in log and log_count, to draw samples into `states` of shape (summed labels, samples, *output)
//   with `scores` of shape (k, *output), for the k best. See BeamSearch::backtrack for `states`
template <class Backend>
std::tuple<int64_t, double> run_steps(
    const Tensor& arena, const Tensor& value, const OptionalTensor& states,
    const OptionalTensor& scores, const OptionalTensor& grad, const std::vector<Tensor>& gradients,
    const std::vector<Tensor>& operands, bool are_stacked, const Tensor& structure,
    const Tensor& path, const std::string& reducer, int64_t parameter, int64_t planes,
    int64_t levels, const std::vector<int64_t>& machine, double kept_budget, double hoisted_budget,
    int64_t scratch_bytes, int64_t first, double enough_terms) {
  using enum network::Ending;
  const StepEntries entries(reducer, parameter, planes, levels, value, states.has_value());
  const network::Ending ending = grad                  ? kGradients
                                 : scores              ? kBeam
                                 : !states             ? kValue
                                 : entries.has_samples ? kSamples
                                                       : kBacktrack;
  const bool reverses = ending != kValue && ending != kBacktrack;
  const Size assignments = reverses && states && states->dim() > 1 ? states->size(1) : 1;
  if (grad) {
    TT_CHECK(entries.has_gradients, "grad needs log or sum_times");
    check_widened(*grad, "grad", value, value.sizes());
  }
  Arguments arguments{{writable(arena, "arena", value, ScalarType::Byte),
                       writable(value, "value", value, value.scalar_type()),
                       grad ? writable(*grad, "grad", value, value.scalar_type()) : nullptr,
                       states ? writable(*states, "states", value, ScalarType::Long) : nullptr}};
  const int first_operand = arguments.add(operands, value, entries);
  const int first_gradient = arguments.add(gradients, value, entries);

  network::Settings settings{entries.bytes() * planes * levels, network::Machine::of(machine),
                             states || grad ? kept_budget : 0, reverses, hoisted_budget};
  TT_CHECK(settings.tile_rows() == 0 || planes * levels == 1, "only plain entries are fused");
  if (levels > 1 || !Backend::takes_small_jobs(entries.reducer))
    settings.machine.most_small_terms = 0;
  arguments.note(std::array<int64_t, 11>{
      entries.reducer.number, entries.bytes(), entries.numbers, planes, levels, are_stacked,
      static_cast<int>(ending), assignments, settings.machine.most_small_terms,
      bit_cast<int64_t>(settings.kept_budget), bit_cast<int64_t>(hoisted_budget)});
  for (const auto numbers : {std::span(machine), numbers_in(structure), numbers_in(path)}) {
    arguments.note(numbers);
  }
  const auto program = network::cached_program(std::move(arguments.key), [&] {
    const Network network = decode_network(numbers_in(structure));
    return network::Program(
        {network, decode_path(numbers_in(path), network), settings, levels,
         views_of(operands, are_stacked, first_operand, network, entries),
         grad ? views_of(gradients, are_stacked, first_gradient, network, entries)
              : std::vector<network::View>(),
         ending == kBeam},
        entries.reducer, ending, assignments);
  });
  const Network& network = program->scheduled.network;
  const network::Schedule& schedule = program->scheduled.schedule;

  const double outputs = schedule.steps[0].entries;
  TT_CHECK(real(value.numel()) == outputs * entries.numbers * real(planes) * real(levels),
           "value does not have an entry for each output");
  if (states) {
    const size_t rows = network.sizes.size() - network.output.size() + (scores ? 1 : 0);
    TT_CHECK(real(states->numel()) == static_cast<double>(rows) * outputs * real(assignments),
             "states lacks a row for each summed label");
  }
  std::optional<network::BeamSearch> search;
  network::BeamSearch::Memory beam{.scratch_bytes = scratch_bytes};
  if (scores && !grad) {
    const Dtype dtype = entries.reducer.dtype;
    const double columns = outputs * real(assignments);
    TT_CHECK(states && (reducer == "max_plus" || reducer == "min_plus") &&
                 network::beam_takes(dtype) && assignments > 0 &&
                 real(scores->numel()) == columns &&
                 real(scratch_bytes) >= 4 * columns * sizeof(network::Candidate),
             "the k best need states, scores and scratch memory, in max_plus or min_plus");
    search.emplace(schedule, assignments);
    beam.scores =
        writable(*scores, "scores", value, is_float(dtype) ? ScalarType::Double : ScalarType::Long);
  }
  const double beam_bytes = search ? search->bytes() : 0;
  TT_CHECK(schedule.arena_bytes() + beam_bytes <= real(arena.numel()), "the arena is too small");
  const std::span<char* const> buffers = arguments.buffers;
  char* const arena_end =
      buffers[network::kArena] + arena.numel() / Size{sizeof(Size)} * Size{sizeof(Size)};
  beam.rows = reinterpret_cast<Size*>(arena_end - static_cast<Size>(beam_bytes));

  const std::vector<network::Stage>& stages = program->stages;
  TT_CHECK(first >= 0 && first < std::ssize(stages), "there is no such step");
  if (arena.is_cpu() && first == 0) cpu::prefer_huge_pages(buffers[network::kArena], arena.numel());
  network::Executor executor(program->scheduled, entries.reducer, buffers);
  StepRunner<Backend> runner(executor, entries.reducer, value, scratch_bytes);
  int64_t next = 0;
  double new_terms = 0;
  for (double work = 0; next < std::ssize(stages) && work < enough_terms; ++next) {
    const network::Stage& stage = stages[next];
    const network::Action& action = program->actions[stage.first_action];
    for (int number = stage.first_action; number < stage.end_action; ++number) {
      executor.place(program->actions[number]);
    }
    if (next < first) continue;
    const network::Step& step = schedule.steps[action.position];
    if (stage.end_job > stage.first_job) {
      runner.run_jobs(*program, stage, buffers);
    } else if (action.kind != network::Action::Kind::kReverse) {
      runner.forward(step);
    } else if (grad) {
      runner.backward(step);
    } else if (search) {
      runner.branch(*search, action.position, beam);
    } else if (step.k > 1 && assignments > 0) {
      runner.draw(step, assignments * static_cast<Size>(outputs));
    }
    work += stage.work;
    new_terms += stage.new_terms;
  }
  if (next < std::ssize(stages)) return {next, new_terms};
  const auto run = [&](const network::Backtrack& moves) { runner.backend().run(moves); };
  if (search) search->backtrack(executor, beam, run);
  for (network::Backtrack moves : program->backtrack) {
    moves.states = executor.states();
    moves.indices = buffers[network::kArena];
    run(moves);
  }
  return {0, new_terms};
}

}  // namespace tropical::ops
