// Draws the states of the labels that one step of a network sums over, once those of its result
// are drawn. Each of the step's terms is as likely as its weight.
#pragma once

#include "arrays.h"

namespace tropical::sums {

struct DrawnLabel {
  Size size;
  Size a;  // Its strides in the step's inputs.
  Size b;
  Size place;  // Its row of states, or, if it is a label of the output, its stride there.
  bool is_open;
};

struct Draw {
  static constexpr int kMostLabels = 80;

  const void* a;
  const void* b;  // If null, zeros.
  // Until a label is drawn, its row holds the bits of doubles that are uniform from 0 to 1.
  Size* states;
  Size columns;  // The samples, times the outputs.
  Size terms;    // Their strides are those of the last label.
  int known;
  int count;
  DrawnLabel labels[kMostLabels];  // The known ones, then the summed ones from the outermost.
};

template <class S>
struct Drawing {
  Draw draw;

  TT_INLINE void operator()(Size column) const {
    Size* const states = draw.states + column;
    Size in_a = 0;
    Size in_b = 0;
    TT_KEEP_ROLLED
    for (int i = 0; i < draw.known; ++i) {
      const DrawnLabel& label = draw.labels[i];
      const Size state =
          label.is_open ? column / label.place % label.size : states[label.place * draw.columns];
      in_a += state * label.a;
      in_b += state * label.b;
    }
    const auto uniform = bit_cast<double>(states[draw.labels[draw.known].place * draw.columns]);
    Size chosen = choose(in_a, in_b, uniform);
    TT_KEEP_ROLLED
    for (int i = draw.count; i-- > draw.known; chosen /= draw.labels[i].size) {
      states[draw.labels[i].place * draw.columns] = chosen % draw.labels[i].size;
    }
  }

 private:
  TT_INLINE ExactSum<S> term(Size in_a, Size in_b, Size k) const {
    const DrawnLabel& last = draw.labels[draw.count - 1];
    return ExactSum<S>::of(static_cast<const S*>(draw.a)[in_a + k * last.a],
                           entry_or<S>(static_cast<const S*>(draw.b), in_b + k * last.b, 0));
  }

  // What rounding leaves over goes to the last term that has any weight.
  TT_INLINE Size choose(Size in_a, Size in_b, double uniform) const {
    auto total = LogSum<S>::empty();
    for (Size k = 0; k < draw.terms; ++k) {
      total.add(term(in_a, in_b, k));
      total.scaled.settle();
    }
    double left = uniform * total.scaled.total();
    Size chosen = 0;
    for (Size k = 0; k < draw.terms && left >= 0; ++k) {
      const S weight = quick_exponential(term(in_a, in_b, k).minus(total.shift));
      if (weight > 0) chosen = k;
      left -= weight;
    }
    return chosen;
  }
};

}  // namespace tropical::sums
