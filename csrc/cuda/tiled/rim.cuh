// A tile's rim: up to kRim more rows, columns and terms, which would otherwise take a whole further
// tile or slab. The rim's lines follow the tile's own in each stage, and its terms lie in the
// padding of the last slab. Each thread takes about one of the rim's outputs for each of its lines.
// Their scores wait in shared memory between slabs, which leaves the registers to the main loops.
#pragma once

#include "index_search.cuh"

namespace tropical::cuda {

template <class Words, class Tile>
class RimmedPipeline : public Pipeline<Tile> {
  using Score = typename Words::Score;
  using Word = typename Tile::Word;
  static constexpr int kSide = Tile::kRows;
  static constexpr int kWidth = kVectorWidth<Word>;
  static constexpr int kUnrolledVectors = Tile::kHasIndices ? 2 : 4;  // As the registers allow.
  static_assert(Tile::kColumns == kSide && Tile::kRim == kWidth && Words::kInPlace);

 public:
  __device__ RimmedPipeline(const TiledLaunch& launch, const TileNumber& tile, int lanes,
                            Word* stages)
      : Pipeline<Tile>(launch, tile, lanes, stages),
        scoring_{launch.pass.minimizes},
        places_((this->a.rim() + this->b.rim()) * kSide +
                (this->b.rim() > 0 ? this->a.rim() * Tile::kRim : 0)) {
    each_place([&](int place, int, int) { state(place) = {lowest<Word>(), 0}; });
  }

  // A barrier: the whole block must call it.
  __device__ void advance() {
    fold_rim<Tile::kDepth>(this->entries(), 0, this->slab() * Tile::kDepth);
    Pipeline<Tile>::advance();
  }

  // After the last slab: folds the rim's terms into all outputs, and writes the rim's own.
  __device__ void finish(Accumulator<Tile>& accumulator, const Pass& pass, Size batch) {
    if (const int terms = this->rim_terms(); terms > 0) {
      accumulator.template fold_padding<Words>(scoring_, this->last_slab(), this->slab(), terms);
      fold_rim<kWidth>(this->last_slab(), Tile::kDepth, this->slab() * Tile::kDepth);
    }
    each_place([&](int place, int row, int column) {
      if (!this->a.owns_with_rim(row) || !this->b.owns_with_rim(column)) return;
      Winner<Score> winner = state(place);
      if constexpr (Tile::kHasIndices) {
        search_vectors<Words>(scoring_, this->a.template read<false>(row, winner.k),
                              this->b.template read<false>(column, winner.k), winner.score,
                              winner.k, winner.k);
      }
      const Size i = this->a.first_line() + row;
      const Size j = this->b.first_line() + column;
      const Results<typename Words::Scoring> results(pass, pass.product.position(batch, i, j));
      if (results.has_addend())
        winner = results.with_addend(winner, *results.addend_at(batch, i, j));
      results.template store<Tile::kHasIndices>(0, winner);
    });
    // The search overwrites the stages.
    if constexpr (Tile::kHasIndices) __syncthreads();
  }

 private:
  // A winner's k is that of the vector which holds its term.
  static __device__ Winner<Score>& state(int place) {
    __shared__ __align__(8) Winner<Score> states[Tile::kRim * (2 * kSide + Tile::kRim)];
    return states[place];
  }

  // Calls visit(place, row, column). Places run along the rim's rows, its columns, then its corner,
  // whose rows are as wide as the widest rim.
  template <class Visitor>
  __device__ void each_place(const Visitor& visit) const {
    const int rows = this->a.rim();
    const int lines = rows + this->b.rim();
#pragma unroll 1
    for (int place = turn_of_thread<Tile>(this->slab()); place < places_; place += Tile::kThreads) {
      const int line = static_cast<unsigned>(place) / kSide;
      const int along = static_cast<unsigned>(place) % kSide;
      const bool in_corner = line == lines;
      const int row = line < rows ? kSide + line : in_corner ? kSide + along / Tile::kRim : along;
      const int column =
          line < rows ? along : kSide + (in_corner ? along % Tile::kRim : line - rows);
      visit(place, row, column);
    }
  }

  template <int Terms>
  __device__ void fold_rim(const Word* stage, int first_slot, int first_k) const {
    each_place([&](int place, int row, int column) {
      const Word* x = stage + this->a.slot_of(row) + first_slot;
      const Word* y = stage + kSide * Tile::kPitch + this->b.slot_of(column) + first_slot;
      Winner<Score> best = state(place);
#pragma unroll kUnrolledVectors
      for (int k = 0; k < Terms; k += kWidth) {
        const Vector<Word> left = load_vector(x + k);
        const Vector<Word> right = load_vector(y + k);
        const auto term = [&](int e) {
          return Words::term(scoring_, left.entries[e], right.entries[e ^ 1], 0);
        };
        const Score most = larger(larger(term(0), term(1)), larger(term(2), term(3)));
        if constexpr (Tile::kHasIndices) assign_if(beats(most, best.score), best.k, first_k + k);
        best.score = larger(best.score, most);
      }
      state(place) = best;
    });
  }

  typename Words::Scoring scoring_;
  int places_;
};

}  // namespace tropical::cuda
