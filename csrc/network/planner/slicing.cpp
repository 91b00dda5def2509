// Chooses labels to slice, from a rough model of memory.
#include <tuple>

#include "network/planner/planner.h"
#include "network/planner/trees.h"

namespace tropical::planner {
namespace {

// Starting a step costs as much as 2^this terms, which speaks against very many slices.
constexpr double kLaunchBits = 14;
// Of two labels that add equally few terms, the smaller is better.
constexpr double kPricePerBit = 0.05;
// An index takes this share of an entry's bytes.
constexpr double kIndexShare = 0.25;
// Operands are usually views, and count only where no result is left to shrink.
constexpr double kOperandShare = 1.0 / 64;
// Bounds the time of a call.
constexpr int64_t kMostVisits = 5'000'000;

// A product of the sizes of some labels, as its logarithm, which cannot overflow.
struct Product {
  Labels labels;
  double bits = 0;
};

// The p-norm of some products, with p = `order`, and what slicing each label would leave of it.
class Norm {
 public:
  explicit Norm(double order) : order_(order) {}

  void add(const Labels& labels, const std::vector<double>& bits, double more_bits = 0) {
    Product& product = products_.emplace_back(Product{labels, more_bits});
    for (const int label : labels) product.bits += bits[label];
  }

  // Returns the work that it took.
  int64_t measure(size_t labels) {
    int64_t visits = std::ssize(products_);
    top_ = 0;
    for (const Product& product : products_) top_ = std::max(top_, product.bits);
    sum_ = 0x1p-40;
    with_.assign(labels, 0);
    for (const Product& product : products_) {
      if (order_ * (top_ - product.bits) > 40) continue;
      const double power = two_to(order_ * (product.bits - top_));
      sum_ += power;
      for (const int label : product.labels) with_[label] += power;
      visits += std::ssize(product.labels);
    }
    return visits;
  }

  double bits() const { return top_ + log_two(sum_) / order_; }
  bool depends_on(int label) const { return with_[label] > 0; }

  double bits_without(int label, double label_bits) const {
    const double others = std::max(sum_ - with_[label], 0x1p-40);
    return top_ + log_two(others + with_[label] * two_to(-order_ * label_bits)) / order_;
  }

  void slice(int label, double label_bits) {
    for (Product& product : products_) {
      if (std::ranges::binary_search(product.labels, label)) product.bits -= label_bits;
    }
  }

 private:
  double order_;
  std::vector<Product> products_;
  std::vector<double> with_;  // By label, the part of sum_ from the products that have it.
  double top_ = 0;
  double sum_ = 0;
};

double bits_of_sum(double a, double b) {
  return std::max(a, b) + log_two(1 + two_to(-std::abs(a - b)));
}

class Model {
 public:
  Model(const Network& network, const Path& path, bool keeps_indices) {
    const Hypergraph graph(network);
    for (const double size : graph.sizes) bits_.push_back(log_two(size));
    const Tree tree(graph, path);
    for (const Node& step : std::span(tree.nodes).subspan(tree.operands)) {
      Labels all;
      for_each_label(tree.nodes[step.children[0]].labels, tree.nodes[step.children[1]].labels,
                     [&](int label, bool /*shared*/) { all.push_back(label); });
      work_.add(all, bits_);
      work_.add(step.labels, bits_, log_two(entry_price(step.entries)));
      live_.add(step.labels, bits_);
      if (keeps_indices && all.size() > step.labels.size()) {
        indices_.add(step.labels, bits_, log_two(kIndexShare));
      }
    }
    for (const Labels& input : network.inputs) {
      live_.add(ascending_set(input), bits_, log_two(kOperandShare));
    }
    work_.add({}, bits_, kLaunchBits + log_two(tree.operands));
    measure();
  }

  double memory_bits() const { return bits_of_sum(live_.bits(), indices_.bits()); }

  std::vector<Choice> best_labels(double wanted_bits, int most) const {
    std::vector<std::tuple<double, int, double>> ranked;
    const double memory = memory_bits();
    const double work = work_.bits();
    for (int label = 0; label < std::ssize(bits_); ++label) {
      const double bits = bits_[label];
      if (bits == 0 || !(live_.depends_on(label) || indices_.depends_on(label))) continue;
      const double saved =
          memory - bits_of_sum(live_.bits_without(label, bits), indices_.bits_without(label, bits));
      const double price = (1 + kPricePerBit) * bits + work_.bits_without(label, bits) - work;
      ranked.emplace_back(-std::min(saved, wanted_bits) / price, label, price);
    }
    const auto end = ranked.begin() + std::min<ptrdiff_t>(most, std::ssize(ranked));
    std::ranges::partial_sort(ranked, end);
    std::vector<Choice> choices;
    for (const auto& [rank, label, price] : std::span(ranked.begin(), end))
      choices.push_back({label, price});
    return choices;
  }

  void slice(int label) {
    for (Norm* norm : {&work_, &live_, &indices_}) norm->slice(label, bits_[label]);
    bits_[label] = 0;
    measure();
  }

  int64_t visits = 0;

 private:
  void measure() {
    for (Norm* norm : {&work_, &live_, &indices_}) visits += norm->measure(bits_.size());
  }

  std::vector<double> bits_;
  Norm work_{1};
  Norm live_{2};  // Between the largest result and the sum of all.
  Norm indices_{1};
};

}  // namespace

std::vector<Choice> labels_to_slice(const Network& network, const Path& path,
                                    const Slicing& slicing) {
  Model model(network, path, slicing.keeps_indices);
  if (!slicing.together) return model.best_labels(slicing.wanted_bits, slicing.most_labels);
  const double goal = model.memory_bits() - slicing.wanted_bits;
  std::vector<Choice> choices;
  do {
    const std::vector<Choice> best = model.best_labels(model.memory_bits() - goal, 1);
    if (best.empty()) break;
    choices.push_back(best[0]);
    model.slice(best[0].label);
  } while (model.memory_bits() > goal && std::ssize(choices) < slicing.most_labels &&
           model.visits < kMostVisits);
  return choices;
}

}  // namespace tropical::planner
