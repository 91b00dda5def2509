// A block's sums so far in the log semiring: what results.h is to the others.
#pragma once

#include "log_vectors.h"
#include "results.h"

namespace tropical::cpu {
namespace {

// The sum of each output of Job::outputs(), in runs of at least one vector.
template <class S>
struct LogResults {
  static constexpr bool kIdempotent = false;

  LogBuffers* buffers;
  Size pitch;

  static TT_INLINE LogResults in_buffers(const Job& job) {
    return {static_cast<LogBuffers*>(&job.buffers), Results<S>::in_buffers(job).pitch};
  }

  // V is S for one slot, or a vector for its neighbours too.
  template <class V>
  TT_INLINE sums::LogSum<V> get(Size slot) const {
    const auto read = [&](int part) TT_INLINE_LAMBDA {
      V numbers;
      __builtin_memcpy(&numbers, address(part, slot), sizeof numbers);
      return numbers;
    };
    return {{read(0), read(1)}, {read(2), read(3)}};
  }

  template <class V>
  TT_INLINE void set(Size slot, const sums::LogSum<V>& sum) const {
    store(address(0, slot), sum.shift.high);
    store(address(1, slot), sum.shift.low);
    store(address(2, slot), sum.scaled.sum);
    store(address(3, slot), sum.scaled.recent);
  }

  TT_INLINE char* address(int part, Size slot) const {
    return buffers->sums[part] + slot * sizeof(S);
  }
};

// The addend is the first term. It is read before any value of the block is written, because they
// may be the same memory.
template <class T, class S>
TT_OUTLINE void start_results(const Job& job, const LogResults<S> results) {
  const bool has_addend = job.product.addend.data != nullptr;
  const Runs<const T> runs = has_addend ? view_addend<T>(job) : Runs<const T>{};
  const auto start = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    results.set(slot, has_addend
                          ? LogSums<S>::of_term(
                                Entries<T>(false).read(runs.at(inner, outer) + lane), Vector<S>{})
                          : LogSums<S>::empty());
  };
  for_each_vector<kLanes<S>>(job.outputs(), results.pitch, start);
}

template <class S>
TT_OUTLINE void write_normalizers(const Job& job, const LogResults<S> results) {
  auto* const normalizers = static_cast<sums::Normalizer<S>*>(job.normalizers);
  for_each_output(job, results.pitch, [&](Size position, Size slot) TT_INLINE_LAMBDA {
    normalizers[position] = results.template get<S>(slot).normalizer();
  });
}

template <class T, class S>
TT_OUTLINE void write_results(const Job& job, const LogResults<S> results) {
  const Outputs<T> outputs(job);
  const auto write = [=](Size lane, Size inner, Size outer, Size slot) TT_INLINE_LAMBDA {
    const auto sum = results.template get<Vector<S>>(slot);
    outputs.run(inner, outer).write_values(lane, sum.normalizer().value());
  };
  for_each_vector<kLanes<S>>(job.outputs(), results.pitch, write);
  outputs.flush(job);
  if (job.normalizers != nullptr) write_normalizers(job, results);
}

}  // namespace
}  // namespace tropical::cpu
