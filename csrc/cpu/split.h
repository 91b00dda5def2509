// A product whose k is split: each part is a product of its own, with results in scratch memory.
// Merging them in order of k gives the same indices as not splitting.
#pragma once

#include "../dispatch.h"
#include "../sums/arrays.h"
#include "../user_semiring.h"
#include "plan.h"

namespace tropical::cpu {

using SumMerger = void(const void* partial_sums, Size parts, Size outputs, void* values);

class SplitProduct {
 public:
  static Size scratch_bytes(const Product& whole, const Cut& k) {
    const Size index_bytes = whole.indices.data == nullptr ? 0 : sizeof(int);
    return value_bytes(whole, k) +
           whole.outputs() * k.parts() * (index_bytes + normalizer_bytes(whole));
  }

  SplitProduct(const Product& whole, const Cut& k, char* scratch)
      : whole_(whole),
        k_(k),
        values_(scratch),
        indices_(reinterpret_cast<int*>(scratch + value_bytes(whole, k))),
        normalizers_(scratch + value_bytes(whole, k)) {}

  Product part(Size number) const {
    const Size bytes = size_of(whole_.dtype);
    const Range k = k_.part(number);
    Product part = whole_.with_terms(k.first, k.count);
    // The first part takes the addend, which then wins ties like any earlier term.
    if (number > 0) part.addend.data = nullptr;
    part.values = values_ + number * whole_.outputs() * bytes;
    if (part.indices.data != nullptr)
      part.indices = {indices_ + number * whole_.outputs(), sizeof(int)};
    return part;
  }

  // In a semiring that sums these are merged, because the values are rounded.
  void* normalizers_of_part(Size number) const {
    if (normalizer_bytes(whole_) == 0) return nullptr;
    return normalizers_ + number * whole_.outputs() * normalizer_bytes(whole_);
  }

  void merge(void* normalizers) const {
    if (whole_.semiring == kLog) {
      return whole_.dtype == Dtype::kFloat64 ? merge_sums<double>(normalizers)
                                             : merge_sums<float>(normalizers);
    }
    if (whole_.user.sums) {
      auto* const merger = user_kernel<SumMerger>({whole_.user.semiring}, "baseline",
                                                  "merge_user_sums<UserOperation>");
      return merger(normalizers_, k_.parts(), whole_.outputs(), whole_.values);
    }
    dispatch(whole_, [&]<class Operation, class T>(Scoring<Operation, T> scoring) {
      // The order of scores does not depend on the operation.
      merge(Scoring<Lesser, T>{scoring.minimizes});
    });
  }

 private:
  static Size value_bytes(const Product& whole, const Cut& k) {
    return round_up(whole.outputs() * k.parts() * size_of(whole.dtype), sizeof(int));
  }

  static Size normalizer_bytes(const Product& whole) {
    if (whole.user.sums) return greater<Size>(size_of(whole.dtype), sizeof(int));
    if (whole.semiring != kLog) return 0;
    return whole.dtype == Dtype::kFloat64 ? sizeof(sums::Normalizer<double>)
                                          : sizeof(sums::Normalizer<float>);
  }

  template <class S>
  void merge_sums(void* normalizers) const {
    using Normalizer = sums::Normalizer<S>;
    const sums::Floats<S> values{whole_.values, whole_.dtype};
    for (Size output = 0; output < whole_.outputs(); ++output) {
      auto sum = sums::LogSum<S>::empty();
      for (Size part = 0; part < k_.parts(); ++part) {
        sum.merge(static_cast<const Normalizer*>(normalizers_of_part(part))[output]);
      }
      values.store(output, sum.normalizer().value());
      if (normalizers != nullptr) static_cast<Normalizer*>(normalizers)[output] = sum.normalizer();
    }
  }

  template <class T>
  __attribute__((noinline)) void merge(Scoring<Lesser, T> scoring) const {
    const T* const values = reinterpret_cast<const T*>(values_);
    const Size outputs = whole_.outputs();
    for (Size output = 0; output < outputs; ++output) {
      Size best = 0;
      for (Size part = 1; part < k_.parts(); ++part) {
        const bool improved = beats(scoring.to_score(values[part * outputs + output]),
                                    scoring.to_score(values[best * outputs + output]));
        best = improved ? part : best;
      }
      static_cast<T*>(whole_.values)[output] = values[best * outputs + output];
      if (whole_.indices.data == nullptr) continue;
      // Only the first part can be the best without a winning term, and it starts at 0.
      const Size index = k_.part(best).first + indices_[best * outputs + output];
      whole_.indices.visit(
          [&]<class Index>(Index* indices) { indices[output] = static_cast<Index>(index); });
    }
  }

  const Product& whole_;
  const Cut& k_;
  char* values_;
  int* indices_;
  char* normalizers_;  // No product has both these and indices.
};

}  // namespace tropical::cpu
