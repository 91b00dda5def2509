// The work of small steps, forward and backward, as plain data. Many jobs share one launch. They
// come in waves, whose jobs do not depend on each other.
//
// The functions here do one result of a job. They take a Site, which has:
//   for_each_term(body)       calls body(offsets, k) for the terms that are its share
//   load<T>(array, offsets, plane), store(array, plane, entry)    relative to its result
//   merged(state, merge)      gives every member of its team the merge of their states
// Only the first member's stores have any effect. On the CPU a Site has a result in each lane.
#pragma once

#include "network/chosen_reducer.h"
#include "network/log_terms.h"

namespace tropical::network {

struct SmallOffsets {
  int of[4];
};

struct SmallAxis {
  int size;
  SmallOffsets stride;
};

struct SmallJob {
  enum class Kind : unsigned char {
    kReduce,
    // In log, a backward step begins with this. It turns each value into the highest of its terms,
    // and its gradient into what a relative weight of 1 gets of that.
    kNormalize,
    kOntoFirst,  // Then this sums the gradient of the first input.
  };
  // The gradient has the strides of the values.
  enum Array : unsigned char { kFirst, kSecond, kValues, kGradientOfFirst, kGradient, kArrays };

  static constexpr int kMostAxes = 24;
  static constexpr int kMostResults = 1 << 16;
  static constexpr int kLongestK = 256;

  void* arrays[kArrays];  // The second input may be null.
  unsigned char* indices;
  int plane_strides[kArrays];
  int results;
  int terms;  // Of each result.
  int first_axis;
  unsigned char result_rank;  // The terms' axes follow the results'.
  unsigned char term_rank;
  Kind kind;
  bool accumulates;
  bool is_backward;  // Then its terms may be added in any order.
  bool ends_wave;
  unsigned char team_bits;

  static TT_INLINE int strides_of(Array array) { return array == kGradient ? kValues : array; }
  TT_INLINE bool has_second() const { return arrays[kSecond] != nullptr; }
};

struct SmallJobs {
  ChosenReducer reducer;
  const SmallJob* jobs;
  int count;
  const SmallAxis* axes;
};

// Offsets in 32 bits, since these jobs are bound by their arithmetic on places.
TT_INLINE SmallOffsets locate(const SmallAxis* axes, int rank, unsigned point) {
  SmallOffsets at{};
  TT_KEEP_ROLLED
  for (int axis = 0; axis < rank; ++axis) {
    const unsigned size = axes[axis].size;
    const unsigned outer = axis + 1 < rank ? point / size : 0;
    const auto place = static_cast<int>(point - outer * size);
    TT_UNROLL
    for (int i = 0; i < 4; ++i) at.of[i] += place * axes[axis].stride.of[i];
    point = outer;
  }
  return at;
}

// The product rule: calls visit(part, rest) for each way to share a plane's directions between two
// factors. A missing second factor takes none.
template <class Visit>
TT_INLINE void for_each_share(int plane, bool has_second, const Visit& visit) {
  const int shared = has_second ? plane : 0;
  int rest = 0;
  TT_KEEP_ROLLED
  do {
    visit(plane - rest, rest);
    rest = (rest - shared) & shared;
  } while (rest != 0);
}

template <class Reducer>
struct SmallReduction {
  using Entry = typename Reducer::Entry;
  using State = typename Reducer::State;
  static constexpr bool kIsNamed = requires { Reducer::kName; };
  static constexpr bool kHasDerivatives = kIsNamed && kIncludes<Reducer>;

  template <class Site>
  static TT_INLINE void run(const ChosenReducer& chosen, const SmallJob& job, const Site& site) {
    using enum SmallJob::Array;
    const auto reducer = chosen.as<Reducer>();
    const auto read = [&](SmallJob::Array array, const SmallOffsets& at, int plane) {
      return reducer.read(site.template load<Entry>(array, at, plane));
    };
    TT_KEEP_ROLLED
    for (int plane = 0; plane < (kHasDerivatives ? chosen.planes : 1); ++plane) {
      State state = reducer.empty();
      site.for_each_term([&](const SmallOffsets& at, int k) {
        for_each_share(plane, job.has_second(), [&](int part, int rest) {
          const auto x = read(kFirst, at, part);
          job.has_second() ? reducer.add(state, x, read(kSecond, at, rest), k)
                           : add_alone(reducer, state, x, k);
        });
        settle(reducer, state);
      });
      if constexpr (kHasDerivatives) {
        state = site.merged(state, Reducer::merge);
        if (job.accumulates) reducer.include(state, read(kValues, {}, plane));
      }
      site.store(kValues, plane, reducer.store(state));
      if constexpr (kHasIndex<Reducer>) site.store_index(state.k);
    }
  }

 private:
  static TT_INLINE void add_alone(const Reducer& reducer, State& state, typename Reducer::Value x,
                                  int k) {
    if constexpr (kIsNamed) {
      reducer.add(state, x, Reducer::one(), k);
    } else if constexpr (kHasIndex<Reducer>) {
      Reducer::offer(state, x, k);
    } else {
      Reducer::merge(state, x);
    }
  }
};

template <class S>
struct SmallLog {
  template <class Site>
  static TT_INLINE void run(const ChosenReducer& chosen, const SmallJob& job, const Site& site) {
    using enum SmallJob::Array;
    const auto load = [&](SmallJob::Array array, const SmallOffsets& at, int plane)
                          TT_INLINE_LAMBDA { return site.template load<S>(array, at, plane); };
    const auto second = [&](const SmallOffsets& at) TT_INLINE_LAMBDA {
      return job.has_second() ? load(kSecond, at, 0) : S{};
    };
    // Plane 0 holds the entry itself, which stands for a factor of 1.
    const auto factor =
        [&](SmallJob::Array array, const SmallOffsets& at, int plane)
            TT_INLINE_LAMBDA { return plane == 0 ? constant<S>(1) : load(array, at, plane); };

    if (job.kind == SmallJob::Kind::kOntoFirst) {
      const S own = load(kFirst, {}, 0);
      TT_KEEP_ROLLED
      for (int plane = 0; plane < chosen.planes; ++plane) {
        Compensated<S> sum{};
        site.for_each_term([&](const SmallOffsets& at, int /*k*/) TT_INLINE_LAMBDA {
          const S weight = relative_weight(own, second(at), load(kValues, at, 0));
          for_each_share(plane, job.has_second(), [&](int part, int rest) TT_INLINE_LAMBDA {
            const S share = load(kGradient, at, part);
            sum.add(select<S>(share == 0, S{}, weight * share) * factor(kSecond, at, rest));
          });
        });
        const S total = site.merged(sum.total(), [](S& x, S y) TT_INLINE_LAMBDA { x += y; });
        site.store(kGradientOfFirst, plane,
                   job.accumulates ? load(kGradientOfFirst, {}, plane) + total : total);
      }
      return;
    }

    const FewTerms<S> terms([&](const auto& add) TT_INLINE_LAMBDA {
      site.for_each_term([&](const SmallOffsets& at, int /*k*/)
                             TT_INLINE_LAMBDA { add(load(kFirst, at, 0), second(at)); });
    });
    if (job.kind == SmallJob::Kind::kNormalize) {
      site.store(kValues, 0, terms.most);
      TT_KEEP_ROLLED
      for (int plane = 0; plane < chosen.planes; ++plane) {
        site.store(kGradient, plane, terms.share_of(load(kGradient, {}, plane)));
      }
      return;
    }
    site.store(kValues, 0, terms.value());
    TT_KEEP_ROLLED
    for (int plane = 1; plane < chosen.planes; ++plane) {
      S sum{};
      site.for_each_term([&](const SmallOffsets& at, int /*k*/) TT_INLINE_LAMBDA {
        const S weight = relative_weight(load(kFirst, at, 0), second(at), terms.most);
        for_each_share(plane, job.has_second(), [&](int part, int rest) TT_INLINE_LAMBDA {
          sum += weight * factor(kFirst, at, part) * factor(kSecond, at, rest);
        });
      });
      site.store(kValues, plane, terms.share_of(sum));
    }
  }
};

}  // namespace tropical::network
