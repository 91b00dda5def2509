// Fits matrices or rows into the staged kernel's blocks, and estimates its time block by block.
#include <algorithm>
#include <array>
#include <numeric>

#include "matmul/cuda/plan.h"

namespace tropical::cuda {
namespace {

// The work of one block, in the units of plan.h.
constexpr double kBlock = 140;
constexpr double kStagedByte = 0.0036;
// For one warp.
constexpr double kRun = 4;
constexpr Cost kTerm{1.3, 1.8};
constexpr double kBankAccess = 0.13;
constexpr double kOutput = 1.5;
// Bytes that are staged again, or only fill gaps, mostly come from the L2 cache.
constexpr double kStagedTraffic = 0.93;
// The latency of the first block, which no other hides: microseconds per nanosecond of its work.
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

double estimate_staged(const Product& product, const Device& device, const Plan& plan) {
  const StagedPlan& staged = plan.staged;
  const Size columns = min<Size>(product.b.lines, kWarpSize);
  const Size rows = min<Size>(ceil_div(kWarpSize, columns), staged.rows);
  const Size matrices = min<Size>(ceil_div(kWarpSize, columns * rows), staged.matrices);
  const auto accesses = [&](const LocalOperand& local, Size lines) {
    return bank_conflicts(lines, local.line) * bank_conflicts(matrices, local.matrix);
  };
  const double per_term =
      std::hypot(term_weight(product.dtype) * kTerm.in(product),
                 (accesses(staged.a, rows) + accesses(staged.b, columns)) * kBankAccess);

  // A warp with any output in a turn takes as long as a full one.
  const Size outputs = product.b.lines * staged.matrices * staged.rows;
  const Size in_last_turn = round_up(outputs % kOutputsInTurn, kWarpSize) * kOutputsAtOnce;
  const Size slots = outputs - outputs % kOutputsInTurn + min<Size>(in_last_turn, kOutputsInTurn);
  const double runs =
      runs_of(staged.a, staged.rows, product) + runs_of(staged.b, product.b.lines, product);
  const double per_block = kBlock + runs * kRun + staged.shared_bytes * kStagedByte +
                           real(slots) / kWarpSize * (real(product.k) * per_term + kOutput);

  const double blocks =
      real(ceil_div(product.batches, staged.matrices) * ceil_div(product.a.lines, staged.rows));
  const double bytes =
      std::max(product_bytes(product), blocks * staged.shared_bytes * kStagedTraffic);
  return time_of_launch(blocks * per_block, bytes, device) + per_block * kWait;
}

// Measured on an H100.
constexpr Size kWantedBytes = Size{17} * 1024;
constexpr Size kWantedOutputs = 4096;
constexpr Size kShortestRunOfLines = 256;
constexpr Size kMostBytes = Size{48} * 1024;

// How an operand's part is copied, and what it then takes in shared memory.
class Footprint {
 public:
  Footprint(const Product& product, const Operand& operand, bool is_a)
      : operand_(operand), k_(product.k), entry_(size_of(product.dtype)) {
    if (entry_ < Size{sizeof(int)}) return;  // Too narrow to be copied asynchronously.
    if (batch_stride(operand) == 1 && product.batches >= kWarpSize &&
        has_one_batch_stride(product)) {
      if (operand.lines * k_ > 1) copy_ = Copy::kRunsOfBatches;
    } else if (is_a && operand.line_stride == 1 && k_ > 1 && operand.lines >= kShortestRunOfLines) {
      copy_ = Copy::kRunsOfLines;
    }
  }

  static bool has_one_batch_stride(const Product& product) {
    return product.a.batch.rank == 1 && product.b.batch.rank == 1 && product.addend.batch.rank <= 1;
  }

  bool allows_matrices() const { return copy_ != Copy::kRunsOfLines; }

  Size bytes(Size matrices, Size lines) const {
    const auto [matrix, line, k] = strides(matrices, lines);
    return (matrices - 1) * matrix + (lines - 1) * line + (k_ - 1) * k + entry_;
  }

  LocalOperand local(Size matrices, Size lines) const {
    const auto [matrix, line, k] = strides(matrices, lines);
    const auto used = [](Size count, Size stride) {
      return static_cast<int>(count > 1 ? stride : 0);
    };
    return {copy_, used(matrices, matrix), used(lines, line), used(k_, k)};
  }

 private:
  // An odd pitch spreads runs over the banks.
  std::array<Size, 3> strides(Size matrices, Size lines) const {
    if (copy_ == Copy::kRunsOfLines) return {0, entry_, (lines | 1) * entry_};
    const Size pitch = (matrices | 1) * entry_;
    if (copy_ == Copy::kRunsOfBatches) return {entry_, pitch, lines * pitch};
    return {batch_stride(operand_) * entry_, operand_.line_stride * entry_,
            operand_.k_stride * entry_};
  }

  const Operand& operand_;
  Size k_;
  Size entry_;
  Copy copy_ = Copy::kStretch;
};

// The largest count from 1 to `most` that fits in `wanted`. Bytes are linear in odd counts.
template <class Bytes>
Size fitting(Size most, Size wanted, const Bytes& bytes_of) {
  if (bytes_of(most) <= wanted) return most;
  const Size for_two_more = max<Size>(bytes_of(3) - bytes_of(1), 1);
  return max<Size>(min(2 * (wanted - bytes_of(1)) / for_two_more + 1, most), 1);
}

// How many matrices or rows, of `outputs` each, a block should take if that many fit in it.
Size share_of(Size fit, Size outputs, Size wanted) {
  // A block's last turn should be nearly full.
  const Size turns = max<Size>(min(fit * outputs, wanted) / kOutputsInTurn, 1);
  return min(fit, max<Size>(turns * kOutputsInTurn / outputs, 1));
}

}  // namespace

std::optional<Plan> plan_staged(const Product& product, const Device& device) {
  const Size m = product.a.lines;
  const Size n = product.b.lines;
  if (max(n, product.k) > kSmallDivisorLimit) return {};
  const Footprint a(product, product.a, true);
  const Footprint b(product, product.b, false);
  const auto bytes = [&](Size matrices, Size rows) {
    return a.bytes(matrices, rows) + b.bytes(matrices, n);
  };

  // Short sums in log are bound by their instructions, of which a block's start takes many.
  const Size scale = product.semiring == kLog && product.k <= kLongestShortLogSum ? 2 : 1;
  const Size most = scale * kWantedOutputs;
  const Size room = scale * kWantedBytes;
  const Size wanted = min(most, product.outputs() / device.multiprocessors);
  Size rows = fitting(min(m, most), room, [&](Size count) { return bytes(1, count); });
  if (rows < m || m * n > max<Size>(wanted, kOutputsInTurn)) rows = share_of(rows, n, wanted);
  Size matrices = 1;
  if (rows == m && a.allows_matrices() && Footprint::has_one_batch_stride(product)) {
    matrices = share_of(
        fitting(min(product.batches, most), room, [&](Size count) { return bytes(count, m); }),
        m * n, wanted);
  }
  const Size blocks = ceil_div(product.batches, matrices) * ceil_div(m, rows);
  if (bytes(matrices, rows) + Size{4} * kVectorBytes > kMostBytes || blocks > kMaxBlocks) return {};

  Plan plan{.kernel = Kernel::kStaged,
            .pass_k = product.k,
            .split_k = product.k,
            .staged = {static_cast<int>(matrices), static_cast<int>(rows), a.local(matrices, rows),
                       b.local(matrices, n),
                       staged_bytes(static_cast<int>(a.bytes(matrices, rows))) +
                           staged_bytes(static_cast<int>(b.bytes(matrices, n)))}};
  plan.microseconds = estimate_staged(product, device, plan);
  return plan;
}

}  // namespace tropical::cuda
