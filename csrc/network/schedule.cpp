// Chooses each step's kernel and layouts, from the root down.
#include <algorithm>
#include <utility>

#include "network/fused_steps.h"
#include "network/small_jobs.h"
#include "network/tiling.h"

namespace tropical::network {
namespace {

Labels without_size_one(const Labels& labels, const Network& network) {
  return filtered(labels, [&](int label) { return network.sizes[label] > 1; });
}

// Which labels a tensor of the contraction keeps, and which are summed in making it.
// Labels ascend, and those of size 1 are left out.
struct Node {
  std::array<int, 2> children{kAbsent, kAbsent};
  Labels kept;
  Labels summed;

  bool keeps(int label) const { return std::ranges::binary_search(kept, label); }
};

// The operands come first, and the root last. An operand is never the root, and has a parent of its
// own if it alone has some label.
class Tree {
 public:
  Tree(const Network& network, const Path& path) : users_(network.sizes.size()) {
    for (const Labels& input : network.inputs) {
      nodes_.push_back({.kept = ascending_set(without_size_one(input, network))});
      for (const int label : nodes_.back().kept) ++users_[label];
    }
    for (const int label : network.output) ++users_[label];

    std::vector<int> node_of;
    for (int operand = 0; operand < std::ssize(network.inputs); ++operand) {
      const bool has_own_label =
          std::ranges::any_of(nodes_[operand].kept, [&](int label) { return users_[label] == 1; });
      node_of.push_back(has_own_label || path.empty() ? join(operand, kAbsent) : operand);
    }
    for (const auto& [x, y] : path) node_of.push_back(join(node_of[x], node_of[y]));
  }

  const Node& operator[](int node) const { return nodes_[node]; }
  int size() const { return static_cast<int>(nodes_.size()); }

 private:
  int join(int x, int y) {
    const Labels none;
    Node node{.children = {x, y}};
    for_each_label(nodes_[x].kept, y == kAbsent ? none : nodes_[y].kept, [&](int label, bool both) {
      if (both) --users_[label];
      (users_[label] == 1 ? node.summed : node.kept).push_back(label);
    });
    nodes_.push_back(std::move(node));
    return size() - 1;
  }

  std::vector<Node> nodes_;
  std::vector<int> users_;  // For each label, the tensors not yet contracted that have it.
};

// The rows or columns beyond which the product's kernels gain little.
constexpr double kFullSide = 64;

enum class Owner : unsigned char { kBoth, kFirst, kSecond };

class Layouts {
 public:
  Layouts(const Network& network, const Path& path, const Settings& settings, const Merges& merges)
      : network_(network), tree_(network, path), settings_(settings), merges_(merges) {}

  Schedule schedule() && {
    steps_.reserve(2 * static_cast<size_t>(tree_.size()));
    request(tree_.size() - 1, without_size_one(network_.output, network_));
    for (size_t step = 0; step < steps_.size(); ++step) fill_in(step);
    return {.operands = operands(), .steps = std::move(steps_)};
  }

 private:
  int operands() const { return static_cast<int>(network_.inputs.size()); }

  // Adds a step that makes this node in this layout, and returns the number of its result.
  int request(int node, Labels layout) {
    steps_.push_back({.layout = std::move(layout)});
    nodes_.push_back(node);
    return operands() + static_cast<int>(steps_.size()) - 1;
  }

  void fill_in(size_t position) {
    const int number = nodes_[position];
    if (number == kAbsent || fuse(position)) return;
    Step step = std::move(steps_[position]);
    step.entries = entries_of(step.layout, network_);
    if (number < operands()) {
      step.inputs[0] = number;
    } else {
      contract(step, number);
    }
    steps_[position] = std::move(step);
  }

  // Makes this step the last of as many fused ones as fit a tile, if any do.
  bool fuse(size_t position) {
    const Labels layout = steps_[position].layout;
    if (settings_.tile_rows() == 0 ||
        entries_of(layout, network_) < real(settings_.machine.least_fused_entries)) {
      return false;
    }
    std::vector<SmallLabels> run;  // In the order in which they run.
    std::vector<int> small_nodes;
    std::optional<Tiling> tiling;
    int large = nodes_[position];
    // A reverse pass needs every result.
    while (tree_[large].children[1] != kAbsent && (run.empty() || !settings_.keeps_values)) {
      auto [larger, smaller] = tree_[large].children;
      if (entries_of(tree_[larger].kept, network_) < entries_of(tree_[smaller].kept, network_)) {
        std::swap(larger, smaller);
      }
      if (larger < operands()) break;  // It would have to be copied into tiles.
      const Labels stay =
          filtered(tree_[smaller].kept, std::bind_front(&Node::keeps, &tree_[large]));
      const auto is_shared = std::bind_front(&Node::keeps, &tree_[larger]);
      run.insert(run.begin(), {tree_[large].summed, filtered(stay, std::not_fn(is_shared)),
                               filtered(stay, is_shared)});
      std::optional<Tiling> longer = tile_for(network_, settings_, layout, run);
      if (!longer) {
        run.erase(run.begin());
        break;
      }
      tiling = std::move(longer);
      small_nodes.insert(small_nodes.begin(), smaller);
      large = larger;
    }
    if (tiling) add_fused_steps(position, *tiling, run, small_nodes, large);
    return tiling.has_value();
  }

  void add_fused_steps(size_t last, const Tiling& tiling, std::span<const SmallLabels> run,
                       std::span<const int> small_nodes, int large) {
    const Labels& outer = tiling.outer;
    const Labels& input_rows = tiling.input_rows;
    const Labels& columns = tiling.columns;
    std::vector<int> tensors(run.size(), operands() + static_cast<int>(last));
    for (size_t i = run.size() - 1; i-- > 0;) tensors[i] = request(kAbsent, {});
    int input = request(large, chained({outer, input_rows, columns}));
    Labels rows = input_rows;
    for (size_t i = 0; i < run.size(); ++i) {
      const SmallLabels& small = run[i];
      rows = filtered(rows, [&](int label) { return !has(small.summed, label); });
      const Labels kept =
          filtered(chained({outer, rows}), [&](int label) { return has(small.kept, label); });
      const int second = request(small_nodes[i], chained({kept, small.added, small.summed}));
      rows = chained({rows, small.added});
      Step& step = steps_[tensors[i] - operands()];
      step.inputs = {std::exchange(input, tensors[i]), second};
      step.summed = small.summed;
      step.tile_layout = chained({outer, rows, columns});
      step.stays_in_tile = i + 1 < run.size();
      if (step.stays_in_tile) step.layout = step.tile_layout;
      step.entries = entries_of(step.layout, network_);
      step.k = entries_of(step.summed, network_);
    }
    steps_[last].fused_steps = static_cast<int>(run.size());
    steps_[last].tile_rows = tiling.rows;
    steps_[last].tile_row_labels = static_cast<int>(input_rows.size());
    steps_[last].tile_column_labels = static_cast<int>(columns.size());
  }

  void contract(Step& step, int number) {
    const Node& node = tree_[number];
    const double k = entries_of(node.summed, network_);
    std::array children = node.children;
    if (k > real(settings_.machine.longest_narrow_k) &&
        k * step.entries >= real(settings_.machine.least_product_terms)) {
      const auto last = std::find_if(step.layout.rbegin(), step.layout.rend(), [&](int label) {
        return owner(label, children) != Owner::kBoth;
      });
      if (last != step.layout.rend() && owner(*last, children) == Owner::kFirst) {
        std::swap(children[0], children[1]);
      }
      if (!find_sides(step, children)) {
        // The product takes a layout of batches, rows and columns, and this step permutes it.
        Labels sorted = step.layout;
        std::ranges::sort(sorted, {}, [&](int label) {
          return std::pair(owner(label, children), std::ranges::find(step.layout, label));
        });
        step.inputs[0] = request(number, std::move(sorted));
        return;
      }
    }
    step.summed = node.summed;
    step.k = k;
    for (int side = 0; side < 2; ++side) {
      if (children[side] != kAbsent) step.inputs[side] = input(step, children[side], side);
    }
  }

  Owner owner(int label, const std::array<int, 2>& children) const {
    if (children[1] == kAbsent) return Owner::kBoth;
    if (!tree_[children[1]].keeps(label)) return Owner::kFirst;
    return tree_[children[0]].keeps(label) ? Owner::kBoth : Owner::kSecond;
  }

  // Makes the step a product, if its layout ends in enough rows and columns.
  bool find_sides(Step& step, const std::array<int, 2>& children) const {
    auto next = step.layout.rbegin();
    const auto take = [&](Owner wanted) {
      const auto is_wanted = [&](int label) { return owner(label, children) == wanted; };
      const auto end = std::find_if_not(next, step.layout.rend(), is_wanted);
      const Labels side(std::exchange(next, end), end);
      const bool suffices = entries_of(side, network_) >= kFullSide ||
                            std::none_of(end, step.layout.rend(), is_wanted);
      return suffices ? static_cast<int>(side.size()) : kAbsent;
    };
    const int columns = take(Owner::kSecond);
    const int rows = take(Owner::kFirst);
    if (columns == kAbsent || rows == kAbsent) return false;
    step.is_product = true;
    step.row_labels = rows;
    step.column_labels = columns;
    return true;
  }

  int input(const Step& step, int child, int side) {
    Labels layout = filtered(step.layout, [&](int label) { return tree_[child].keeps(label); });
    const size_t lines = side == 0 ? step.row_labels : step.column_labels;
    if (child < operands() && merges_(child, step.summed) &&
        merges_(child, std::span(layout).last(lines))) {
      return child;
    }
    // The product's kernels want each matrix in one piece.
    const auto place = step.is_product ? layout.end() - static_cast<Size>(lines) : layout.begin();
    layout.insert(place, step.summed.begin(), step.summed.end());
    return request(child, std::move(layout));
  }

  const Network& network_;
  Tree tree_;
  const Settings& settings_;
  const Merges& merges_;
  std::vector<Step> steps_;
  std::vector<int> nodes_;  // The node that each step makes, unless it is filled in already.
};

}  // namespace

double entries_of(const Labels& labels, const Network& network) {
  double entries = 1;
  for (const int label : labels) entries *= real(network.sizes[label]);
  return entries;
}

Machine Machine::of(std::span<const int64_t> numbers) {
  require(numbers.size() == sizeof(Machine) / sizeof(Size) && std::ranges::min(numbers) >= 0,
          "a machine is described by seven numbers, and none is negative");
  const Machine machine{numbers[0], numbers[1], numbers[2], numbers[3],
                        numbers[4], numbers[5], numbers[6]};
  require(machine.most_small_terms <= 1 << 22 && machine.tile_columns > 0 &&
              machine.tile_columns <= 1 << 10,
          "the machine's small steps or tiles are too large, or its tiles have no columns");
  return machine;
}

Size Settings::tile_rows() const {
  return min<Size>(machine.tile_column_bytes / max<Size>(entry_bytes, 4), FusedSteps::kMostRows);
}

std::vector<int> Schedule::sources(int position) const {
  std::vector<int> found;
  for (bool goes_on = true; goes_on;) {
    const auto [first, second] = producers(position);
    goes_on = first >= 0 && steps[first].stays_in_tile;
    if (first >= 0 && !goes_on) found.push_back(first);
    if (second >= 0) found.push_back(second);
    position = first;
  }
  return found;
}

bool is_small(const Step& step, const Settings& settings) {
  // With a long K, the kernels that reuse their entries soon catch up.
  const Machine& machine = settings.machine;
  const double share = step.k >= 2 * real(machine.longest_narrow_k) ? 1.0 / 8 : 1;
  return step.entries <= SmallJob::kMostResults && step.k <= SmallJob::kLongestK &&
         step.entries * step.k <= share * real(machine.most_small_terms);
}

Schedule lay_out(const Network& network, const Path& path, const Settings& settings,
                 const Merges& merges) {
  Schedule schedule = Layouts(network, path, settings, merges).schedule();
  place_in_arena(schedule, settings);
  return schedule;
}

}  // namespace tropical::network
