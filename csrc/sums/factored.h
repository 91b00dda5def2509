// Takes a sum by a real matrix product, then repairs term by term what that could not serve.
#pragma once

#include "factors.h"
#include "layout.h"
#include "panels.h"
#include "shifts.h"

namespace tropical::sums {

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

template <class S, class Device>
class Factored {
  using Real = typename Device::template Real<S>;

 public:
  static bool is_worthwhile(const Layout& layout, const Device& device) {
    const PanelShape shape = shape_of(layout, device);
    const double entries = real(shape.left_entries()) + real(shape.right_entries()) +
                           real(shape.split_entries()) * real(shape.splits());
    const double terms = real(shape.batches * shape.rows * shape.columns) * real(shape.terms);
    const double shifts = real(shape.batches * (shape.rows + shape.columns + shape.terms));
    // No panel has fewer entries than there are outputs to mark.
    if (!device.workspace.has_room(entries * (sizeof(Real) + 1) + shifts * sizeof(S))) return false;
    if (device.workspace.method) return device.workspace.method == Method::kFactored;
    const Costs costs = Device::template kCosts<S>;
    return costs.of_factoring(entries, terms) < terms * costs.exact_term;
  }

  Factored(Device& device, Dimensions dimensions, Face face, const S* a, const S* b)
      : device_(device), layout_(with_shifts(dimensions, a, b), face) {
    const PanelShape shape = shape_of(layout_, device);
    panels_ = {shape, take<Real>(shape.left_entries()), take<Real>(shape.right_entries()),
               take<Real>(shape.splits() * shape.split_entries())};
  }

  void run(LogRule<S> rule) {
    pack_operands(rule.a, nullptr, rule.b, nullptr, Range<S>::kScale, Range<S>::kFloor);
    const S least = Range<S>::kLeastTrusted * static_cast<S>(panels_.shape.terms);
    finish(FinishValues<S, Real>{multiplied(), shifts_, rule.outputs, repairs_, least});
    rule.repairs = repairs_;
    device_.sum(rule, layout_);
  }

  void run(OntoOutputs<S> rule) {
    constexpr S kScale = Range<S>::kScaleOfWeights;
    rule.repairs = repairs_;
    pack_operands(rule.a, rule.x, rule.b, rule.y, kScale, 0);
    finish(FinishWeights<S, Real, OutputFactor<S>, kOutput>{
        multiplied(), {rule, shifts_}, rule, 1 / kScale / kScale});
    rule.accumulates = true;
    device_.sum(rule, layout_);
  }

  void run(OntoOperand<S> rule) {
    rule.repairs = repairs_;
    pack(OutputFactor<S>{rule, shifts_}, panels_.left, left_entries());
    pack(OperandFactor<S>{rule.b, shifts_.of_b, rule.y, 1, 0}, panels_.right,
         mirrored(right_entries()));
    finish(FinishWeights<S, Real, OperandFactor<S>, kX>{
        multiplied(), {rule.a, shifts_.of_a, nullptr, 1, 0}, rule, 1});
    rule.accumulates = true;
    device_.sum(rule, layout_);
  }

 private:
  static PanelShape shape_of(const Layout& layout, const Device& device) {
    PanelShape shape{layout.count(kBatches), layout.count(kRows), layout.count(kColumns),
                     layout.count(kTerms), 0};
    shape.split_terms = device.template split_terms<Real>(shape);
    return shape;
  }

  template <class T>
  T* take(Size count) {
    return device_.workspace.template take<T>(count);
  }

  const Dimensions& with_shifts(Dimensions& dimensions, const S* a, const S* b) {
    repairs_ = {take<unsigned char>(count_of(having(dimensions, kOutput))), take<int>(1)};
    shifts_ = {take<S>(make_contiguous(dimensions, kShiftOfA, {kOutput, kX})),
               take<S>(make_contiguous(dimensions, kShiftOfB, {kOutput, kY}))};
    device_.sum_strided(MaximumRule<S>{{}, a, shifts_.of_a, repairs_},
                        Layout(having(dimensions, kX), kShiftFace));
    device_.sum_strided(MaximumRule<S>{{}, b, shifts_.of_b, {}},
                        Layout(having(mirrored(dimensions), kX), kShiftFace));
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
    const Role source = kSame<Factor, OutputFactor<S>> ? kOutput : kA;
    device_.copy(Packing<Factor, Real>{factor, panel}, entries, source, kScratch);
  }

  void pack_operands(const S* a, const S* x, const S* b, const S* y, S scale, S floor) {
    pack(OperandFactor<S>{a, shifts_.of_a, x, scale, floor}, panels_.left, left_entries());
    pack(OperandFactor<S>{b, shifts_.of_b, y, scale, floor}, panels_.right,
         mirrored(right_entries()));
  }

  Products<Real> multiplied() {
    device_.multiply(panels_);
    return {panels_.products, panels_.shape.splits(), panels_.shape.split_entries()};
  }

  template <class Finish>
  void finish(const Finish& body) {
    device_.copy(body, layout_.matrices(kRows, kColumns, panels_.shape.column_pitch()), kScratch,
                 layout_.face().result);
  }

  Device& device_;
  Shifts<S> shifts_{};
  Repairs repairs_{};
  Layout layout_;
  Panels<Real> panels_{};
};

}  // namespace tropical::sums
