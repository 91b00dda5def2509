// The CPU kernels on an operation like those that torch_tropical/_semiring/jit/source.py writes.
#include <array>
#include <memory>

#include "expect.h"
#include "jit/arithmetic.h"

namespace tropical {

// Adds up x - y, so a padded term or a swap of the operands would show.
struct UserOperation {
  static constexpr bool kMinimizes = false;
  static constexpr bool kZeroIsNoPath = true;
  static constexpr bool kIsLight = true;

  template <class V, bool ByFma = false>
  static V apply(V x, V y) {
    return jit::Arithmetic<int, V, ByFma>::sub(x, y);
  }
  template <class V>
  static V add(V s, V t) {
    return jit::Arithmetic<int, V>::add(s, t);
  }
  template <class V>
  static V zero() {
    return V{};
  }
};
using UserScoring = Scoring<UserOperation, int>;

}  // namespace tropical

#include "jit/cpu_kernels.h"

namespace {

template <Kernel Chosen>
void each_term_counts_once(Axis lanes) {
  constexpr int kRows = 7;
  constexpr int kTerms = 19;
  std::array<int, Size{kRows} * kTerms> a{};
  std::array<int, kTerms> b{};
  b.fill(1);
  std::array<int, kRows> values{};
  for (Size entry = 0; entry < std::ssize(a); ++entry) a[entry] = static_cast<int>(entry / kTerms);
  Product product{.dtype = Dtype::kInt32, .batches = 1, .k = kTerms, .values = values.data()};
  product.a = {a.data(), kRows, kTerms, 1, {}};
  product.b = {b.data(), 1, 0, 1, {}};
  const auto scratch = std::make_unique<Buffers[]>(3);
  EXPECT(PackedLayout(product, kRows, 1).bytes <= 3 * Size{sizeof(Buffers)});
  multiply_user_block<static_cast<int>(Chosen), false>(product, {Chosen, lanes},
                                                       {{0, 1}, {0, kRows}, {0, 1}},
                                                       reinterpret_cast<char*>(scratch.get()));
  for (int row = 0; row < kRows; ++row) EXPECT(values[row] == kTerms * (row - 1));
}

}  // namespace

int main() {
  each_term_counts_once<Kernel::kPacked>(Axis::kColumns);
  each_term_counts_once<Kernel::kAlongK>(Axis::kRows);
  each_term_counts_once<Kernel::kAlongOutputs>(Axis::kRows);
}
