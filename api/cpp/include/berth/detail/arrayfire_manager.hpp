#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <berth/allocator_interface.hpp>

BERTH_BEGIN_API
namespace berth::detail {

/// What the manager asks of ArrayFire. Each is about the calling thread's device.
struct ArrayFireCalls {
  enum class Memory : std::uint8_t { cpu, opencl, cuda, pinned };

  Memory memory = Memory::cpu;
  std::function<int()> device{};
  std::function<std::size_t()> device_bytes{};
  std::function<void()> wait_for_queue{};
  std::function<void*()> queue{};                       ///< For `opencl` and `cuda`.
  std::function<int()> cuda_ordinal{};                  ///< For `cuda`.
  std::function<void*(std::size_t)> native_allocate{};  ///< For `pinned`. It returns null if there is none.
  std::function<void(void*)> native_free{};
};

/// An ArrayFire memory manager, but for the C calls that reach it. It has an allocator for each device.
/// Thread-safe.
///
/// ArrayFire frees arrays whose work is still queued. On OpenCL and CUDA that queue is the allocator's
/// stream. On the CPU it is a thread, and ArrayFire writes some new blocks without waiting for it. So there,
/// and for pinned memory, freed blocks are put aside, and go to the allocator only after a wait for the
/// queue. No free on the CPU waits, since the queue's own thread frees too, though it never allocates.
class ArrayFireManager {
 public:
  /// With no policy it is `paged` where there are pages, and otherwise `caching`.
  ArrayFireManager(ArrayFireCalls calls, std::string policy);

  /// The present device's, which is made at first use. Throws as `make_allocator` does.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> allocator();

  /// A block starts with one of two locks, the user's or the manager's, and is freed when it has neither.
  [[nodiscard]] void* allocate(std::size_t bytes, bool is_for_user);
  /// ArrayFire also passes the memory that it has adopted from elsewhere, which is then freed natively.
  void unlock(void* pointer, bool is_by_user);
  /// For an array that lives on, and so has the manager's lock once the user's is gone.
  void set_user_lock(void* pointer, bool is_locked);

  // On OpenCL these two get a pointer to a `cl::Buffer`, which holds the block.
  [[nodiscard]] bool is_locked_by_user(void* array_data);
  /// 0 for memory from elsewhere.
  [[nodiscard]] std::size_t size_of(void* array_data);

  /// From 1 on, ArrayFire evaluates expressions early, to let go of their operands.
  [[nodiscard]] float pressure();
  [[nodiscard]] bool holds_too_much(std::size_t expressions_bytes);
  /// Gives the present device's idle memory back.
  void clean_up();
  /// For a device that leaves ArrayFire's list, so that those after it move up.
  void remove_device(int number);
  /// For the present device. Arrays that are still live are reported, since ArrayFire would free them
  /// natively.
  void shut_down();
  [[nodiscard]] bool is_shut_down() const;

 private:
  /// A block's user word. An array's block has none, and so costs the allocator nothing.
  enum Locks : std::uintptr_t { by_user = 1, left_by_manager = 2 };

  struct Device {
    std::shared_ptr<AllocatorInterface> allocator;
    std::optional<Stream> stream{};
    std::size_t budget = 0;  ///< The live bytes at which the pressure is 1, or 0 until it is asked for.
    std::vector<void*> put_aside{};
    std::size_t bytes_put_aside = 0;
  };

  [[nodiscard]] bool puts_aside() const noexcept;
  [[nodiscard]] std::shared_ptr<Device> present_device();
  [[nodiscard]] std::shared_ptr<Device> open_device() const;
  [[nodiscard]] std::size_t budget_of(Device& device);
  /// Waits for the queue, and frees what was put aside before that.
  void catch_up(Device& device);
  /// The same, with what the queue's work frees.
  void catch_up_wholly(Device& device);

  // The caller holds the mutex for these.
  [[nodiscard]] std::shared_ptr<Device> owner_of(const void* pointer) const;
  [[nodiscard]] std::uintptr_t locks_of(const Device* owner, void* pointer) const;
  void set_locks(const Device* owner, void* pointer, std::uintptr_t locks);
  /// It may let go of the mutex.
  void free(std::unique_lock<std::mutex>& lock, const std::shared_ptr<Device>& owner, void* block);
  [[nodiscard]] void* block_in(void* array_data) const noexcept;

  ArrayFireCalls calls_;
  std::string policy_;
  /// So that a thread which is short of memory waits for the frees that another has begun. No free takes it.
  std::mutex turn_to_catch_up_;
  /// It is never held during a wait for the queue, whose thread takes it to free.
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Device>> numbered_;  ///< Null for a device that has not been used.
  std::vector<std::shared_ptr<Device>> all_;       ///< With those that were removed while they had blocks.
  std::unordered_map<void*, std::uintptr_t> foreign_locks_;
  std::vector<void*> foreign_put_aside_;
  bool is_shut_down_ = false;
};

}  // namespace berth::detail
BERTH_END_API
