#include "bound/passes.h"

#include <map>

namespace tropical::bound {
namespace {

constexpr double kMostColumns = 256;
// Longer sums are taken in stages, so that there are results for many threads and lanes.
constexpr double kMostTerms = 32;
constexpr double kWorkPerMessage = 1e-6;
constexpr int kNoParent = -1;

static_assert(Message::kMostOperands >= Node::kMostInputs + 1, "and a message from above");

template <class Key>
using Numbering = std::map<Key, int, std::less<>, Allocator<std::pair<const Key, int>>>;

// A table in the arena.
struct Array {
  Labels scope;
  Size data;
};

// Puts each piece of work in the first phase that gives the results of doing all in turn.
class Schedule {
 public:
  template <class Work>
  void add(const Work& work, const Labels& reads, const Labels& writes) {
    const size_t arrays =
        max(std::ranges::max(writes), reads.empty() ? 0 : std::ranges::max(reads)) + 1;
    written_.resize(max(written_.size(), arrays));
    read_.resize(written_.size());
    size_t phase = 0;
    for (const int array : reads) phase = max(phase, written_[array]);
    for (const int array : writes) phase = max(phase, max(written_[array], read_[array]));
    for (const int array : reads) read_[array] = max(read_[array], phase + 1);
    for (const int array : writes) written_[array] = phase + 1;
    if (phase == phases_.size()) phases_.emplace_back();
    note(phases_[phase], work);
  }

  Pass pass() && {
    Pass pass;
    pass.messages = sorted(messages_, &Phase::first_message, &Phase::messages);
    pass.matchings = sorted(matchings_, &Phase::first_matching, &Phase::matchings);
    for (const Phase& phase : phases_) pass.reads += phase.reads;
    pass.phases = std::move(phases_);
    return pass;
  }

 private:
  void note(Phase& phase, const Message& message) {
    ++phase.messages;
    phase.most_results = max(phase.most_results, message.results());
    // A merge counts as one read, and so do starting on a row and on the message as several.
    phase.reads +=
        ((message.columns + 8.0) * message.rows * message.terms + 64) * (message.operand_count + 1);
    messages_.emplace_back(&phase - phases_.data(), message);
  }

  void note(Phase& phase, const Matching& matching) {
    ++phase.matchings;
    phase.most_results = max(phase.most_results, matching.entries);
    phase.reads += 8.0 * matching.entries;
    matchings_.emplace_back(&phase - phases_.data(), matching);
  }

  template <class Work>
  Vector<Work> sorted(const Deque<std::pair<size_t, Work>>& all, int Phase::* first,
                      int Phase::* count) {
    Vector<int> next{0};
    for (Phase& phase : phases_) {
      phase.*first = next.back();
      next.push_back(next.back() + phase.*count);
    }
    Vector<Work> result(all.size());
    for (const auto& [phase, work] : all) result[next[phase]++] = work;
    return result;
  }

  Vector<size_t> written_, read_;  // For each array, the phases that must pass first.
  Vector<Phase> phases_;
  // Vectors would take up to three times the memory while they grow.
  Deque<std::pair<size_t, Message>> messages_;
  Deque<std::pair<size_t, Matching>> matchings_;
};

// A node's message is the array of its own number. Each tree of nodes has a focus, at which all of
// its messages point: up to a node's parent, or down from it. Cost is shifted only at a focus, so
// no message is ever stale. With stale ones the bound oscillates, and can diverge.
class Compiler {
 public:
  Compiler(const Buckets& tree, Passes& passes, Watch& watch)
      : tree_(tree), passes_(passes), watch_(watch), places_(tree.nodes.size()) {
    for (const Node& node : tree.nodes) arrays_.push_back({node.result_scope(), 0});
    const auto place_all = [&](Labels Bucket::* nodes) {
      for (const Bucket& bucket : tree.buckets) {
        for (const int node : bucket.*nodes) {
          if (!arrays_[node].scope.empty()) place(arrays_[node]);
        }
      }
      return passes.arena_entries;
    };
    for (size_t table = 0; table < tree.shares.size(); ++table) place(arrays_[table]);
    passes.written_entries = place_all(&Bucket::shifts);
    for (const int root : tree.roots) place(arrays_[root]);
    passes.read_entries = place_all(&Bucket::clusters);
    place_all(&Bucket::sums);
    for (const Array& array : arrays_) passes.results.push_back(array.data);
    for (const Bucket& bucket : tree.buckets) {
      for (const int shift : bucket.shifts) places_[shift].marginal = fresh(arrays_[shift].scope);
    }
    for (int node = static_cast<int>(places_.size()); node-- > 0;) {
      Place& own = places_[node];
      if (own.parent == kNoParent) own.root = own.focus = node;
      for (const int input : tree.nodes[node].inputs) {
        places_[input].parent = node;
        places_[input].root = own.root;
      }
    }
  }

  Pass upward(bool of_fixed) {
    for (int node = 0; node < std::ssize(places_); ++node) {
      const Node& own = tree_.nodes[node];
      if (!own.inputs.empty() && own.is_fixed == of_fixed) send_up(node);
    }
    return std::exchange(schedule_, {}).pass();
  }

  Pass round() {
    Labels pairs;
    for (const Bucket& bucket : tree_.buckets) {
      for (size_t at = 0; at < bucket.shifts.size(); at += 2) pairs.push_back(bucket.shifts[at]);
    }
    for (const int first : pairs) match(first, first + 1);
    for (size_t at = pairs.size() - 1; at-- > 0;) match(pairs[at], pairs[at] + 1);
    for (const int root : tree_.roots) {
      move_focus_to(root);
      if (!tree_.nodes[root].is_fixed) send_up(root);
    }
    return std::exchange(schedule_, {}).pass();
  }

 private:
  struct Place {
    int parent = kNoParent;
    int root = 0;
    int focus = 0;     // Of a root's tree.
    int marginal = 0;  // The array for a shift's message from above.
  };

  void place(Array& array) {
    array.data = passes_.arena_entries;
    passes_.arena_entries += static_cast<Size>(tree_.model.entries_of(array.scope));
  }

  int fresh(Labels scope) {
    place(arrays_.emplace_back(Array{std::move(scope), 0}));
    return static_cast<int>(arrays_.size()) - 1;
  }

  void send_up(int node) { send(tree_.nodes[node].scope, tree_.nodes[node].inputs, node); }

  void send_down(int node, int result) {
    const int parent = places_[node].parent;
    Labels operands = tree_.nodes[parent].inputs;
    std::erase(operands, node);
    if (places_[parent].parent != kNoParent) operands.push_back(parent);
    send(tree_.nodes[parent].scope, std::move(operands), result);
  }

  // A parent's number is higher than its inputs'.
  void move_focus_to(int node) {
    int from = std::exchange(places_[places_[node].root].focus, node);
    Labels descent;
    while (from != node) {
      if (from < node) {
        send_up(from);
        from = places_[from].parent;
      } else {
        node = places_[descent.emplace_back(node)].parent;
      }
    }
    for (size_t at = descent.size(); at-- > 0;) send_down(descent[at], descent[at]);
  }

  void match(int one, int other) {
    for (const int shift : {one, other}) {
      move_focus_to(places_[shift].parent);
      send_down(shift, places_[shift].marginal);
    }
    const Matching matching{arrays_[places_[one].marginal].data, arrays_[one].data,
                            static_cast<int>(tree_.model.entries_of(arrays_[one].scope))};
    schedule_.add(matching, {places_[one].marginal, places_[other].marginal}, {one, other});
    // If both are in one tree, the way from the first to the second has become stale.
    move_focus_to(places_[one].parent);
  }

  // Reduces the sum of the operands, over that scope, onto the result. The slowest variables go
  // first.
  void send(Labels scope, Labels operands, int result) {
    for (bool is_last = false; !is_last;) {
      Labels reduced;
      is_last = true;
      for (size_t at = scope.size(); at-- > 0;) {
        if (std::ranges::binary_search(arrays_[result].scope, scope[at])) continue;
        is_last = reduced.empty() ||
                  tree_.model.entries_of(reduced) * tree_.model.sizes[scope[at]] <= kMostTerms;
        if (!is_last) break;
        reduced.insert(reduced.begin(), scope[at]);
        scope.erase(scope.begin() + static_cast<int>(at));
      }
      const int target = is_last ? result : stage(result, scope);
      schedule_.add(message_of(reduced, operands, arrays_[target]), operands, {target});
      operands = {target};
    }
  }

  // The array for the part of a result's terms that leaves this scope.
  int stage(int result, const Labels& scope) {
    const auto [known, is_new] = stages_.try_emplace({result, scope});
    if (is_new) known->second = fresh(scope);
    return known->second;
  }

  Message message_of(const Labels& reduced, const Labels& operands, const Array& result) {
    const std::span<const int> scope = result.scope;
    const auto entries = [&](std::span<const int> part) {
      int product = 1;
      for (const int variable : part) product *= tree_.model.sizes[variable];
      return product;
    };
    size_t split = min<size_t>(1, scope.size());
    while (split < scope.size() && entries(scope.first(split + 1)) <= kMostColumns) ++split;
    const auto columns = scope.first(split);
    const auto rows = scope.subspan(split);
    Message message{result.data, entries(columns), entries(rows), entries(reduced), 0, {}};
    for (const int operand : operands) {
      const Array& array = arrays_[operand];
      message.operands[message.operand_count++] = {array.data, offsets_of(columns, array),
                                                   offsets_of(rows, array),
                                                   offsets_of(reduced, array)};
    }
    watch_.spend(kWorkPerMessage);
    return message;
  }

  // Where the list begins that has the array's offset for each assignment of these variables.
  // Most lists occur many times, and are stored once.
  int offsets_of(std::span<const int> variables, const Array& array) {
    axes_.clear();
    for (const int variable : variables) {
      const int size = tree_.model.sizes[variable];
      const int stride = tree_.model.stride_of(variable, array.scope);
      if (!axes_.empty() && stride == axes_.back().first * axes_.back().second) {
        axes_.back().first *= size;
      } else {
        axes_.emplace_back(size, stride);
      }
    }
    Vector<int>& offsets = passes_.offsets;
    const auto [known, is_new] = lists_.try_emplace(axes_, offsets.size());
    if (is_new) {
      offsets.push_back(0);
      for (const auto& [size, stride] : axes_) {
        const size_t inner = offsets.size() - known->second;
        for (size_t more = inner * (size - 1); more > 0; --more) {
          offsets.push_back(offsets[offsets.size() - inner] + stride);
        }
      }
    }
    return known->second;
  }

  using Axes = Vector<std::pair<int, int>>;  // Sizes and strides.

  const Buckets& tree_;
  Passes& passes_;
  Watch& watch_;
  Vector<Place> places_;
  Schedule schedule_;
  Numbering<std::pair<int, Labels>> stages_;
  Vector<Array> arrays_;
  Axes axes_;
  Numbering<Axes> lists_;
};

}  // namespace

Passes::Passes(const Buckets& tree, Watch& watch) {
  Compiler compiler(tree, *this, watch);
  fixed = compiler.upward(true);
  if (tree.is_exact) return;
  upward = compiler.upward(false);
  round = compiler.round();
}

}  // namespace tropical::bound
