// Chooses between the narrow kernels and a real product for a product in the log semiring. A sample
// of the outputs tells how many terms the real product would have to repair.
#include <cmath>

#include "contract/cpu/contract.h"
#include "matmul/cpu/multiply.h"
#include "matmul/pruning.h"

namespace tropical::cpu {
namespace {

// What repairing an output costs, as a share of taking all its terms.
template <class T>
double cost_of_repair(const Product& product, int sample) {
  using S = Widened<T>;
  using Range = contract::Range<S, double>;
  const pruning::ProbedOutput<Scoring<Plus, T>> output(product, {false}, sample);
  S of_a = lowest<T>();
  S of_b = lowest<T>();
  S best = lowest<T>();
  const auto term = [&](Size k) {
    return std::pair{widen(output.a[product.a.offset(0, k)]),
                     widen(output.b[product.b.offset(0, k)])};
  };
  for (Size k = 0; k < product.k; ++k) {
    const auto [x, y] = term(k);
    of_a = max(of_a, x);
    of_b = max(of_b, y);
    best = max(best, x + y);
  }
  const double widest_gap =
      std::log(Range::kScale * Range::kScale / Range::kLeastTrusted / real(product.k));
  if (!(best > lowest<T>() && of_a + of_b - best > widest_gap)) return 0;
  if (!is_worth_sifting(product.a.lines, product.b.lines, product.k)) return 1;
  constexpr double kScan = 0.015;
  const float width = contract::Sieve<S>::width_for(product.k);
  Size kept = 0;
  for (Size k = 0; k < product.k; ++k)
    kept += term(k).first + term(k).second >= best - width ? 1 : 0;
  return min(kScan + real(kept * kTermsPerSiftedTerm) / real(product.k), 1.0);
}

double share_to_repair(const Product& product) {
  constexpr Size kMostSamples = 32;
  constexpr Size kOutputsPerSample = 1024;  // Keeps the sampling to a few percent of the product.
  const Size samples = min(product.outputs() / kOutputsPerSample, kMostSamples);
  double share = 0;
  visit_type(FloatTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    for (int sample = 0; sample < samples; ++sample) {
      share += cost_of_repair<T>(product, sample) / real(samples);
    }
  });
  return share;
}

}  // namespace

bool prefers_narrow_log(const Product& product, Isa isa) {
  const auto entries_of = [&](const Operand& operand) {
    const Size matrices = distinct_matrices(operand);
    return real(round_up(operand.lines, contract::kPanelUnit) * matrices) * real(product.k);
  };
  const double outputs = real(product.outputs());
  const double terms = outputs * real(product.k);
  const contract::Costs costs =
      product.dtype == Dtype::kFloat64 ? kLogCosts<double> : kLogCosts<float>;
  const double factored =
      costs.of_factoring(entries_of(product.a) + entries_of(product.b) + outputs, terms);
  if (factored >= terms * costs.exact_term) return true;  // Then contract/ would not factor either.
  // A plan counts the cycles of one core, and the costs were fitted on two.
  constexpr double kCyclesPerNanosecond = 3;
  const Plan plan = choose_plan(product, {1, vector_bytes_of(isa)}, {});
  const double narrow = plan.cycles / kCyclesPerNanosecond;
  return narrow < factored ||
         narrow < factored + share_to_repair(product) * terms * costs.exact_term;
}

}  // namespace tropical::cpu
