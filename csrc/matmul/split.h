// A product whose K is split. Each split is a product of its own, without the addend and with its
// results in scratch memory. Merging them gives the same indices as not splitting.
#pragma once

#include "matmul/product.h"
#include "reducers/all.h"

namespace tropical {

// What a split leaves for each output: its value, or in a sum the reducer's Unrounded.
TT_INLINE int partial_value_bytes(const Product& product) {
  const int widened = widened_size(product.dtype);
  if (product.semiring == kLog) return widened * int{sizeof(Normalizer<float>) / sizeof(float)};
  return product.sums() ? widened : size_of(product.dtype);
}

// Includes the winning index, which counts from the start of the split.
TT_INLINE double bytes_per_split(const Product& product) {
  const int index_bytes = product.wants_indices() ? sizeof(int) : 0;
  return real(product.outputs()) * (partial_value_bytes(product) + index_bytes);
}

struct Splits {
  Product whole;
  Size first_k;  // See Destination.
  Size split_k;
  Size splits;
  char* scratch;  // Split by split, the partial values and then the indices.

  static TT_INLINE Size value_bytes(const Product& product, Size splits) {
    return round_up(splits * product.outputs() * partial_value_bytes(product), 16);
  }

  static TT_INLINE Size scratch_bytes(const Product& product, Size splits) {
    const Size indices = product.wants_indices() ? splits * product.outputs() : 0;
    return splits == 1 ? 0 : value_bytes(product, splits) + indices * Size{sizeof(int)};
  }

  TT_INLINE Size outputs() const { return whole.outputs(); }
  TT_INLINE int* indices() const {
    return reinterpret_cast<int*>(scratch + value_bytes(whole, splits));
  }

  // `product`, with its results in the place of that split's.
  TT_INLINE Product into_partials(Product product, Size split) const {
    char* const values = scratch + split * outputs() * partial_value_bytes(whole);
    product.addend.data = nullptr;
    product.values = whole.sums() ? nullptr : values;
    product.unrounded = whole.sums() ? values : nullptr;
    if (whole.wants_indices()) product.indices = {indices() + split * outputs(), sizeof(int)};
    return product;
  }
};

// For merge_splits. The index of a whole product may outgrow an int.
template <template <class> class Reducer, class Scoring>
struct SplitProduct : Splits {
  using Merging = Reducer<WithIndexType<Scoring, Size>>;
  using Entry = typename Merging::Entry;
  using State = typename Merging::State;

  bool minimizes;
  const int* partial_indices = indices();  // Found on the host, to keep the kernel short.

  TT_INLINE Merging reducer() const { return {{{minimizes}}}; }
  static TT_INLINE bool wants(Size /*output*/) { return true; }

  TT_INLINE State partial(Size split, Size output) const {
    const Size position = split * outputs() + output;
    if constexpr (!Merging::kIdempotent) {
      return Merging::restore(
          reinterpret_cast<const typename Merging::Unrounded*>(scratch)[position]);
    } else if constexpr (kHasIndex<Merging>) {
      return {reducer().read(reinterpret_cast<const Entry*>(scratch)[position]),
              split * split_k + partial_indices[position]};
    } else {
      return reducer().read(reinterpret_cast<const Entry*>(scratch)[position]);
    }
  }

  TT_INLINE void store(Size output, State state) const {
    if (whole.addend.data != nullptr) {
      Merging::include(state, reducer().read(whole.addend_of<Entry>(output)));
    }
    store_each(reducer(), {whole.values, whole.indices, whole.unrounded, first_k}, output,
               [&](const auto& store) { store(0, state, true); });
  }
};

// Calls visit(SplitProduct) with a built-in reducer. For a user's sum, the visitor must run the
// user's kernel in its place.
template <class Visitor>
void visit_split_product(const Splits& splits, const Visitor& visit) {
  const Product& product = splits.whole;
  visit_type(EntryTypes{}, static_cast<int>(product.dtype), [&]<class T>(T) {
    visit_reducer<T>(product.semiring, product.wants_indices(),
                     [&]<template <class> class Reducer, class Scoring>(Reducer<Scoring> reducer) {
                       visit(SplitProduct<Reducer, Scoring>{splits, reducer.scoring.minimizes});
                     });
  });
}

}  // namespace tropical
