// Compiled for each instruction set. A vector holds neighbouring columns of a message.
#include "bound/cpu/messages.h"
#include "platform/cpu/vector_scoring.h"

namespace tropical::cpu {
namespace {

using Doubles = Vector<double>;
constexpr int kColumns = kLanes<double>;
static_assert(2 * kColumns <= bound::Message::kWindow);

// Reads an operand's entries for a vector of columns. They mostly lie within two vectors.
class Gather {
 public:
  TT_INLINE void prepare(const int* offsets) {
    offsets_ = offsets;
    first_ = offsets[0];
    is_near_ = false;
#ifdef __AVX2__
    const auto whole = resize<Size>(load<int, kColumns>(offsets)) - first_;
    is_near_ = bits((whole < 0) | (whole >= 2 * kColumns)) == 0;
    lanes_ = kColumns == 8 ? whole : (whole << 1) | (((whole << 1) + 1) << 32);
#endif
  }

  TT_INLINE Doubles from(const double* data) const {
    if (is_near_) {
      [[maybe_unused]] const double* const first = data + first_;
#if defined(__AVX512F__)
      return _mm512_permutex2var_pd(load<double>(first), lanes_, load<double>(first + kColumns));
#elif defined(__AVX2__)
      const auto from_vector = [&](const double* own) TT_INLINE_LAMBDA {
        return Doubles(_mm256_permutevar8x32_ps(load<float>(own), lanes_));
      };
      return _mm256_blendv_pd(from_vector(first), from_vector(first + kColumns),
                              Doubles(lanes_ << 60));
#endif
    }
    Doubles entries;
    for (int lane = 0; lane < kColumns; ++lane) entries[lane] = data[offsets_[lane]];
    return entries;
  }

 private:
  [[maybe_unused]] Vector<Size> lanes_;  // With AVX2 each half of a lane picks a half of a double.
  const int* offsets_;
  int first_;
  bool is_near_;
};

template <int Operands, class Reducer>
void compute_rows(const bound::Workspace& space, const bound::Message& message, int first, int end,
                  const Reducer reducer) {
  constexpr int kVectorsAtOnce = 256 / kColumns;
  const int* const offsets = space.offsets;
  for (int start = 0; start < message.columns; start += kVectorsAtOnce * kColumns) {
    const int vectors =
        min(kVectorsAtOnce, static_cast<int>(ceil_div(message.columns - start, kColumns)));
    // The last vector moves back to overlap its neighbour.
    const auto column_of = [&, last = message.columns - kColumns](int vector)
                               TT_INLINE_LAMBDA { return min(start + vector * kColumns, last); };
    Gather gathers[kVectorsAtOnce][Operands];
    for (int vector = 0; vector < vectors; ++vector) {
      for (int at = 0; at < Operands; ++at) {
        gathers[vector][at].prepare(offsets + message.operands[at].columns + column_of(vector));
      }
    }
    for (int row = first; row < end; ++row) {
      double* const results = space.arena + message.result + Size{row} * message.columns;
      Doubles states[kVectorsAtOnce];
      for (int term = 0; term < message.terms; ++term) {
        const double* data[Operands];
        for (int at = 0; at < Operands; ++at) {
          const bound::Message::Operand& own = message.operands[at];
          data[at] = space.arena + own.data + offsets[own.rows + row] + offsets[own.terms + term];
        }
        for (int vector = 0; vector < vectors; ++vector) {
          Doubles sum = gathers[vector][0].from(data[0]);
#pragma GCC unroll 8
          for (int at = 1; at < Operands; ++at) sum += gathers[vector][at].from(data[at]);
          term == 0 ? void(states[vector] = sum) : reducer.merge(states[vector], sum);
        }
      }
      for (int vector = 0; vector < vectors; ++vector) {
        store(results + column_of(vector), states[vector]);
      }
    }
  }
}

template <int Operands = 1, class Reducer>
void with_operands(const bound::Workspace& space, const bound::Message& message, int first, int end,
                   const Reducer& reducer) {
  if (message.operand_count == Operands) {
    compute_rows<Operands>(space, message, first, end, reducer);
  } else if constexpr (Operands < bound::Message::kMostOperands) {
    with_operands<Operands + 1>(space, message, first, end, reducer);
  }
}

}  // namespace

template <Isa>
void message_rows(const bound::Workspace& space, const bound::Message& message, int first,
                  int end) {
  if (message.columns >= kColumns && message.operand_count > 0) {
    return space.visit_reducer<VectorScoring<Plus, double, false>>(
        [&](const auto& reducer) { with_operands(space, message, first, end, reducer); });
  }
  space.visit_reducer([&](const auto& reducer) {
    for (int row = first; row < end; ++row) {
      for (int column = 0; column < message.columns; ++column) {
        message.compute(reducer, space.arena, space.offsets, row, column);
      }
    }
  });
}

template void message_rows<Isa::TT_ISA>(const bound::Workspace&, const bound::Message&, int, int);

}  // namespace tropical::cpu
