#include <map>

#include <berth/berth.hpp>

#include "api/cpp/environment.hpp"
#include "core/internal/default_allocators.hpp"
#include "core/internal/process_lock.hpp"
#include "core/internal/text.hpp"

namespace berth {
namespace {

struct DefaultSlot {
  Spec backend;                                   ///< With every option that has a value.
  std::shared_ptr<AllocatorInterface> allocator;  ///< Guarded by the process lock.
  std::recursive_mutex making;                    ///< Or two threads could each take a whole arena.
};

/// Slots are never removed or destroyed. The maps are guarded by the process lock.
struct DefaultSlots {
  std::map<std::string, DefaultSlot> by_full_spec;
  std::map<std::string, DefaultSlot*, std::less<>> by_spelling;
};

// NOLINTNEXTLINE(misc-no-recursion): the second spelling names its device.
Spec full_spec(std::string_view spelling) {
  Spec written = Spec::parse(spelling);
  for (const BackendInfo& backend : default_registry().backends()) {
    if (backend.name != written.name) continue;
    Spec full{written.name, {}};
    const Options options(written, backend.options);
    for (const auto& [name, value] : options.values()) {
      const bool is_text = value.type == OptionType::choice || value.type == OptionType::text;
      full.set(name, is_text ? value.text : std::to_string(value.number));
    }
    // Its default device depends on the machine, and must share a slot with that device's number.
    if (written.name != "opencl" || options.has("device")) return full;
    written.set("device", std::to_string(make_backend(spelling)->traits().device));
    return full_spec(to_string(written));
  }
  static_cast<void>(make_backend(spelling));  // It throws, and names those that there are.
  return written;
}

DefaultSlot& slot_for(std::string_view spelling) {
  std::unique_lock lock(detail::process_lock());
  static auto* const slots = new DefaultSlots;
  if (const auto known = slots->by_spelling.find(spelling); known != slots->by_spelling.end())
    return *known->second;
  lock.unlock();
  Spec full = full_spec(spelling);
  lock.lock();
  const auto [entry, is_new] = slots->by_full_spec.try_emplace(to_string(full));
  if (is_new) entry->second.backend = std::move(full);
  return *slots->by_spelling.emplace(spelling, &entry->second).first->second;
}

std::shared_ptr<AllocatorInterface> allocator_in(const DefaultSlot& slot) {
  const std::lock_guard guard(detail::process_lock());
  return slot.allocator;
}

std::shared_ptr<AllocatorInterface> make_from_environment(const Spec& backend_spec) {
  const std::shared_ptr<Backend> backend = make_backend(to_string(backend_spec));
  const std::string* const kind = backend_spec.find("kind");
  const bool is_pinned = kind != nullptr && (*kind == "pinned" || *kind == "mapped");
  const char* const variable = is_pinned ? "BERTH_PINNED_POLICY" : "BERTH_POLICY";
  const std::string policy = detail::environment(variable);
  if (policy.empty()) return make_allocator(backend, "caching");
  return detail::blame_variable(variable, [&] { return make_allocator(backend, policy); });
}

/// Host memory may come from anywhere, such as from a pinned pool.
void require_same_memory(const Spec& backend, const BackendTraits& given) {
  const BackendTraits wanted = make_backend(to_string(backend))->traits();
  const bool is_same = wanted.kind == given.kind && wanted.host_accessible == given.host_accessible &&
                       wanted.device == given.device;
  if (is_same || (wanted.kind == "host" && given.host_accessible && given.addressable)) return;
  throw Error(ErrorCode::invalid_argument,
              "an allocator on " + detail::quote(given.kind) + " cannot be the default for " +
                  detail::quote(to_string(backend)) + ": it has another kind of memory, or another device's");
}

}  // namespace

std::shared_ptr<AllocatorInterface> default_allocator(std::string_view backend) {
  DefaultSlot& slot = slot_for(backend);
  if (std::shared_ptr<AllocatorInterface> allocator = allocator_in(slot)) return allocator;
  const detail::ForkDelay delay;
  const std::lock_guard making(slot.making);
  if (std::shared_ptr<AllocatorInterface> allocator = allocator_in(slot)) return allocator;
  detail::DefaultAllocators::prune();  // The one before may be holding the memory that this one needs.
  const std::shared_ptr<AllocatorInterface> made =
      detail::DefaultAllocators::add(make_from_environment(slot.backend));
  const std::lock_guard guard(detail::process_lock());
  if (slot.allocator == nullptr) slot.allocator = made;
  return slot.allocator;
}

std::shared_ptr<AllocatorInterface> default_pinned_allocator(std::string_view backend) {
  Spec spec = Spec::parse(backend);
  spec.set("kind", "pinned");
  return default_allocator(to_string(spec));
}

std::shared_ptr<AllocatorInterface> set_default_allocator(std::string_view backend,
                                                          std::shared_ptr<AllocatorInterface> allocator) {
  DefaultSlot& slot = slot_for(backend);
  if (allocator != nullptr) {
    require_same_memory(slot.backend, allocator->backend()->traits());
    allocator = detail::DefaultAllocators::add(allocator);
  }
  std::unique_lock lock(detail::process_lock());
  slot.allocator.swap(allocator);
  lock.unlock();
  return detail::DefaultAllocators::prune_after(std::move(allocator));
}

}  // namespace berth
