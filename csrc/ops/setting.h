// A choice among kernels that users can force through the environment, and tests at any time.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "messages.h"

namespace tropical::ops {

class Setting {
 public:
  Setting(const char* variable, std::vector<std::string> options)
      : variable_(variable), options_(std::move(options)) {
    if (const char* value = std::getenv(variable)) force(value);
  }

  const std::vector<std::string>& options() const { return options_; }

  // The position of the forced option, if there is one.
  std::optional<int> forced() const {
    const int position = forced_;
    return position == kAutomatic ? std::nullopt : std::optional(position);
  }

  // An empty name restores the automatic choice.
  void force(const std::string& name) {
    const auto found = std::ranges::find(options_, lowercase(name));
    if (found == options_.end() && !name.empty()) {
      throw std::invalid_argument(std::string(variable_) + " is '" + name +
                                  "', but the values accepted on this machine are " +
                                  joined(options_));
    }
    forced_ = name.empty() ? kAutomatic : static_cast<int>(found - options_.begin());
  }

 private:
  static constexpr int kAutomatic = -1;

  const char* variable_;
  std::vector<std::string> options_;
  std::atomic<int> forced_{kAutomatic};
};

}  // namespace tropical::ops
