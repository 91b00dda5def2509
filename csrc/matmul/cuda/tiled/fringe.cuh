// A tile's fringe: up to kFringe more rows, columns and terms, which would otherwise take a whole
// further tile or slab. The fringe's lines follow the tile's own in each stage, and its terms lie
// in the padding of the last slab. Each thread takes about one of the fringe's outputs for each of
// its lines. Their scores wait in shared memory between slabs, which leaves the registers to the
// main loops.
#pragma once

#include "matmul/cuda/epilogue.cuh"
#include "matmul/cuda/tiled/accumulator.cuh"
#include "matmul/cuda/tiled/pipeline.cuh"
#include "matmul/cuda/tiled/words.cuh"

namespace tropical::cuda {

template <class Words, class Tile>
class FringedPipeline : public Pipeline<Tile> {
  using Score = typename Words::Score;
  using Word = typename Tile::Word;
  static constexpr int kSide = Tile::kSide;
  static constexpr int kWidth = kVectorWidth<Word>;
  static_assert(Tile::kFringe == kWidth && Words::kInPlace);

 public:
  __device__ FringedPipeline(const TiledLaunch& launch, const TileNumber& tile, int lanes,
                             Word* stages)
      : Pipeline<Tile>(launch, tile, lanes, stages),
        scoring_{launch.pass.minimizes},
        places_((this->a.fringe() + this->b.fringe()) * kSide +
                (this->b.fringe() > 0 ? this->a.fringe() * Tile::kFringe : 0)) {
    each_place([&](int place, int, int) { state(place) = {lowest<Word>(), 0}; });
  }

  // A barrier: the whole block must call it.
  __device__ void advance() {
    reduce_fringe(this->entries(), this->slab() * Tile::kDepth);
    Pipeline<Tile>::advance();
  }

  // After the last slab: adds the fringe's terms to all outputs, and writes the fringe's own.
  __device__ void finish(Accumulator<Tile>& accumulator, const Pass& pass, Size batch) {
    const int terms = this->fringe_terms();
    accumulator.template reduce_padding<Words>(scoring_, this->last_slab(), this->slab(), terms);
    each_place([&](int place, int row, int column) {
      if (!this->a.owns_with_fringe(row) || !this->b.owns_with_fringe(column)) return;
      Winner<Score> winner = state(place);
      const Word* x = row_in(this->last_slab(), row) + Tile::kDepth;
      const Word* y = column_in(this->last_slab(), column) + Tile::kDepth;
#pragma unroll 1
      for (int k = 0; k < terms; ++k) {
        const Score term = Words::term(scoring_, x[k], y[k ^ 1], 0);
        if (beats(term, winner.score)) winner = {term, this->slab() * Tile::kDepth + k};
      }
      const Size i = this->a.first_line() + row;
      const Size j = this->b.first_line() + column;
      store_winner<typename Words::Scoring, Tile::kHasIndices>(
          pass, pass.product.position(batch, i, j), winner,
          addend_at<Word>(pass.product, batch, i, j));
    });
  }

 private:
  static __device__ Winner<Score>& state(int place) {
    __shared__ __align__(8) Winner<Score> states[Tile::kFringe * (2 * kSide + Tile::kFringe)];
    return states[place];
  }

  // Calls visit(place, row, column). Places run along the fringe's rows, its columns, then its
  // corner, whose rows are as wide as the widest fringe.
  template <class Visitor>
  __device__ void each_place(const Visitor& visit) const {
    const int rows = this->a.fringe();
    const int lines = rows + this->b.fringe();
#pragma unroll 1
    for (int place = turn_of_thread<Tile>(this->slab()); place < places_; place += Tile::kThreads) {
      const int line = static_cast<unsigned>(place) / kSide;
      const int along = static_cast<unsigned>(place) % kSide;
      const int row = line < rows ? kSide + line : along;
      const int column = line < rows ? along : kSide + line - rows;
      const bool in_corner = line == lines;
      visit(place, in_corner ? kSide + along / Tile::kFringe : row,
            in_corner ? kSide + along % Tile::kFringe : column);
    }
  }

  __device__ void reduce_fringe(const Word* stage, int first_k) const {
    each_place([&](int place, int row, int column) {
      const Word* x = row_in(stage, row);
      const Word* y = column_in(stage, column);
      Winner<Score> best = state(place);
#pragma unroll
      for (int start = 0; start < Tile::kDepth; start += kShortLoop) {
        Score terms[kShortLoop];
#pragma unroll
        for (int k = 0; k < kShortLoop; k += kWidth) {
          const Vector<Word> left = load_vector(x + start + k);
          const Vector<Word> right = load_vector(y + start + k);
#pragma unroll
          for (int e = 0; e < kWidth; ++e) {
            terms[k + e] = Words::term(scoring_, left.entries[e], right.entries[e ^ 1], 0);
          }
        }
        // Two chains halve the time that the block waits for this warp.
        Score most[2] = {terms[0], terms[1]};
#pragma unroll
        for (int k = 2; k < kShortLoop; ++k) most[k % 2] = maximum(most[k % 2], terms[k]);
        const Score top = maximum(most[0], most[1]);
        if (Tile::kHasIndices && beats(top, best.score)) {
          int first = kShortLoop - 1;
#pragma unroll
          for (int k = kShortLoop - 2; k >= 0; --k) {
            assign_if(Words::accounts_for(terms[k], top), first, k);
          }
          best.k = first_k + start + first;
        }
        best.score = maximum(best.score, top);
      }
      state(place) = best;
    });
  }

  static __device__ const Word* row_in(const Word* stage, int row) {
    return stage + row * Tile::kPitch;
  }
  static __device__ const Word* column_in(const Word* stage, int column) {
    return stage + Tile::kFirstColumnSlot + column * Tile::kPitch;
  }

  typename Words::Scoring scoring_;
  int places_;
};

}  // namespace tropical::cuda
