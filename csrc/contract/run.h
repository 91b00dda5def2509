// Turns a job into reductions, for either device. Its Kernels have:
//   Workspace workspace
//   reduce(reduction, layout, user)    and reduce_strided, which never takes tiles. `user` is an
//                                      optional UserReduction
//   copy(body, dimensions, from, to)   calls body.write(at, body.read(at)), in an order that suits
//                                      reading the array `from` and writing `to`
//   visit_real<S>(layout, visit)       calls visit(Real{}), with the type that its panels hold
//   multiply(panels), split_terms<Real>(shape) and kCosts<S>, for factored.h
//   sifts(layout) and sift(reduction, layout, sieve), for sifting.h
#pragma once

#include <utility>

#include "contract/factored.h"
#include "reducers/all.h"

namespace tropical::contract {

// Half precision is widened first, so that the reductions need no version for it.
template <class Kernels>
Job with_a_widened(Job job, Kernels& kernels) {
  auto* const copy =
      kernels.workspace.template take<float>(make_contiguous(job.dimensions, kScratch, {kA}));
  kernels.copy(Widening<float>{{const_cast<void*>(job.a), job.dtype}, copy},
               having(job.dimensions, kA), kA, kScratch);
  for (auto& [size, stride] : job.dimensions) stride.of[kA] = std::exchange(stride.of[kScratch], 0);
  job.a = copy;
  return job;
}

// `users` names the reduction's counterpart in a user's semiring, whose terms do not factor.
template <class S, class Reduction, class Kernels>
void factor_or_reduce(const Reduction& reduction, const char* users, const Job& job, Roles roles,
                      Kernels& kernels) {
  const Layout layout(job.dimensions, roles);
  if (job.user.semiring != nullptr) return kernels.reduce(reduction, layout, {job.user, users});
  kernels.template visit_real<S>(layout, [&]<class Real>(Real) {
    std::optional<Factored<S, Real, Kernels>> factored;
    try {
      if (Factored<S, Real, Kernels>::is_worthwhile(layout, kernels)) {
        factored.emplace(kernels, job.dimensions, roles, reduction.a, reduction.b);
      }
    } catch (const OutOfMemory&) {
      kernels.workspace.most_bytes = 0;
    }
    factored ? factored->run(reduction) : kernels.reduce(reduction, layout);
  });
}

template <class S, class Kernels>
void run_in_log(const Job& job, Kernels& kernels) {
  const auto floats = [](const void* data) { return static_cast<S*>(const_cast<void*>(data)); };
  S* const a = floats(job.a);
  auto* const normalizers = static_cast<Normalizer<S>*>(job.normalizers);
  const WeightsReduction<S> weights{{},
                                    a,
                                    floats(job.b),
                                    normalizers,
                                    floats(job.x),
                                    floats(job.y),
                                    floats(job.z),
                                    floats(job.result),
                                    job.accumulates};
  if (job.kind == JobKind::kReduce) {
    const Outputs<S> outputs{{job.result, job.dtype}, normalizers, {floats(job.c), job.dtype}};
    factor_or_reduce<S>(LogReduction<S>{{{}, {}, a, weights.b}, outputs}, "UserLogReduction", job,
                        kOntoOutputRoles, kernels);
  } else if (job.kind == JobKind::kOntoOutputs) {
    factor_or_reduce<S>(OntoOutputs<S>{weights}, "UserOntoOutputs", job, kOntoOutputRoles, kernels);
  } else {
    factor_or_reduce<S>(OntoOperand<S>{weights}, "UserOntoOperand", job, kOntoOperandRoles,
                        kernels);
  }
}

template <class Kernels>
void run_on(Kernels& kernels, Job job) {
  if (job.reducer >= kFirstNamedReducer) {
    return visit_type(NamedReducers{}, job.reducer - kFirstNamedReducer, [&]<class R>(R) {
      using Entry = typename R::Entry;
      kernels.reduce(ProductReduction<R>{{},
                                         with_parameter<R>(job.parameter),
                                         static_cast<const Entry*>(job.a),
                                         static_cast<const Entry*>(job.b),
                                         static_cast<Entry*>(job.result),
                                         job.accumulates},
                     Layout(job.dimensions, kOntoOutputRoles));
    });
  }
  if (job.dtype == Dtype::kFloat64) return run_in_log<double>(job, kernels);
  if (job.dtype != Dtype::kFloat32) {
    for (int side = 0; side < 2; ++side) job = with_a_widened(job, kernels).mirrored();
  }
  run_in_log<float>(job, kernels);
}

}  // namespace tropical::contract
