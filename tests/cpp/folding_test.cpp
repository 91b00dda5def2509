// Folding a batch into a taller product keeps each output with its own operands.
#include "matmul/folding.h"

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "expect.h"

namespace tropical {
namespace {

// Batch dimensions are (size, stride), innermost first. The data tells operands apart.
Operand operand(Size lines, Size line_stride, Size k_stride,
                const std::vector<std::array<Size, 2>>& batch) {
  static std::array<char, 8> tags;
  static size_t made = 0;
  Operand result{&tags.at(made++ % tags.size()), lines, line_stride, k_stride, {}};
  for (const auto& [size, stride] : batch) result.batch.append(size, stride);
  return result;
}

Product product_of(const Operand& a, const Operand& b, const Operand& addend = {}) {
  return {.batches = a.batch.count(), .k = 4, .a = a, .b = b, .addend = addend};
}

void a_shared_weight_makes_one_tall_product() {
  const Product tall = folded(product_of(operand(3, 4, 1, {{5, 12}}), operand(7, 1, 7, {{5, 0}})));
  EXPECT(tall.batches == 1 && tall.a.lines == 15 && tall.a.line_stride == 4 && tall.b.lines == 7);
  EXPECT(tall.a.batch.rank == 0 && tall.b.batch.rank == 0);
}

void single_rows_fold_at_any_stride() {
  const Product tall = folded(product_of(operand(1, 0, 1, {{5, 99}}), operand(7, 1, 7, {{5, 0}})));
  EXPECT(tall.batches == 1 && tall.a.lines == 5 && tall.a.line_stride == 99);
}

void single_columns_fold_in_the_mirror() {
  const Product product = product_of(operand(3, 4, 1, {{5, 0}}), operand(1, 0, 1, {{5, 4}}));
  const Product mirrored = folded(product);
  EXPECT(mirrored.batches == 1 && mirrored.a.lines == 5 && mirrored.b.data == product.a.data);
}

void uneven_rows_stay_in_batches() {
  const Operand weight = operand(7, 1, 7, {{5, 0}});
  EXPECT(folded(product_of(operand(3, 4, 1, {{5, 13}}), weight)).batches == 5);
  EXPECT(
      folded(product_of(operand(3, 4, 1, {{5, 12}}), weight, operand(3, 7, 1, {{5, 0}}))).batches ==
      5);
}

void the_gradient_of_a_shared_weight_has_one_batch() {
  const Operand weight = operand(7, 1, 7, {{5, 0}});
  const Scatter scatter =
      folded(Scatter{.gradient = weight, .own = weight, .other = operand(3, 4, 1, {{5, 12}})});
  EXPECT(scatter.other.lines == 15 && scatter.batches.repeats.count() == 1);
}

// NOLINTNEXTLINE(bugprone-random-generator-seed): the same cases on every run.
std::mt19937 generator(0);

Size among(const std::vector<Size>& options) { return options[generator() % options.size()]; }

// Each batch stride is broadcast, continues the previous dimension, or leaves a gap.
Operand random_operand(Size lines, const std::vector<Size>& batch_sizes, bool may_be_expanded) {
  const Size line_stride = lines == 1 ? 0 : among({may_be_expanded ? 0 : 4, 4});
  std::vector<std::array<Size, 2>> batch;
  Size span = lines == 1 ? 4 : lines * line_stride;
  for (const Size size : batch_sizes) {
    batch.push_back({size, among({0, span, may_be_expanded ? span + 1 : span})});
    span = max(span, size * batch.back()[1]);
  }
  return operand(lines, line_stride, 1, batch);
}

// An operand's data, and the offset of one of its lines.
using Line = std::pair<const void*, Size>;
Line line_of(const Operand& x, Size batch, Size line, Size k = 0) {
  EXPECT(x.batch.rank >= 0);
  return {x.data, x.batch.offset(batch) + x.offset(line, k)};
}

std::vector<std::array<Line, 3>> reads_of(const Product& product) {
  std::vector<std::array<Line, 3>> reads;
  for (Size batch = 0; batch < product.batches; ++batch) {
    for (Size row = 0; row < product.a.lines; ++row) {
      for (Size column = 0; column < product.b.lines; ++column) {
        const Line a = line_of(product.a, batch, row);
        const Line b = line_of(product.b, batch, column);
        reads.push_back(
            {std::min(a, b), std::max(a, b), line_of(product.addend, batch, row, column)});
      }
    }
  }
  return reads;
}

std::vector<std::array<Line, 3>> sends_of(const Scatter& scatter) {
  std::vector<std::array<Line, 3>> sends(scatter.outputs());
  for (Size batch = 0; batch < scatter.gradient.batch.count(); ++batch) {
    for (Size line = 0; line < scatter.gradient.lines; ++line) {
      for (Size other = 0; other < scatter.other.lines; ++other) {
        sends.at(scatter.position(batch, line, other)) = {line_of(scatter.gradient, batch, line),
                                                          line_of(scatter.own, batch, line),
                                                          line_of(scatter.other, batch, other)};
      }
    }
  }
  return sends;
}

void every_output_keeps_its_place_and_its_entries() {
  int folds = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const std::vector<Size> sizes{among({1, 2, 3}), among({1, 2}), among({1, 3})};
    const Size m = among({1, 2});
    const Product product =
        product_of(random_operand(m, sizes, true), random_operand(among({1, 3}), sizes, true),
                   trial % 2 == 0 ? random_operand(m, sizes, true) : Operand{});
    EXPECT(reads_of(folded(product)) == reads_of(product));
    folds += folded(product).batches < product.batches ? 1 : 0;

    const Scatter scatter{.gradient = random_operand(m, sizes, false),
                          .own = product.a,
                          .other = product.b,
                          .own_is_left = trial % 2 == 0};
    const Scatter after = folded(scatter);
    EXPECT(sends_of(after) == sends_of(scatter));
    EXPECT(after.gradient.lines == 1 || after.gradient.line_stride == 4);
  }
  EXPECT(folds > 300);
}

}  // namespace
}  // namespace tropical

int main() {
  using namespace tropical;
  a_shared_weight_makes_one_tall_product();
  single_rows_fold_at_any_stride();
  single_columns_fold_in_the_mirror();
  uneven_rows_stay_in_batches();
  the_gradient_of_a_shared_weight_has_one_batch();
  every_output_keeps_its_place_and_its_entries();
}
