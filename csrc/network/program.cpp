#include "network/program.h"

#include <list>
#include <map>
#include <mutex>
#include <ranges>

namespace tropical::network {
namespace {

using Kind = Action::Kind;

// Python gets control back between stages.
constexpr double kMostWorkOfStage = 1 << 24;
constexpr size_t kMostCachedSteps = 1 << 15;  // They take about a kibibyte each.
constexpr size_t kMostCachedPrograms = 16;

// Hoisted steps run first, wave by wave. Their gradients come last, in the opposite order.
int turn_of(const Action& action, const Schedule& schedule, Ending ending) {
  const int wave = schedule.steps[action.position].wave;
  if (wave == kAbsent) return 0;
  if (action.kind != Kind::kReverse) return lowest<int>() + wave;
  return ending == Ending::kGradients ? highest<int>() - wave : 0;
}

double terms_of(const Step& last, const Schedule& schedule) {
  double terms = last.terms();
  const Step* step = &last;
  for (int more = last.fused_steps; more > 1; --more) {
    step = schedule.step_making(step->inputs[0]);
    terms += step->terms();
  }
  return terms;
}

class Compiler {
 public:
  Compiler(Program& program, const ChosenReducer& reducer, Ending ending, Size assignments)
      : program_(program),
        schedule_(program.scheduled.schedule),
        executor_(program.scheduled, reducer),
        is_log_(reducer.number == kLog),
        ending_(ending),
        assignments_(real(assignments)) {}

  void compile() {
    const auto turn = [&](const Action& action) { return turn_of(action, schedule_, ending_); };
    std::vector<Action>& actions = program_.actions;
    std::map<int, std::vector<Action>> turns;
    for (const Action& action : actions) turns[turn(action)].push_back(action);
    actions.clear();
    for (const auto& own : std::views::values(turns))
      actions.insert(actions.end(), own.begin(), own.end());
    for (int first = 0, end = 0; first < std::ssize(actions); first = end) {
      const bool has_jobs = takes_jobs(actions[first]);
      for (++end; has_jobs && end < std::ssize(actions) && turn(actions[end]) != 0 &&
                  turn(actions[end]) == turn(actions[first]) && takes_jobs(actions[end]);) {
        ++end;
      }
      add_wave(first, end, has_jobs);
    }
    if (ending_ == Ending::kBacktrack) program_.backtrack = executor_.backtrack();
  }

 private:
  bool takes_jobs(const Action& action) const {
    const Step& step = schedule_.steps[action.position];
    const bool has_jobs = action.kind == Kind::kReverse
                              ? ending_ == Ending::kGradients && has_short_sums(step)
                              : !step.is_product && !step.is_fused();
    return has_jobs && is_small(step, program_.scheduled.settings) &&
           executor_.has_small_offsets(step);
  }

  // An entry of an input's gradient sums over the labels that the input lacks.
  bool has_short_sums(const Step& step) const {
    const Network& network = program_.scheduled.network;
    const double longest = real(program_.scheduled.settings.machine.longest_small_sum);
    return std::ranges::all_of(step.inputs, [&](int input) {
      if (input == kAbsent) return true;
      const Step* producer = schedule_.step_making(input);
      const double entries =
          producer ? producer->entries : entries_of(ascending_set(network.inputs[input]), network);
      return step.entries * step.k <= longest * entries;
    });
  }

  void add_wave(int first, int end, bool has_jobs) {
    std::vector<Stage>& stages = program_.stages;
    const bool joins = has_jobs && !stages.empty() && stages.back().work < kMostWorkOfStage &&
                       stages.back().end_job > stages.back().first_job;
    if (!joins) stages.push_back({first, first, static_cast<int>(program_.jobs.size())});
    Stage& stage = stages.back();
    const auto wave = std::span(program_.actions).subspan(first, end - first);
    for (const Action& action : wave) {
      const Step& step = schedule_.steps[action.position];
      require(step.entries < 0x1p40 && step.k < 0x1p40, "a step is too large to run");
      executor_.place(action);
      // Choosing for one assignment takes about as long as a hundred terms.
      const bool chooses = action.kind == Kind::kReverse && ending_ != Ending::kGradients;
      const double terms = terms_of(step, schedule_);
      stage.work += chooses ? (step.k + 100 * assignments_) * schedule_.steps[0].entries : terms;
      if (!chooses && action.kind != Kind::kRecompute) stage.new_terms += terms;
    }
    if (has_jobs) add_jobs(wave);
    stage.end_action = end;
    stage.end_job = static_cast<int>(program_.jobs.size());
  }

  void add_jobs(std::span<const Action> wave) {
    std::vector<PlacedJob>& jobs = program_.jobs;
    const bool reverses = wave.front().kind == Kind::kReverse;
    if (!reverses || is_log_) {
      const auto kind = reverses ? SmallJob::Kind::kNormalize : SmallJob::Kind::kReduce;
      for (const Action& action : wave) {
        jobs.push_back(executor_.small_job(schedule_.steps[action.position], kind, program_.axes));
      }
      jobs.back().job.ends_wave = true;
    }
    if (!reverses) return;
    for (const Action& action : wave) {
      const Step& step = schedule_.steps[action.position];
      for (int side = 0; side < 2 && step.inputs[side] != kAbsent; ++side) {
        jobs.push_back(executor_.small_gradient(step, side, program_.axes));
      }
    }
    jobs.back().job.ends_wave = true;
  }

  Program& program_;
  const Schedule& schedule_;
  Executor executor_;
  bool is_log_;
  Ending ending_;
  double assignments_;
};

}  // namespace

Program::Program(Scheduled scheduled, const ChosenReducer& reducer, Ending ending, Size assignments)
    : scheduled(std::move(scheduled)),
      actions(actions_of(this->scheduled.schedule, this->scheduled.settings)) {
  Compiler(*this, reducer, ending, assignments).compile();
}

std::shared_ptr<const Program> cached_program(std::vector<int64_t> key,
                                              const std::function<Program()>& make) {
  using Entry = std::pair<std::vector<int64_t>, std::shared_ptr<const Program>>;
  static std::mutex mutex;
  static std::list<Entry> latest;
  std::unique_lock lock(mutex);
  if (const auto found = std::ranges::find(latest, key, &Entry::first); found != latest.end()) {
    latest.splice(latest.begin(), latest, found);
    return found->second;
  }
  lock.unlock();
  auto program = std::make_shared<const Program>(make());
  const auto steps_of = [](const Program& one) { return one.scheduled.schedule.steps.size(); };
  if (steps_of(*program) > kMostCachedSteps) return program;
  lock.lock();
  latest.emplace_front(std::move(key), program);
  size_t steps = 0;
  size_t programs = 0;
  std::erase_if(latest, [&](const Entry& entry) {
    return (steps += steps_of(*entry.second)) > kMostCachedSteps ||
           ++programs > kMostCachedPrograms;
  });
  return program;
}

}  // namespace tropical::network
