// The threads that work on one source's tree together. Each device's folder has its own teams.
//
// rank, size             a thread's place in the team
// wait                   a barrier, which also makes all writes visible
// lower, add             atomic, and return the old value
// raise                  an atomic maximum, of a number that all teams share
// fence                  orders a thread's atomics, for those that wait at no barrier
// any, least, collect    barriers that reduce. A team of several blocks lacks them.
#pragma once

#include "core/scalar.h"

#ifdef __CUDACC__
#define TT_TEAM __device__
#else
#define TT_TEAM
#endif
