// A tensor network and an order of contraction, as the planner and the executor get them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <queue>
#include <span>
#include <stdexcept>
#include <vector>

#include "core/scalar.h"

namespace tropical {

using Labels = std::vector<int>;
// Operands are numbered from 0. Each pair of a path is contracted, and takes the next number.
using Path = std::vector<std::array<int, 2>>;

// An operand may repeat a label or have none. Each label of the output is in some operand.
struct Network {
  std::vector<Size> sizes;
  Labels output;
  std::vector<Labels> inputs;
};

// Numbers of tensors, steps or labels, each after its key.
using Keyed = std::pair<double, int>;
using MinHeap = std::priority_queue<Keyed, std::vector<Keyed>, std::greater<>>;

template <class List>
List ascending_set(List labels) {
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  return labels;
}

inline bool has(const Labels& labels, int label) {
  return std::ranges::find(labels, label) != labels.end();
}

template <class Predicate>
Labels filtered(Labels labels, const Predicate& keeps) {
  std::erase_if(labels, [&](int label) { return !keeps(label); });
  return labels;
}

inline Labels chained(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Calls visit(label, whether both have it) for the labels of two ascending lists.
template <class List, class Visit>
void for_each_label(const List& a, const List& b, Visit visit) {
  auto x = a.begin();
  auto y = b.begin();
  while (x != a.end() && y != b.end()) {
    const int label = std::min(*x, *y);
    visit(label, *x == *y);
    x += *x == label;
    y += *y == label;
  }
  for (; x != a.end(); ++x) visit(*x, false);
  for (; y != b.end(); ++y) visit(*y, false);
}

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

// Reads lists of numbers, each after its length: the sizes, the output, and then the inputs.
class NetworkReader {
 public:
  using List = std::span<const int64_t>;

  explicit NetworkReader(List numbers) : numbers_(numbers), sizes_(next_list()) {
    for (const int64_t size : sizes_) require(size > 0, "the network's sizes must be positive");
  }

  List sizes() const { return sizes_; }
  bool is_done() const { return numbers_.empty(); }

  List next_labels() {
    const List list = next_list();
    for (const int64_t label : list) {
      require(static_cast<size_t>(label) < sizes_.size(), "the network has a label without a size");
    }
    return list;
  }

 private:
  List next_list() {
    require(!numbers_.empty() && static_cast<size_t>(numbers_[0]) < numbers_.size(),
            "the network is cut short");
    const List list = numbers_.subspan(1, numbers_[0]);
    numbers_ = numbers_.subspan(1 + list.size());
    return list;
  }

  List numbers_;
  List sizes_;
};

inline Network decode_network(std::span<const int64_t> numbers) {
  NetworkReader reader(numbers);
  const auto sizes = reader.sizes();
  const auto next_labels = [&] {
    const auto list = reader.next_labels();
    return Labels(list.begin(), list.end());
  };
  Network network{{sizes.begin(), sizes.end()}, next_labels(), {}};
  while (!reader.is_done()) network.inputs.push_back(next_labels());
  require(!network.inputs.empty(), "the network has no operand");

  std::vector<bool> available(sizes.size());
  for (const Labels& input : network.inputs) {
    for (const int label : input) available[label] = true;
  }
  for (const int label : network.output) {
    require(available[label], "the output repeats a label, or has one that no operand has");
    available[label] = false;
  }
  return network;
}

inline Path decode_path(std::span<const int64_t> numbers, const Network& network) {
  const size_t operands = network.inputs.size();
  require(numbers.size() == 2 * (operands - 1), "the path does not contract all operands");
  Path path(operands - 1);
  std::vector<bool> used(2 * operands);
  for (size_t place = 0; place < numbers.size(); ++place) {
    const auto tensor = static_cast<size_t>(numbers[place]);
    require(tensor < operands + place / 2 && !used[tensor],
            "the path uses a tensor twice, or before it is made");
    used[tensor] = true;
    path[place / 2][place % 2] = static_cast<int>(tensor);
  }
  return path;
}

}  // namespace tropical
