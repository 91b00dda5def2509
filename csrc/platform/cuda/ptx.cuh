// Building blocks of kernels, most of them PTX: vector loads, asynchronous copies into shared
// memory, and programmatic dependent launch.
#pragma once

#include "platform/cuda/device.h"

namespace tropical::cuda {

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / kWarpSize; }

// Calls body(0) to body(Count - 1).
template <int Count, class Body>
__device__ __forceinline__ void unrolled(const Body& body) {
#pragma unroll
  for (int i = 0; i < Count; ++i) body(i);
}

template <class T, class Bytes>
__device__ __forceinline__ const T* moved(const T* address, Bytes bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(address) + bytes);
}

template <class T, class Shuffle>
__device__ __forceinline__ T word_by_word(const T& value, const Shuffle& shuffle) {
  struct Words {
    int entries[sizeof(T) / sizeof(int)];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (int& word : words.entries) word = shuffle(word);
  return bit_cast<T>(words);
}

// A block's copy of its kernel's argument. The constant cache would fetch a long one piece by
// piece, as it is used.
template <class Argument>
__device__ __forceinline__ const Argument& in_shared_memory(const Argument& argument) {
  constexpr int kWords = sizeof(Argument) / sizeof(Size);
  __shared__ Size words[kWords];
  for (int i = threadIdx.x; i < kWords; i += blockDim.x) {
    words[i] = reinterpret_cast<const Size*>(&argument)[i];
  }
  __syncthreads();
  return *reinterpret_cast<const Argument*>(words);
}

// Aligned, so that it is loaded and stored in as few instructions as possible.
template <class T, int Width = kVectorWidth<T>>
struct alignas(min<int>(Width * sizeof(T), kVectorBytes)) Vector {
  T entries[Width];
};

template <class T>
__device__ __forceinline__ Vector<T> load_vector(const T* address) {
  return *reinterpret_cast<const Vector<T>*>(address);
}

// The compiler would store the entries of a conditional assignment one by one.
template <class T, int Width>
__device__ __forceinline__ void store_vector(T* address, const Vector<T, Width>& vector) {
  constexpr int kBytes = sizeof vector;
  using Word = conditional_t<(kBytes >= kVectorBytes), int4, conditional_t<kBytes == 8, int2, int>>;
  const auto words = bit_cast<Vector<Word, kBytes / sizeof(Word)>>(vector);
  unrolled<kBytes / sizeof(Word)>(
      [&](int i) { __stwb(reinterpret_cast<Word*>(address) + i, words.entries[i]); });
}

template <class T>
__device__ __forceinline__ T load_read_only(const T* address) {
  if constexpr (sizeof(T) == 1) {
    return bit_cast<T>(__ldg(reinterpret_cast<const signed char*>(address)));
  } else if constexpr (sizeof(T) == 2) {
    return bit_cast<T>(__ldg(reinterpret_cast<const short*>(address)));
  } else {
    return __ldg(address);
  }
}

// The maximum of numbers that are not NaN.
template <class T>
__device__ __forceinline__ T larger_number(T x, T y) {
  if constexpr (is_same_v<T, float>) return fmaxf(x, y);
  return max(x, y);
}

__device__ __forceinline__ void prefetch_into_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

__device__ __forceinline__ unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// An address that stays in its register. Short of registers, the compiler would derive it anew for
// each short loop.
__device__ __forceinline__ unsigned pinned_address(const void* shared) {
  return __shfl_sync(kWholeWarp, shared_address(shared), threadIdx.x % kWarpSize);
}

// Likewise for global memory, where the compiler would add the offset in again for each entry.
template <class T>
__device__ __forceinline__ T* pinned_pointer(T* global) {
  auto address = __cvta_generic_to_global(global);
  asm("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// Loads 4 or 8 bytes, or whole vectors. nvcc 13.0 can hang on a pointer that is made from such an
// address.
template <class T>
__device__ __forceinline__ T load_shared(unsigned address) {
  Vector<int, sizeof(T) / sizeof(int)> words;
  int* const to = words.entries;
  if constexpr (sizeof(T) == sizeof(int)) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(to[0]) : "r"(address) : "memory");
  } else if constexpr (sizeof(T) == sizeof(int2)) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(address)
                 : "memory");
  } else {
    unrolled<sizeof(T) / kVectorBytes>([&](int i) {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[4 * i]), "=r"(to[4 * i + 1]), "=r"(to[4 * i + 2]), "=r"(to[4 * i + 3])
                   : "r"(address + i * kVectorBytes)
                   : "memory");
    });
  }
  return bit_cast<T>(words);
}

// Before sm_80 the copy is synchronous, and the other resident blocks hide its latency.
template <int Width, class T>
__device__ __forceinline__ void start_copy(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  const unsigned target = shared_address(shared);
  if constexpr (Width * sizeof(T) == kVectorBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global),
                 "n"(sizeof(T)));
  }
#else
  if constexpr (Width * sizeof(T) == kVectorBytes) {
    *reinterpret_cast<int4*>(shared) = __ldg(reinterpret_cast<const int4*>(global));
  } else {
    *shared = __ldg(global);
  }
#endif
}

// The compiler would branch around the copy, which takes longer than skipping it.
template <int Width, class T>
__device__ __forceinline__ void start_copy_if(bool wanted, T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; setp.ne.s32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], %2; }" ::"r"(
          shared_address(shared)),
      "l"(global), "n"(Width * sizeof(T)), "r"(static_cast<int>(wanted)));
#else
  if (wanted) start_copy<Width>(shared, global);
#endif
}

__device__ __forceinline__ void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int StillInFlight>
__device__ __forceinline__ void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(StillInFlight) : "memory");
#endif
}

// Starts copying a stretch of global memory into shared memory, in vectors however it is aligned.
// Advances `room` by staged_bytes(), and returns where the entries are after await_staging().
template <int Threads, class T>
__device__ __forceinline__ const T* stage(unsigned char*& room, const T* source, int count) {
  constexpr int kWidth = kVectorWidth<T>;
  const int skew = reinterpret_cast<Size>(source) % kVectorBytes / sizeof(T);
  T* const target = reinterpret_cast<T*>(room) + skew;
  room += staged_bytes(count * static_cast<int>(sizeof(T)));
  const int head = min((kWidth - skew) % kWidth, count);
  const int tail = count - (count - head) % kWidth;
#pragma unroll 1
  for (int i = head + threadIdx.x * kWidth; i < tail; i += Threads * kWidth) {
    start_copy<kWidth>(target + i, source + i);
  }
  if (const int i = threadIdx.x < head ? threadIdx.x : threadIdx.x - head + tail; i < count) {
    target[i] = source[i];
  }
  return target;
}

__device__ __forceinline__ void await_staging() {
  close_copy_group();
  await_copy_groups<0>();
  __syncthreads();
}

// From Hopper on, a kernel can start while the one before it still runs. That hides most of the
// cost of launching kernels that may have nothing to do.
__device__ __forceinline__ void trigger_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// In a dependent launch, each block that reads what the kernel before it writes must call this. At
// least one block must in any case, or later kernels could overtake the earlier one.
__device__ __forceinline__ void wait_for_prerequisite_grids() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace tropical::cuda
