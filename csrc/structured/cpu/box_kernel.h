// Reduces boxes on the CPU, a term at a time.
#pragma once

#include "structured/boxes.h"

namespace tropical::cpu {

template <class Reduction, class Boxes>
void reduce_boxes(const typename Reduction::Arrays& arrays, const Boxes& boxes,
                  structured::Interval results) {
  const Reduction reduction(arrays);
  for (Size result = results.begin; result < results.end; ++result) {
    const structured::Box box = boxes.box(result);
    reduction.store(box.corner, reduce_box(reduction, box, boxes.steps), box.first_k());
  }
}

}  // namespace tropical::cpu
