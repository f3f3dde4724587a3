#pragma once

#include <memory>

#include <berth/detail/pointer_source.hpp>

BERTH_BEGIN_API
namespace berth::detail {

/// An allocator of the library as the memory of `UTensorBlocks`. Each bound block's user word points to its
/// `Owner`, which is how an observer finds the slot to rewrite.
class UTensorMemory {
 public:
  explicit UTensorMemory(std::shared_ptr<AllocatorInterface> allocator)
      : source_(std::move(allocator), PointerSource::Need::host_address, "berth::UTensorAllocator") {
    memory().add_observer(follower_);
  }
  UTensorMemory(const UTensorMemory&) = delete;
  UTensorMemory& operator=(const UTensorMemory&) = delete;
  ~UTensorMemory() { memory().remove_observer(follower_); }

  [[nodiscard]] void* allocate(std::size_t bytes) const { return memory().try_allocate(bytes); }
  bool deallocate(void* block) const {
    const bool is_live = owns(block);
    memory().deallocate(block);  // If it is not, this says why.
    return is_live;
  }
  [[nodiscard]] bool owns(const void* block) const { return memory().owns(block); }
  bool bind(void*& slot) const {
    if (owner_of(slot) != nullptr) return false;
    std::unique_ptr<Owner> owner;
    const bool is_bound = attempt([&] {
      owner = std::make_unique<Owner>(Owner{.slot = &slot});
      memory().set_user_word(slot, reinterpret_cast<std::uintptr_t>(owner.get()));
      memory().bind(slot, owner->handle);
    });
    if (!is_bound && owns(slot)) memory().set_user_word(slot, 0);
    // uTensor reads through its Handles with no call that could bring a spilled block back.
    if (is_bound) owner.release()->handle.hint(Hint::keep_resident);
    return is_bound;
  }
  bool unbind(void*& slot) const {
    return attempt([&] {
      Owner* const owner = owner_of(slot);
      memory().set_user_word(memory().unbind(owner->handle), 0);
      delete owner;
    });
  }
  [[nodiscard]] void** slot_of(const void* block) const {
    const Owner* const owner = owner_of(block);
    return owner != nullptr ? owner->slot : nullptr;
  }
  void pin(void* block) const {
    Owner& owner = *owner_of(block);
    owner.pin = owner.handle.pin();
  }
  void unpin(void* block) const { owner_of(block)->pin.reset(); }
  [[nodiscard]] std::size_t available() const { return memory().available(); }
  void rebalance() const { memory().rebalance(); }
  /// A rebalance for each tensor would be too slow among the blocks of a whole program.
  static void prepare_to_hold_next_block() {}

 private:
  struct Owner {
    void** slot;
    Handle handle{};
    Pin pin{};
  };

  struct Follower final : Observer {
    void on_move(const BlockEvent& event) override {
      const auto* const owner = reinterpret_cast<const Owner*>(event.user_word);
      if (owner != nullptr && *owner->slot == event.old_address) *owner->slot = event.address;
    }
  };

  [[nodiscard]] AllocatorInterface& memory() const noexcept { return *source_.allocator(); }
  [[nodiscard]] Owner* owner_of(const void* block) const {
    return owns(block) ? reinterpret_cast<Owner*>(memory().user_word(block)) : nullptr;
  }
  template <class Work>
  [[nodiscard]] bool attempt(Work work) const {
    try {
      work();
      return true;
    } catch (...) {
      report_current_exception(memory());
      return false;
    }
  }

  PointerSource source_;
  std::shared_ptr<Observer> follower_ = std::make_shared<Follower>();
};

}  // namespace berth::detail
BERTH_END_API
