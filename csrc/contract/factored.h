// Computes a reduction in the log semiring as a real matrix product (see factors.h). Outputs for
// which that is too inexact are then repaired term by term.
#pragma once

#include "contract/factors.h"
#include "contract/layout.h"
#include "contract/log_reductions.h"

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

template <class S, class Kernels>
class Factored {
  using Real = typename Kernels::template Real<S>;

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
    pack_operands(reduction.a, nullptr, reduction.b, nullptr, Range<S>::kScale, Range<S>::kFloor);
    const S least = Range<S>::kLeastTrusted * static_cast<S>(panels_.shape.terms);
    finish(FinishValues<S, Real>{multiplied(), shifts_, reduction.outputs, repairs_, least});
    reduction.repairs = repairs_;
    kernels_.reduce(reduction, layout_);
  }

  void run(OntoOutputs<S> reduction) {
    constexpr S kScale = Range<S>::kScaleOfWeights;
    reduction.repairs = repairs_;
    pack_operands(reduction.a, reduction.x, reduction.b, reduction.y, kScale, 0);
    finish(FinishWeights<S, Real, OutputFactor<S>, kOutput>{
        multiplied(), {reduction, shifts_}, reduction, 1 / kScale / kScale});
    reduction.accumulates = true;
    kernels_.reduce(reduction, layout_);
  }

  void run(OntoOperand<S> reduction) {
    reduction.repairs = repairs_;
    pack(OutputFactor<S>{reduction, shifts_}, panels_.left, left_entries());
    pack(OperandFactor<S>{reduction.b, shifts_.of_b, reduction.y, 1, 0}, panels_.right,
         mirrored(right_entries()));
    finish(FinishWeights<S, Real, OperandFactor<S>, kX>{
        multiplied(), {reduction.a, shifts_.of_a, nullptr, 1, 0}, reduction, 1});
    reduction.accumulates = true;
    kernels_.reduce(reduction, layout_);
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
    repairs_ = {take<unsigned char>(count_of(having(dimensions, kOutput))), take<int>(1)};
    shifts_ = {take<S>(make_contiguous(dimensions, kShiftOfA, {kOutput, kX})),
               take<S>(make_contiguous(dimensions, kShiftOfB, {kOutput, kY}))};
    kernels_.reduce_strided(LineMaxima<S>{{}, a, shifts_.of_a, repairs_},
                            Layout(having(dimensions, kX), kShiftRoles));
    kernels_.reduce_strided(LineMaxima<S>{{}, b, shifts_.of_b, {}},
                            Layout(having(mirrored(dimensions), kX), kShiftRoles));
    return dimensions;
  }

  Dimensions left_entries() const {
    return layout_.matrices(kTerms, kRows, panels_.shape.row_pitch());
  }
  Dimensions right_entries() const {
    return layout_.matrices(kTerms, kColumns, panels_.shape.column_pitch());
  }

  template <class Factor>
  void pack(const Factor& factor, Real* panel, const Dimensions& entries) {
    const Array source = is_same_v<Factor, OutputFactor<S>> ? kOutput : kA;
    kernels_.copy(Packing<Factor, Real>{factor, panel}, entries, source, kScratch);
  }

  void pack_operands(const S* a, const S* x, const S* b, const S* y, S scale, S floor) {
    pack(OperandFactor<S>{a, shifts_.of_a, x, scale, floor}, panels_.left, left_entries());
    pack(OperandFactor<S>{b, shifts_.of_b, y, scale, floor}, panels_.right,
         mirrored(right_entries()));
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
