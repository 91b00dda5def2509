#include "bound/sweep.h"

#include <bit>
#include <cmath>

namespace tropical::bound {
namespace {

constexpr int kWordBits = 64;
constexpr int kCandidatesPerChunk = 512;
constexpr double kWorkPerStep = 6e-7;
constexpr double kWorkPerRun = 7e-10;
constexpr double kWorkPerLookup = 3e-9;
constexpr double kWorkPerCandidate = 6e-8;

// A state of the frontier, with a state of the next variable.
struct Candidate {
  Score value;
  double hope;  // Less the bound, which keeps its rounding small.
  int from;
  int state;
};

// Keeps the best so many in their order, and returns the highest hope among the others.
double keep_best(Vector<Candidate>& candidates, Size count, Vector<double>& hopes) {
  if (std::ssize(candidates) <= count) return -infinity<double>();
  hopes.clear();
  for (const Candidate& candidate : candidates) hopes.push_back(candidate.hope);
  std::ranges::nth_element(hopes, hopes.begin() + count, std::greater());
  const double cut = hopes[count];
  auto ties = std::count(hopes.begin(), hopes.begin() + count, cut);
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return candidate.hope < cut || (candidate.hope == cut && ties-- <= 0);
  });
  return cut;
}

}  // namespace

Sweep::Sweep(const Model& model, const Buckets& tree, Watch& watch)
    : model_(model), tree_(tree), steps_(tree.buckets.size()) {
  const Vector<int>& sizes = tree.model.sizes;
  Vector<int> last_steps(steps_.size());
  for (size_t table = 0; table < model.tables.size(); ++table) {
    const Labels& scope = tree.nodes[table].scope;
    const int last = std::ranges::max(scope);
    for (const int variable : scope) last_steps[variable] = max(last_steps[variable], last);
  }

  // A variable takes the first bits that are free. In a lattice those were its upper neighbour's,
  // which keeps the runs long.
  Vector<uint64_t> taken;
  size_t first_with_room = 0;
  const auto new_field = [&](int size) {
    const int bits = static_cast<int>(std::bit_width(unsigned(size - 1)));
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    for (size_t word = first_with_room;; ++word) {
      if (word == taken.size()) taken.push_back(0);
      for (int shift = std::countr_one(taken[word]); shift + bits <= kWordBits; ++shift) {
        if ((taken[word] & mask << shift) != 0) continue;
        taken[word] |= mask << shift;
        first_with_room = word;
        return Field{static_cast<int>(word), shift, mask};
      }
    }
  };
  const auto lookup_of = [&](int node, int variable) {
    const Labels scope = tree.nodes[node].result_scope();
    Lookup lookup{node, tree.model.stride_of(variable, scope), {}};
    for (const int other : scope) {
      if (other == variable) continue;
      const Run run{steps_[other].own, tree.model.stride_of(other, scope)};
      if (!lookup.runs.empty()) {
        auto& [field, stride] = lookup.runs.back();
        const int bits = std::popcount(field.mask);
        if (run.field.word == field.word && run.field.shift == field.shift + bits &&
            run.stride == Size{stride} << bits) {
          field.mask |= run.field.mask << bits;
          continue;
        }
      }
      lookup.runs.push_back(run);
    }
    watch.spend(kWorkPerStep);
    return lookup;
  };
  for (int variable = 0; variable < std::ssize(steps_); ++variable) {
    Step& step = steps_[variable];
    const Bucket& bucket = tree.buckets[variable];
    for (const int node : bucket.tables) step.tables.push_back(lookup_of(node, variable));
    for (const int node : bucket.messages) step.arriving.push_back(lookup_of(node, variable));
    for (const int node : bucket.clusters) step.leaving.push_back(lookup_of(node, variable));
    for (const Field& field : step.retiring) {
      taken[field.word] &= ~(field.mask << field.shift);
      first_with_room = min<size_t>(first_with_room, field.word);
    }
    if (last_steps[variable] <= variable) continue;
    step.own = new_field(sizes[variable]);
    steps_[last_steps[variable]].retiring.push_back(step.own);
  }
  words_ = max(1, static_cast<int>(taken.size()));
}

class Sweep::Frontier {
 public:
  Frontier(const Sweep& sweep, const Relaxation& relaxation)
      : sweep_(sweep),
        relaxation_(relaxation),
        words_(sweep.words_),
        keys_(words_),
        values_{0},
        hopes_{0} {}

  int size() const { return static_cast<int>(values_.size()); }
  Score best() const { return values_.front(); }

  // Appends the candidates that come from these states, and reach the floor.
  void expand(int variable, int first, int end, double floor, Vector<int>& indices,
              Vector<Candidate>& candidates) const {
    const Step& step = sweep_.steps_[variable];
    const int count = end - first;
    indices.assign(count * (step.tables.size() + step.arriving.size() + step.leaving.size()), 0);
    int* next = indices.data();
    for (const auto* lookups : {&step.leaving, &step.arriving, &step.tables}) {
      for (const Lookup& lookup : *lookups) {
        for (const auto& [field, stride] : lookup.runs) {
          const uint64_t* const words = &keys_[Size{first} * words_ + field.word];
          for (Size at = 0; at < count; ++at) {
            next[at] += static_cast<int>(words[at * words_] >> field.shift & field.mask) * stride;
          }
        }
        next += count;
      }
    }
    for (int at = 0; at < count; ++at) {
      const int* shared = &indices[at];
      double change = 0;
      for (const Lookup& lookup : step.leaving) {
        change -= relaxation_.result_of(lookup.node)[*std::exchange(shared, shared + count)];
      }
      for (int state = 0; state < sweep_.tree_.model.sizes[variable]; ++state) {
        const int* index = shared;
        const auto place = [&](const Lookup& lookup) {
          return *std::exchange(index, index + count) + state * lookup.stride;
        };
        double own = change;
        for (const Lookup& lookup : step.arriving) {
          own += relaxation_.result_of(lookup.node)[place(lookup)];
        }
        Score gain = 0;
        for (const Lookup& lookup : step.tables) {
          gain += sweep_.model_.tables[lookup.node].entries[place(lookup)];
        }
        const double hope = hopes_[first + at] + (own + relaxation_.losses().of(gain));
        if (hope >= floor && gain != kForbidden)
          candidates.push_back({values_[first + at] + gain, hope, first + at, state});
      }
    }
  }

  // Merges the candidates whose keys are the same, and makes them the frontier.
  Vector<Trellis::Arc> advance(int variable, const Vector<Candidate>& candidates, Ways ways) {
    constexpr int kFree = -1;
    const Step& step = sweep_.steps_[variable];
    const bool may_merge = !step.retiring.empty() || step.own.mask == 0;
    const int bits = static_cast<int>(std::bit_width(candidates.size())) + 1;
    if (may_merge) slots_.assign(size_t{1} << bits, kFree);
    next_keys_.resize((candidates.size() + 1) * words_);
    winners_.clear();
    targets_.clear();
    for (const Candidate& candidate : candidates) {
      int target = static_cast<int>(winners_.size());
      uint64_t* const key = &next_keys_[Size{target} * words_];
      const uint64_t* const old = &keys_[Size{candidate.from} * words_];
      for (int word = 0; word < words_; ++word) key[word] = old[word];
      for (const Field& field : step.retiring) key[field.word] &= ~(field.mask << field.shift);
      key[step.own.word] |= (candidate.state & step.own.mask) << step.own.shift;
      if (may_merge) {
        uint64_t hash = 0;
        for (int word = 0; word < words_; ++word) {
          hash = (hash ^ hash >> 32 ^ key[word] ^ key[word] >> 29) * 0x9e3779b97f4a7c15;
        }
        const auto is_other = [&](int state) {
          uint64_t differences = 0;
          for (int word = 0; word < words_; ++word) {
            differences |= key[word] ^ next_keys_[Size{state} * words_ + word];
          }
          return differences != 0;
        };
        size_t slot = hash >> (kWordBits - bits);
        while (slots_[slot] != kFree && is_other(slots_[slot])) slot = (slot + 1) % slots_.size();
        target = slots_[slot] = slots_[slot] == kFree ? target : slots_[slot];
      }
      targets_.push_back(target);
      if (target == std::ssize(winners_)) winners_.push_back(&candidate);
      if (candidate.value > winners_[target]->value) winners_[target] = &candidate;
    }

    keys_.swap(next_keys_);
    values_.resize(winners_.size());
    hopes_.resize(winners_.size());
    Vector<Trellis::Arc> arcs;
    arcs.reserve(ways == Ways::kBest ? winners_.size() : candidates.size());
    for (int state = 0; state < size(); ++state) {
      const Candidate& winner = *winners_[state];
      values_[state] = winner.value;
      hopes_[state] = winner.hope;
      arcs.push_back({0, winner.from, state, winner.state});
    }
    for (size_t at = 0; ways != Ways::kBest && at < candidates.size(); ++at) {
      const Candidate& other = candidates[at];
      if (&other == winners_[targets_[at]]) continue;
      const Score loss = values_[targets_[at]] - other.value;
      if (loss == 0 || ways == Ways::kAll) {
        arcs.push_back({loss, other.from, targets_[at], other.state});
      }
    }
    return arcs;
  }

  double work_per_state(int variable) const {
    const Step& step = sweep_.steps_[variable];
    double work = 0;
    for (const auto* lookups : {&step.leaving, &step.arriving, &step.tables}) {
      for (const Lookup& lookup : *lookups) {
        work += kWorkPerRun * real(std::ssize(lookup.runs)) +
                kWorkPerLookup * sweep_.tree_.model.sizes[variable];
      }
    }
    return work;
  }

 private:
  const Sweep& sweep_;
  const Relaxation& relaxation_;
  int words_;
  Vector<uint64_t> keys_;
  Vector<Score> values_;
  Vector<double> hopes_;

  // These only keep their memory from step to step.
  Vector<uint64_t> next_keys_;
  Vector<int> slots_;
  Vector<int> targets_;
  Vector<const Candidate*> winners_;
};

Swept Sweep::run(const Relaxation& relaxation, Score floor, Size beam, Ways ways,
                 Watch& watch) const {
  Swept swept;
  Frontier frontier(*this, relaxation);
  Vector<Candidate> candidates;
  Vector<int> indices;
  Vector<double> hopes;
  // A hope takes one more rounding in each step.
  const double rounding = 0x1p-52 * real(std::ssize(steps_) + 4);
  const Score bound = relaxation.bound();
  const Losses& losses = relaxation.losses();
  // A floor too low for the units is none.
  const double below = losses.of(min<Score>(floor - bound, 0));
  const double least_hope =
      below > losses.of(kForbidden) ? below * (1 + rounding) : -infinity<double>();
  for (int variable = 0; variable < std::ssize(steps_); ++variable) {
    const double work = frontier.work_per_state(variable);
    double least = least_hope;
    const auto cut_to_beam = [&] {
      const double dropped = keep_best(candidates, beam, hopes);
      swept.dropped = max(swept.dropped, bound + losses.as_score(dropped * (1 - rounding)));
      least = max(least, dropped);
    };
    const int chunk = max(1, kCandidatesPerChunk / tree_.model.sizes[variable]);
    candidates.clear();
    for (int first = 0; first < frontier.size(); first += chunk) {
      const int end = min(first + chunk, frontier.size());
      frontier.expand(variable, first, end, least, indices, candidates);
      if (std::ssize(candidates) > 2 * beam) cut_to_beam();
      watch.spend(work * (end - first));
    }
    cut_to_beam();
    if (candidates.empty()) return swept;
    Vector<Trellis::Arc> arcs = frontier.advance(variable, candidates, ways);
    swept.trellis.extend(tree_.order[variable], std::move(arcs), frontier.size());
    watch.spend(kWorkPerStep + real(std::ssize(candidates)) * (kWorkPerCandidate + words_ * 1e-9));
  }
  swept.trellis.trim();
  swept.best = frontier.best();
  return swept;
}

}  // namespace tropical::bound
