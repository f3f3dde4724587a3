#pragma once

#include <deque>
#include <utility>
#include <vector>

#include <berth/detail/exported_policy.hpp>

namespace berth::detail {

template <class T>
[[nodiscard]] PolicyInfo with_factory(PolicyInfo info) {
  info.make = make_policy<T>;
  return info;
}

/// The C tables for a plugin's `PolicyInfo`s, and all that they point to. It is on the heap, and not static,
/// so that it outlasts any allocator that ends at exit.
class PolicyExports final : public berth_plugin {
 public:
  /// Berth calls the result's `release`. Null if the heap is full.
  [[nodiscard]] static const berth_plugin* make(std::vector<PolicyInfo> infos) noexcept {
    try {
      return new PolicyExports(std::move(infos));
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

 private:
  explicit PolicyExports(std::vector<PolicyInfo> infos) : berth_plugin{}, infos_(std::move(infos)) {
    for (PolicyInfo& info : infos_) list_.push_back(&tables_.emplace_back(table_of(info)));
    list_.push_back(nullptr);
    struct_size = sizeof(berth_plugin);
    abi = BERTH_PLUGIN_ABI;
    policies = list_.data();
    release = [](const berth_plugin* plugin) noexcept { delete static_cast<const PolicyExports*>(plugin); };
  }

  berth_policy_table table_of(PolicyInfo& info) {
    const auto bit = [](bool is_set, std::uint32_t flag) { return is_set ? flag : 0; };
    berth_policy_table table = BERTH_STRUCT(berth_policy_table);
    table.name = info.name.c_str();
    table.summary = info.summary.c_str();
    table.backend_kind = info.backend_kind.c_str();
    table.options = options_of(info);
    table.option_count = info.options.size();
    table.flags = bit(info.needs_capacity, BERTH_NEEDS_CAPACITY) |
                  bit(info.moves_blocks, BERTH_MOVES_BLOCKS) | bit(info.trusted, BERTH_TRUSTED) |
                  bit(info.uses_backend_pool, BERTH_USES_BACKEND_POOL);
    for (const Feature need : info.needs) table.needs |= to_abi(need);
    table.context = &info;
    if (info.make) ExportedPolicy::fill(table);
    return table;
  }

  const berth_option* options_of(const PolicyInfo& info) {
    std::vector<berth_option>& options = options_.emplace_back();
    for (const OptionInfo& option : info.options) {
      std::vector<const char*>& choices = choices_.emplace_back();
      for (const std::string& choice : option.choices) choices.push_back(choice.c_str());
      choices.push_back(nullptr);
      options.push_back({option.name.c_str(), static_cast<std::uint64_t>(option.type),
                         option.default_value.c_str(), option.help.c_str(), choices.data(), option.minimum});
    }
    return options.data();
  }

  std::vector<PolicyInfo> infos_;
  std::deque<std::vector<const char*>> choices_;
  std::deque<std::vector<berth_option>> options_;
  std::deque<berth_policy_table> tables_;
  std::vector<const berth_policy_table*> list_;
};

}  // namespace berth::detail
