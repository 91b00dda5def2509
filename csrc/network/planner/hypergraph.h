// A network as the planner sees it, and sets of its labels as lists and as bits.
#pragma once

#include <algorithm>
#include <bit>

#include "network/network.h"

namespace tropical::planner {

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

// The labels of a step's result. Afterwards `uses` counts the result in place of a and b.
inline Labels contracted(const Labels& a, const Labels& b, std::vector<int>& uses) {
  Labels result;
  result.reserve(a.size() + b.size());
  for_each_label(a, b, [&](int label, bool shared) {
    if (!shared || --uses[label] > 1) result.push_back(label);
  });
  return result;
}

// A set of up to kCapacity labels, as bits.
struct LabelSet {
  static constexpr int kWords = 4;
  static constexpr int kCapacity = 64 * kWords;

  void add(int bit) { words[bit / 64] |= uint64_t{1} << bit % 64; }

  LabelSet operator|(LabelSet other) const {
    for (int i = 0; i < kWords; ++i) other.words[i] |= words[i];
    return other;
  }
  LabelSet operator&(LabelSet other) const {
    for (int i = 0; i < kWords; ++i) other.words[i] &= words[i];
    return other;
  }

  int count() const {
    int bits = 0;
    for (const uint64_t word : words) bits += std::popcount(word);
    return bits;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int i = 0; i < kWords; ++i) {
      for (uint64_t word = words[i]; word != 0; word &= word - 1) {
        visit(64 * i + std::countr_zero(word));
      }
    }
  }

  std::array<uint64_t, kWords> words{};
};

// Assigns bits of a LabelSet to some of a network's labels.
class LabelIndex {
 public:
  explicit LabelIndex(const Hypergraph& graph) : graph_(graph), bits_(graph.label_count(), -1) {}

  // Adds all of the labels, or none if there is no room.
  bool try_add(const Labels& labels) {
    const auto fresh = std::ranges::count_if(labels, [&](int label) { return bits_[label] < 0; });
    if (std::ssize(labels_) + fresh > LabelSet::kCapacity) return false;
    for (const int label : labels) {
      if (bits_[label] >= 0) continue;
      bits_[label] = static_cast<int>(labels_.size());
      sizes_[labels_.size()] = graph_.sizes[label];
      labels_.push_back(label);
    }
    return true;
  }

  // Call between try_add() and entries(), which then takes a power of the commonest size from a
  // table, and multiplies only by the others.
  void finalize() {
    std::vector<double> sorted(sizes_.begin(), sizes_.begin() + std::ssize(labels_));
    std::ranges::sort(sorted);
    double commonest = 1;
    for (size_t place = 0, run = 0; place < sorted.size(); ++place) {
      if (sorted[place] != sorted[place - run]) continue;
      commonest = sorted[place];
      ++run;
    }
    common_ = rare_ = {};
    for (int bit = 0; bit < std::ssize(labels_); ++bit) {
      (sizes_[bit] == commonest ? common_ : rare_).add(bit);
      powers_[bit + 1] = powers_[bit] * commonest;
    }
    is_uniform_ = rare_.count() == 0;
  }

  void clear() {
    for (const int label : labels_) bits_[label] = -1;
    labels_.clear();
  }

  double entries(const LabelSet& set) const {
    if (is_uniform_) return powers_[set.count()];
    double product = powers_[(set & common_).count()];
    (set & rare_).for_each([&](int bit) { product *= sizes_[bit]; });
    return product;
  }

  LabelSet set_of(const Labels& labels) const {
    LabelSet set;
    for (const int label : labels) set.add(bits_[label]);
    return set;
  }

  void list_labels(const LabelSet& set, Labels& labels) const {
    labels.clear();
    set.for_each([&](int bit) { labels.push_back(labels_[bit]); });
  }

 private:
  const Hypergraph& graph_;
  std::vector<int> bits_;
  Labels labels_;
  std::array<double, LabelSet::kCapacity> sizes_{};
  std::array<double, LabelSet::kCapacity + 1> powers_{1};
  LabelSet common_, rare_;
  bool is_uniform_ = true;
};

}  // namespace tropical::planner
