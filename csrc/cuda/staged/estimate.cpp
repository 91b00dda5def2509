// The time of the staged kernel, from what one block does.
#include <algorithm>
#include <numeric>

#include "../estimates.h"

namespace tropical::cuda {
namespace {

constexpr double kBlock = 140;
constexpr double kStagedByte = 0.0036;
// For one warp.
constexpr double kRun = 4;
constexpr Cost kTerm{1.3, 1.8};
constexpr double kBankAccess = 0.13;
constexpr double kOutput = 1.5;
// Bytes that are staged again, or only fill gaps, mostly come from the L2 cache.
constexpr double kStagedTraffic = 0.93;
// In microseconds for each nanosecond of a block's work: no other block hides the first one's.
constexpr double kWait = 0.0014;

// How many lanes wait for one bank of shared memory, if `lines` of them read `bytes` apart.
double bank_conflicts(Size lines, Size bytes) {
  const Size words = bytes / Size{sizeof(int)};
  return words == 0 ? 1 : std::max(1.0, real(lines * std::gcd(words, Size{kWarpSize})) / kWarpSize);
}

// A run of batches takes a whole warp, however short it is.
double runs_of(const LocalOperand& local, Size lines, const Product& product) {
  return local.copy == Copy::kRunsOfBatches ? real(lines * product.k) : 0;
}

}  // namespace

double estimate_staged(const Product& product, const Card& card, const Plan& plan) {
  const StagedPlan& staged = plan.staged;
  const Size columns = lesser<Size>(product.b.lines, kWarpSize);
  const Size rows = lesser<Size>(ceil_div(kWarpSize, columns), staged.rows);
  const Size matrices = lesser<Size>(ceil_div(kWarpSize, columns * rows), staged.matrices);
  const auto accesses = [&](const LocalOperand& local, Size lines) {
    return bank_conflicts(lines, local.line) * bank_conflicts(matrices, local.matrix);
  };
  const double per_term =
      std::hypot(term_weight(product.dtype) * kTerm.in(product),
                 (accesses(staged.a, rows) + accesses(staged.b, columns)) * kBankAccess);

  // A warp with any output in a turn takes as long as a full one.
  const Size outputs = product.b.lines * staged.matrices * staged.rows;
  const Size in_last_turn = round_up(outputs % kOutputsInTurn, kWarpSize) * kOutputsAtOnce;
  const Size slots =
      outputs - outputs % kOutputsInTurn + lesser<Size>(in_last_turn, kOutputsInTurn);
  const double runs =
      runs_of(staged.a, staged.rows, product) + runs_of(staged.b, product.b.lines, product);
  const double per_block = kBlock + runs * kRun + staged.shared_bytes * kStagedByte +
                           real(slots) / kWarpSize * (real(product.k) * per_term + kOutput);

  const double blocks =
      real(ceil_div(product.batches, staged.matrices) * ceil_div(product.a.lines, staged.rows));
  const double bytes =
      std::max(product_bytes(product), blocks * staged.shared_bytes * kStagedTraffic);
  return time_of_launch(blocks * per_block, bytes, card) + per_block * kWait;
}

}  // namespace tropical::cuda
