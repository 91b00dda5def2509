// The bound's kernels on the CPU.
#pragma once

#include <span>

#include "bound/phase.h"
#include "platform/cpu/threads.h"

namespace tropical::cpu {

void run(std::span<const bound::Phase> phases, const bound::Workspace& space, const Host& host);

// Computes these rows of a message.
template <Isa>
void message_rows(const bound::Workspace& space, const bound::Message& message, int first, int end);

}  // namespace tropical::cpu
