#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "storages.hpp"

namespace berth::spill_shim {

/// A storage that the user has let spill, such as a weight of a named module. Its block is bound for good,
/// and the storage has an address only while an operator uses it. Thread-safe.
class NamedStorage {
 public:
  /// An operator's use of one, on the current stream.
  class Use {
   public:
    Use(std::shared_ptr<NamedStorage> named, bool writes) : named_(std::move(named)) {
      const std::lock_guard guard(mutex());
      void* block = nullptr;
      pin_ = berth->pin(named_->handle_, writes, &block);
      if (named_->uses_++ == 0) named_->show(block);
      if (side_stream_) order_after(*side_stream_, default_stream(named_->device_));
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    // NOLINTNEXTLINE(bugprone-exception-escape): if an event cannot be recorded, the device is lost.
    ~Use() {
      if (side_stream_) order_after(default_stream(named_->device_), *side_stream_);
      const std::lock_guard guard(mutex());
      if (--named_->uses_ == 0) named_->show(nullptr);
      berth->unpin(pin_);
    }

    /// Takes the program to go on as it did last time, and fetches the storage that came next then.
    void fetch_next() const {
      static std::weak_ptr<NamedStorage> latest;
      const std::lock_guard guard(mutex());
      if (const auto before = std::exchange(latest, named_).lock(); before != nullptr && before != named_)
        before->next_ = named_;
      if (const auto next = named_->next_.lock()) berth->prefetch(next->handle_);
    }

   private:
    std::shared_ptr<NamedStorage> named_;
    std::optional<c10::Stream> side_stream_ = current_side_stream(named_->device_);
    berth_torch_pin* pin_ = nullptr;
  };

  NamedStorage(c10::StorageImpl& storage, berth_torch_handle* handle)
      : storage_(&storage), device_(storage.device()), handle_(handle) {}
  NamedStorage(const NamedStorage&) = delete;
  NamedStorage& operator=(const NamedStorage&) = delete;
  ~NamedStorage() { berth->drop(handle_); }

  /// It does nothing to a storage that cannot spill.
  static void name(c10::StorageImpl& storage) {
    const std::lock_guard guard(mutex());
    if (!may_be_bound(storage)) return;
    berth_torch_handle* const handle = berth->bind(number_of(storage.device()), storage.mutable_data());
    if (handle == nullptr) return;
    auto* const owner = new Owner(std::make_shared<NamedStorage>(storage, handle));
    set_data(storage, nullptr, owner, &let_go);
    (*owner)->show(nullptr);
    is_any_named = true;
  }

  [[nodiscard]] static bool has_any() noexcept { return is_any_named.load(std::memory_order_relaxed); }

  /// Null for any other storage.
  [[nodiscard]] static std::shared_ptr<NamedStorage> of(c10::StorageImpl& storage) {
    if (!has_any()) return nullptr;
    const std::lock_guard guard(mutex());
    const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
    return data.get_deleter() == &let_go ? *static_cast<Owner*>(data.get_context()) : nullptr;
  }

 private:
  using Owner = std::shared_ptr<NamedStorage>;

  [[nodiscard]] static std::recursive_mutex& mutex() {
    static auto* const one = new std::recursive_mutex;  // Never destroyed: tensors end during exit.
    return *one;
  }

  /// The storage has ended, or has been given other data.
  static void let_go(void* context) {
    const std::unique_ptr<Owner> owner(static_cast<Owner*>(context));
    const std::lock_guard guard(mutex());
    (*owner)->storage_ = nullptr;
  }

  void show(void* block) const {
    if (storage_ == nullptr) return;
    set_data(*storage_, block, storage_->_mutable_data_ptr_no_checks().get_context(), &let_go);
    forbid_access(*storage_, block != nullptr ? nullptr
                                              : "This tensor belongs to a module that was given to "
                                                "berth.torch.spill_weights, so only PyTorch's operators can "
                                                "reach its bytes. Copy it first, as with .cpu().");
  }

  static inline std::atomic<bool> is_any_named{false};

  c10::StorageImpl* storage_;
  c10::Device device_;
  berth_torch_handle* handle_;
  int uses_ = 0;
  std::weak_ptr<NamedStorage> next_;
};

}  // namespace berth::spill_shim
