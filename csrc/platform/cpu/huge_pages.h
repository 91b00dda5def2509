#pragma once

#include <sys/mman.h>

#include <memory>

namespace tropical::cpu {

// For a large array that will be written whole. In small pages, its faults take longer than that.
inline void prefer_huge_pages(void* start, size_t bytes) {
  constexpr size_t kHugePage = 1 << 21;
  if (std::align(kHugePage, kHugePage, start, bytes)) madvise(start, bytes, MADV_HUGEPAGE);
}

}  // namespace tropical::cpu
