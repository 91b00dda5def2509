// A step whose entries are spectra: the best few distinct values, each with its count. They are
// polynomials, kept as their highest monomials, so the step adds up products of those.
//
// An entry is a list of count.h's entries, the best first. Unless it fills its room, an infeasible
// one ends it. Its length is a run-time value, so it cannot be a reducer's state.
#pragma once

#include "network/narrow_step.h"

namespace tropical::network {

struct SpectrumStep {
  NarrowStep step;  // Its strides count whole spectra.
  Size rooms[2];    // The levels that each input's entries have room for.
  Size levels;      // The same for the result.
  Size shorter;     // No term has a longer shorter side.
  Size modulus;
  // Where outputs are few, their terms are split, and the partial spectra go here.
  char* scratch;
  Size scratch_bytes;
};

// Computes one output, or one split of it.
template <class Integer>
struct AddingSpectra {
  using Level = typename Count<Integer>::Entry;

  SpectrumStep spectra;
  Size outputs;
  Size splits_of_k;
  Size splits_of_levels;

  TT_INLINE void operator()(Size number) const {
    const NarrowStep& step = spectra.step;
    const auto [split, output] = divide(number, outputs);
    const auto [first_level, first_k] = divide(split, splits_of_k);
    const auto origin = step.outputs.locate(output);
    const Level one = Count<Integer>::one();
    Level* const result = static_cast<Level*>(step.buffers.values) + number * spectra.levels;
    // A sum is rewritten for many terms, which a GPU does far quicker in a thread's own memory.
    Level own[kFewLevels];
    Level* const sum = spectra.levels <= kFewLevels ? own : result;
    Size length = 0;
    for (Size k = first_k; k < step.k.size; k += splits_of_k) {
      const auto at = origin.moved(step.k.stride, k);
      const Spectrum a = entry(step.buffers.a, at[kA], spectra.rooms[0]);
      const Spectrum b =
          step.has_one_input ? Spectrum{&one, 1} : entry(step.buffers.b, at[kB], spectra.rooms[1]);
      if (length == spectra.levels && a.levels[0].value + b.levels[0].value < sum[length - 1].value)
        continue;
      Size both = 0;
      while (a.has(both) && b.has(both)) ++both;
      const Spectrum shorter = a.has(both) ? b : a;
      const Spectrum longer = a.has(both) ? a : b;
      for (Size i = first_level; i < both; i += splits_of_levels) {
        // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the first level is not negative.
        const Level factor = shorter.levels[i];
        const Integer best = factor.value + longer.levels[0].value;
        if (length == spectra.levels && best < sum[length - 1].value) break;
        length = add(sum, length, longer, factor);
      }
    }
    for (Size i = 0; sum != result && i < length; ++i) result[i] = own[i];
    if (length < spectra.levels) result[length] = {lowest<Integer>() / 2, 0};
  }

 private:
  static constexpr int kFewLevels = 8;

  struct Spectrum {
    const Level* levels;
    Size room;

    TT_INLINE bool has(Size i) const { return i < room && levels[i].value > lowest<Integer>() / 4; }
  };

  static TT_INLINE Spectrum entry(const void* data, Size offset, Size room) {
    return {static_cast<const Level*>(data) + offset * room, room};
  }

  // Adds other * factor in place, and returns the new length. A first pass finds how many levels of
  // each list stay, so that the second can merge from the back.
  TT_INLINE Size add(Level* sum, Size length, const Spectrum& other, Level factor) const {
    using Ways = typename Count<Integer>::Ways;
    Size own = 0;
    Size added = 0;
    Size total = 0;
    for (; total < spectra.levels && (own < length || other.has(added)); ++total) {
      const Integer x = own < length ? sum[own].value : lowest<Integer>();
      const Integer y =
          other.has(added) ? other.levels[added].value + factor.value : lowest<Integer>();
      own += x >= y ? 1 : 0;
      added += y >= x ? 1 : 0;
    }
    for (Size place = total; added > 0;) {
      const Level next = other.levels[added - 1];
      const Integer value = next.value + factor.value;
      if (own > 0 && sum[own - 1].value < value) {
        sum[--place] = sum[--own];
        continue;
      }
      Ways ways = static_cast<Ways>(next.count) * static_cast<Ways>(factor.count);
      if (own > 0 && sum[own - 1].value == value) ways += sum[--own].count;
      sum[--place] = {value, static_cast<Integer>(Count<Integer>{spectra.modulus}.reduced(ways))};
      --added;
    }
    return total;
  }
};

// Calls visit(body, count, terms per call) for each kernel in order, as for a Draw. Partial spectra
// are added up by further steps with one input.
template <class Visitor>
void visit_bodies(SpectrumStep spectra, Size enough_calls, const Visitor& visit) {
  constexpr Size kFewestPerSplit = 8;
  NarrowStep& step = spectra.step;
  void* const result = step.buffers.values;
  const Size outputs = step.outputs.count();
  const Size result_bytes = outputs * spectra.levels * 2 * size_of(step.dtype);
  while (true) {
    const double merges = real(step.k.size) * real(spectra.shorter);
    const Size most = min(enough_calls / outputs, spectra.scratch_bytes / result_bytes * 7 / 8);
    const auto wanted = static_cast<Size>(max(min(real(most), merges / kFewestPerSplit), 1.0));
    const Size of_k = min(wanted, step.k.size);
    const Size splits = wanted / of_k * of_k;
    step.buffers.values = splits == 1 ? result : spectra.scratch;
    const auto in = [&]<class Integer>(Integer) {
      visit(AddingSpectra<Integer>{spectra, outputs, of_k, splits / of_k}, splits * outputs,
            merges / real(splits) * real(spectra.levels));
    };
    step.dtype == Dtype::kInt32 ? in(int{}) : in(Size{});
    if (splits == 1) return;

    step.has_one_input = true;
    step.buffers.a = spectra.scratch;
    step.k = {splits, {outputs, 0}};
    step.outputs = {};
    step.outputs.append(outputs, {1, 0});
    spectra.rooms[0] = spectra.levels;
    spectra.shorter = 1;
    spectra.scratch += splits * result_bytes;
    spectra.scratch_bytes -= splits * result_bytes;
  }
}

}  // namespace tropical::network
