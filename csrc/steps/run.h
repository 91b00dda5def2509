// Describes a schedule's steps to the kernels that find a winning term.
#pragma once

#include "binding.h"
#include "narrow.h"
#include "walk.h"

namespace tropical::steps {

class Run : public Binding {
 public:
  Run(const Network& network, const Path& path, const Rules& rules, int semiring, UserTerms user,
      Dtype dtype, Memory memory);

  NarrowStep narrow_step(const Step& step) const;
  Product product(const Step& step) const;
  void walk(const std::function<void(const Walk&)>& follow) const;

 private:
  int semiring_of(const Step& step) const;
  UserTerms user_of(const Step& step) const;
  Indices indices_of(const Step& step) const;

  int semiring_;
  UserTerms user_;
  Dtype dtype_;
};

}  // namespace tropical::steps
