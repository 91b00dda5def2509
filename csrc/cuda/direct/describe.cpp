// Turns a plan for the direct kernel into the steps that its threads take.
#include "../passes.h"

namespace tropical::cuda {
namespace {

Share share(Size length, Size teams) { return {static_cast<int>(length / teams), length % teams}; }

Step step_along(const Product& product, const DirectPlan& plan, Axis axis, Size places) {
  const Size batches = axis == Axis::kBatches ? places * plan.batch_teams : 0;
  const Size rows = axis == Axis::kRows ? places * plan.row_teams : 0;
  const Size columns = axis == Axis::kColumns ? places * plan.column_teams : 0;
  const Size a = product.a.batch.offset(batches) + product.a.offset(rows, 0);
  const Size b = product.b.batch.offset(batches) + product.b.offset(columns, 0);
  const bool x_is_a = plan.long_side != Axis::kColumns;
  return {x_is_a ? a : b, x_is_a ? b : a,
          product.addend.batch.offset(batches) + product.addend.offset(rows, columns),
          product.position(batches, rows, columns)};
}

}  // namespace

DirectLaunch describe_direct(const Pass& pass, const DirectPlan& plan) {
  const Product& product = pass.product;
  const bool x_is_a = plan.long_side != Axis::kColumns;
  const bool by_columns = plan.order == Order::kByColumns;
  const auto in_round = [&](Axis axis) { return axis == plan.round_axis ? plan.side(axis) : 0; };
  return {.pass = pass,
          .plan = plan,
          .inner = Divisor(by_columns ? plan.row_teams : plan.column_teams),
          .outer = Divisor(by_columns ? ceil_div(plan.column_teams, 1 << plan.run_bits)
                                      : plan.row_teams),
          .batches = share(product.batches, plan.batch_teams),
          .rows = share(product.a.lines, plan.row_teams),
          .columns = share(product.b.lines, plan.column_teams),
          .along = step_along(product, plan, plan.long_side, 1),
          .across = step_along(product, plan, Axis::kColumns, 1),
          .round = step_along(product, plan, plan.round_axis, plan.side(plan.round_axis)),
          .in_round = arrange(plan.long_side, in_round(Axis::kBatches), in_round(Axis::kRows),
                              in_round(Axis::kColumns)),
          .x_k_step = plan.teams.size() * (x_is_a ? product.a : product.b).k_stride,
          .y_k_step = plan.teams.size() * (x_is_a ? product.b : product.a).k_stride};
}

}  // namespace tropical::cuda
