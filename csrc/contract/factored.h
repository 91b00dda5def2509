// Computes a reduction in the log semiring as a real matrix product (see factors.h). Outputs for
// which that is too inexact are then repaired term by term.
#pragma once

#include "contract/factors.h"
#include "contract/layout.h"
#include "contract/sifting.h"

namespace tropical::contract {

// Rough times on a device, in nanoseconds.
struct Costs {
  double exact_term;
  double real_term;
  double packed_entry;
  double launches;

  constexpr double of_factoring(double entries, double terms) const {
    return launches + entries * packed_entry + terms * real_term;
  }
};

template <class S, class Real, class Kernels>
class Factored {
  using Range = contract::Range<S, Real>;
  using Factor = typename Range::Factor;
  using Operand = ShiftedOperand<S>;
  using OfOperand = OperandFactor<S, Real>;
  using OfOutput = OutputFactor<S, Real>;

 public:
  static bool is_worthwhile(const Layout& layout, const Kernels& kernels) {
    const PanelShape shape = shape_of(layout, kernels);
    const double entries = real(shape.left_entries()) + real(shape.right_entries()) +
                           real(shape.split_entries()) * real(shape.splits());
    const double terms = real(shape.batches * shape.rows * shape.columns) * real(shape.terms);
    const double shifts = real(shape.batches * (shape.rows + shape.columns + shape.terms));
    // The + 1 covers the byte that marks each output for repair: there are fewer outputs than
    // entries.
    if (!kernels.workspace.has_room(entries * (sizeof(Real) + 1) + shifts * sizeof(S)))
      return false;
    if (kernels.workspace.method) return kernels.workspace.method == Method::kFactored;
    const Costs costs = Kernels::template kCosts<S>;
    return costs.of_factoring(entries, terms) < terms * costs.exact_term;
  }

  Factored(Kernels& kernels, Dimensions dimensions, Roles roles, const S* a, const S* b)
      : kernels_(kernels), layout_(with_shifts(dimensions, a, b), roles) {
    const PanelShape shape = shape_of(layout_, kernels);
    panels_ = {shape, take<Real>(shape.left_entries()), take<Real>(shape.right_entries()),
               take<Real>(shape.splits() * shape.split_entries())};
  }

  void run(LogReduction<S> reduction) {
    reduction.repairs = repairs_;
    const Operand a{reduction.a, shifts_.of_a, nullptr};
    const Operand b{reduction.b, shifts_.of_b, nullptr};
    pack_operands(a, b, Range::kScale, Range::kFloor);
    const Factor least = Range::kLeastTrusted * static_cast<Factor>(panels_.shape.terms);
    finish(FinishValues<S, Real>{multiplied(), shifts_, reduction.outputs, repairs_, least});
    repair(reduction, OperandScore<S>{a}, b);
  }

  void run(OntoOutputs<S> reduction) {
    constexpr Factor kScale = Range::kScaleOfWeights;
    reduction.repairs = repairs_;
    const Operand a{reduction.a, shifts_.of_a, reduction.x};
    const Operand b{reduction.b, shifts_.of_b, reduction.y};
    pack_operands(a, b, kScale, 0);
    finish(FinishWeights<S, Real, OfOutput, kOutput>{
        multiplied(), {reduction, shifts_}, reduction, 1 / kScale / kScale});
    reduction.accumulates = true;
    repair(reduction, OperandScore<S>{a}, b);
  }

  void run(OntoOperand<S> reduction) {
    reduction.repairs = repairs_;
    const Operand a{reduction.a, shifts_.of_a, nullptr};
    const Operand b{reduction.b, shifts_.of_b, reduction.y};
    Ceiling* const of_weights = reduction.y == nullptr ? nullptr : &repairs_.findings->weights;
    pack_right(Packing<OfOperand, Real>{{b, 1, 0, of_weights}, panels_.right});
    pack_left(Packing<OfOutput, Real>{{reduction, shifts_}, panels_.left});
    finish(FinishWeights<S, Real, OfOperand, kX>{multiplied(), {a, 1, 0}, reduction, 1});
    reduction.accumulates = true;
    repair(reduction, OutputScore<S>{reduction, shifts_}, b);
  }

 private:
  static PanelShape shape_of(const Layout& layout, const Kernels& kernels) {
    PanelShape shape{layout.count(kBatches), layout.count(kRows), layout.count(kColumns),
                     layout.count(kTerms), 0};
    shape.split_terms = kernels.template split_terms<Real>(shape);
    return shape;
  }

  template <class T>
  T* take(Size count) {
    return kernels_.workspace.template take<T>(count);
  }

  // Finds the maximum of each line of a and b, and adds the strides of those shifts.
  const Dimensions& with_shifts(Dimensions& dimensions, const S* a, const S* b) {
    repairs_ = {take<unsigned char>(count_of(having(dimensions, kOutput))), take<Findings>(1)};
    shifts_ = {take<S>(make_contiguous(dimensions, kShiftOfA, {kOutput, kX})),
               take<S>(make_contiguous(dimensions, kShiftOfB, {kOutput, kY}))};
    kernels_.reduce_strided(LineMaxima<S>{{}, a, shifts_.of_a, repairs_.findings},
                            Layout(having(dimensions, kX), kShiftRoles));
    kernels_.reduce_strided(LineMaxima<S>{{}, b, shifts_.of_b, nullptr},
                            Layout(having(mirrored(dimensions), kX), kShiftRoles));
    return dimensions;
  }

  void pack_left(const auto& body) {
    kernels_.copy(body, layout_.matrices(kTerms, kRows, panels_.shape.row_pitch()),
                  layout_.roles().left_source, kScratch);
  }

  void pack_right(const auto& body) {
    kernels_.copy(body, mirrored(layout_.matrices(kTerms, kColumns, panels_.shape.column_pitch())),
                  kA, kScratch);
  }

  void pack_operands(const Operand& a, const Operand& b, Factor scale, Factor floor) {
    pack_left(Packing<OfOperand, Real>{{a, scale, floor}, panels_.left});
    pack_right(Packing<OfOperand, Real>{{b, scale, floor}, panels_.right});
  }

  // The scores take the place of the factors, which are no longer needed.
  template <class Reduction, class LeftScore>
  void repair(const Reduction& reduction, const LeftScore& of_left, const Operand& b) {
    if (!kernels_.sifts(layout_)) return kernels_.reduce(reduction, layout_);
    const Sieve<S> sieve{panels_.shape,
                         reinterpret_cast<float*>(panels_.left),
                         reinterpret_cast<float*>(panels_.right),
                         panels_.products,
                         shifts_,
                         repairs_.findings};
    pack_left(PackingOfScores<LeftScore>{of_left, sieve.left, repairs_, 0});
    pack_right(PackingOfScores<OperandScore<S>>{{b}, sieve.right, repairs_, 1});
    kernels_.sift(reduction, layout_, sieve);
  }

  Products<Real> multiplied() {
    kernels_.multiply(panels_);
    return {panels_.products, panels_.shape.splits(), panels_.shape.split_entries()};
  }

  template <class Finish>
  void finish(const Finish& body) {
    kernels_.copy(body, layout_.matrices(kRows, kColumns, panels_.shape.column_pitch()), kScratch,
                  layout_.roles().result);
  }

  Kernels& kernels_;
  Shifts<S> shifts_{};
  Repairs repairs_{};
  Layout layout_;
  Panels<Real> panels_{};
};

}  // namespace tropical::contract
