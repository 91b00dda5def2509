// The one assertion of the C++ unit tests. Unlike assert, no compiler flag removes it.
#pragma once

#include <cstdio>
#include <cstdlib>

inline void expect(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
  std::exit(EXIT_FAILURE);
}

// Variadic, so that a condition may hold braces with commas.
#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
