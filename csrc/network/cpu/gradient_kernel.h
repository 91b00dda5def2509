// The kernel for tile_gradients.h, with a column in each lane.
#pragma once

#include "network/cpu/tiles.h"
#include "platform/cpu/vector_exp_log.h"

namespace tropical::cpu {
namespace {

// One split of a TileGradients, for one state of its kept labels.
template <class S>
class GradientSplit {
  using V = Vector<S>;
  using Steps = network::FusedSteps;
  static constexpr int kCount = kLanes<S>;

 public:
  TT_INLINE GradientSplit(const network::TileGradients& job, Size kept)
      : job_(job),
        terms_(job.terms),
        origin_(job.kept.locate(kept)),
        lines_(static_cast<const S*>(job.small) + kept * job.block_entries()) {
    for (int n = 0; n < job.new_rows; ++n) {
      network::factor_line<false>(lines_ + n * terms_, terms_, staged_ + n * terms_);
    }
    for (int i = 0; i < job.block_entries(); ++i) sums_[i] = V{};
  }

  // Units are numbered with the columns outermost, so that those are seldom looked up.
  TT_INLINE void run(Size first, Size end, double* partials) {
    const Size others = job_.others.count();
    Size offsets[kColumnsOfTile];
    for (Size unit = first; unit < end; ++unit) {
      const auto [across, other] = divide(unit, others);
      const int first_column = static_cast<int>(across) * kColumnsOfTile;
      const int columns = min(job_.column_count - first_column, kColumnsOfTile);
      for (int i = 0; (unit == first || other == 0) && i < kColumnsOfTile; ++i) {
        offsets[i] = job_.columns.locate(first_column + min(i, columns - 1))[0];
      }
      const auto at = job_.others.locate(other, origin_);
      for (int i = 0; i < columns; i += kCount) {
        take_columns(at[0] + first_column + i, static_cast<const S*>(job_.given) + at[1],
                     offsets + i, min(columns - i, kCount));
      }
    }
    for (int i = 0; i < job_.block_entries(); ++i) {
      partials[i] = reduce(sums_[i], [](V x, V y) TT_INLINE_LAMBDA { return x + y; });
    }
  }

 private:
  TT_INLINE void take_columns(Size place, const S* given, const Size* offsets, int count) {
    V x[Steps::kMostTerms];
    V factors[Steps::kMostTerms];
    V totals[Steps::kMostTerms];
    V most = broadcast(-infinity<S>());
    for (int k = 0; k < terms_; ++k) {
      const S* const from = static_cast<const S*>(job_.large) + place + k * job_.term_stride;
      x[k] = count == kCount ? load<S>(from) : V{};
      for (int lane = 0; count < kCount && lane < count; ++lane) x[k][lane] = from[lane];
      most = larger(x[k], most);
    }
    for (int k = 0; k < terms_; ++k) {
      factors[k] = network::Factoring<V>::template factor<false>(x[k], most);
      totals[k] = V{};
    }
    for (int n = 0; n < job_.new_rows; ++n) {
      V amount{};
#pragma GCC unroll 16
      for (int lane = 0; lane < kCount; ++lane)
        amount[lane] = given[job_.offset_of_new[n] + offsets[lane]];
      amount = lanes_before<S>(count) ? amount : V{};
      const S* const y = staged_ + n * terms_;
      V sum{};
      for (int k = 0; k < terms_; ++k) sum = multiply_add(factors[k], broadcast(y[k]), sum);
      const auto add = [&](int k, V share) TT_INLINE_LAMBDA {
        totals[k] += share;
        sums_[n * terms_ + k] += share;
      };
      const auto is_idle = amount == 0;
      if (bits(((sum >= network::Factoring<V>::kLeastSum) | is_idle) == 0) == 0) {
        const V scale = 1 / sum;
        for (int k = 0; k < terms_; ++k) add(k, is_idle ? V{} : factors[k] * scale * y[k] * amount);
        continue;
      }
      const S* const line = lines_ + n * terms_;
      const network::FewTerms<V> output([&](const auto& visit) TT_INLINE_LAMBDA {
        for (int k = 0; k < terms_; ++k) visit(x[k], broadcast(line[k]));
      });
      const V share = output.share_of(amount);
      for (int k = 0; k < terms_; ++k) {
        add(k, share == 0
                   ? V{}
                   : network::relative_weight(x[k], broadcast(line[k]), output.most) * share);
      }
    }
    for (int k = 0; k < terms_; ++k) {
      S* const to = static_cast<S*>(job_.of_large) + place + k * job_.term_stride;
      count == kCount ? store(to, totals[k])
                      : void(__builtin_memcpy(to, &totals[k], count * sizeof(S)));
    }
  }

  const network::TileGradients& job_;
  int terms_;
  Offsets<2> origin_;
  const S* lines_;
  S staged_[Steps::kMostNew * Steps::kMostTerms];
  V sums_[Steps::kMostNew * Steps::kMostTerms];
};

// A GradientKernel.
template <class S>
void sum_gradient_split(const network::TileGradients& job, Size kept, Size first, Size end,
                        double* partials) {
  GradientSplit<S>(job, kept).run(first, end, partials);
}

}  // namespace
}  // namespace tropical::cpu
