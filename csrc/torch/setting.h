// A choice among kernels that users can force through the environment, and tests at any time.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "torch/tensors.h"

namespace tropical::ops {

class Setting {
 public:
  Setting(const char* variable, std::vector<std::string> options)
      : variable_(variable), options_(std::move(options)) {
    if (const char* value = std::getenv(variable)) force(value);
  }

  const std::vector<std::string>& options() const { return options_; }

  // The last word of its variable, in lower case.
  std::string name() const { return lowercase(std::strrchr(variable_, '_') + 1); }

  // The position of the forced option, if there is one.
  template <class Position = int>
  std::optional<Position> forced() const {
    const int position = forced_;
    return position == kAutomatic ? std::nullopt : std::optional(static_cast<Position>(position));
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

inline void force_one(std::initializer_list<Setting*> settings, const std::string& name,
                      const std::string& value) {
  std::vector<std::string> names;
  for (Setting* setting : settings) {
    if (names.emplace_back(setting->name()) == name) return setting->force(value);
  }
  throw std::invalid_argument("setting is '" + name + "', but the accepted settings are " +
                              joined(names));
}

}  // namespace tropical::ops
