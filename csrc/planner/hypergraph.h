// A network as the steps of a contraction see it.
#pragma once

#include <algorithm>

#include "../network.h"

namespace tropical::planner {

inline Labels ascending_set(Labels labels) {
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  return labels;
}

// An operand's labels ascend, without repeats, labels of size 1, and labels that it alone has,
// which are summed before the first step.
struct Hypergraph {
  explicit Hypergraph(const Network& network)
      : sizes(network.sizes.begin(), network.sizes.end()),
        operands(network.inputs),
        uses(sizes.size()),
        is_open(sizes.size()) {
    for (Labels& labels : operands) {
      labels = ascending_set(std::move(labels));
      for (const int label : labels) ++uses[label];
    }
    for (const int label : network.output) {
      ++uses[label];
      is_open[label] = true;
    }
    for (Labels& labels : operands) {
      std::erase_if(labels, [&](int label) { return sizes[label] == 1 || uses[label] == 1; });
    }
  }

  int label_count() const { return static_cast<int>(sizes.size()); }
  int operand_count() const { return static_cast<int>(operands.size()); }

  double entries(const Labels& labels) const {
    double product = 1;
    for (const int label : labels) product *= sizes[label];
    return product;
  }

  std::vector<double> sizes;
  std::vector<Labels> operands;
  std::vector<int> uses;  // How many operands have each label. The output counts as one.
  std::vector<bool> is_open;
};

// Calls visit(label, whether both have it) for the labels of two ascending lists.
template <class Visit>
void for_each_label(const Labels& a, const Labels& b, Visit visit) {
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

// The labels of a step's result. Afterwards `uses` counts the result in place of a and b.
inline Labels contracted(const Labels& a, const Labels& b, std::vector<int>& uses) {
  Labels result;
  result.reserve(a.size() + b.size());
  for_each_label(a, b, [&](int label, bool shared) {
    if (!shared || --uses[label] > 1) result.push_back(label);
  });
  return result;
}

}  // namespace tropical::planner
