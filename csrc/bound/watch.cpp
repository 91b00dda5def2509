#include "bound/watch.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>

namespace tropical::bound {
namespace {

constexpr double kSecondsToFreeBlock = 1e-7;  // Where each misses the cache.
constexpr double kSecondsToFreeByte = 5e-11;
// A smaller block is likely to fit where others were freed.
constexpr double kLargeBytes = 1 << 12;

}  // namespace

Watch::Watch(double seconds, double most_work, double most_bytes, double& stop)
    : seconds_(seconds),
      most_work_(most_work),
      most_bytes_(most_bytes),
      slack_(most_bytes / 16),
      stop_(stop) {
  current_ = this;
}

Watch::~Watch() {
  release_idle_memory();
  current_ = nullptr;
}

void Watch::look() {
  const std::chrono::duration<double> passed = Clock::now() - start_;
  const double ending = real(blocks_) * kSecondsToFreeBlock + bytes_ * kSecondsToFreeByte;
  is_late_ = passed.count() + ending > 0.8 * seconds_;
  if (is_enforced_ && (passed.count() + ending > seconds_ || stop_.load() != 0)) throw Stopped();
}

void Watch::take(double bytes) {
  if (is_enforced_ && bytes > spare_bytes()) throw OutOfMemory("the search is at its limit");
  tick(16 + static_cast<Size>(bytes / 8));
  ++blocks_;
  bytes_ += bytes;
  if (bytes < kLargeBytes) idle_bytes_ = max(idle_bytes_ - bytes, 0.0);
  if (bytes_ + idle_bytes_ > most_bytes_) release_idle_memory();
}

void Watch::give_back(double bytes, void* block, size_t length) noexcept {
  // Even malloc_trim leaves up to so much at the end of a thread's heap.
  constexpr double kMostKeptByMalloc = 1 << 26;
  constexpr size_t kLengthWorthDropping = 1 << 14;
  --blocks_;
  bytes_ -= bytes;
  idle_bytes_ += bytes;
  if (length < kLengthWorthDropping || slack_ >= kMostKeptByMalloc) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, block, length) == nullptr) return;
  length -= length % page;
  if (madvise(block, length, MADV_DONTNEED) == 0) idle_bytes_ -= static_cast<double>(length);
}

// malloc keeps freed pages, and maps new ones for a block that fits in none of its holes.
void Watch::release_idle_memory() {
  constexpr double kBytesWorthReleasing = 1 << 20;
  if (idle_bytes_ < max(slack_, kBytesWorthReleasing)) return;
  idle_bytes_ = 0;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace tropical::bound
