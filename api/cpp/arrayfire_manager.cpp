#include <algorithm>
#include <utility>

#include <berth/berth.hpp>
#include <berth/detail/arrayfire_manager.hpp>

#include "core/internal/allocator_access.hpp"

namespace berth::detail {
namespace {

using Memory = ArrayFireCalls::Memory;

// A wait for the queue costs some tens of microseconds, so it must win back enough to be worth that.
constexpr std::size_t least_bytes_worth_a_wait = 2_MiB;
constexpr std::size_t share_worth_a_wait = 8;  ///< Of the live bytes.
constexpr std::size_t blocks_worth_a_wait = 256;
/// Other threads may take the room that a wait has made.
constexpr int most_tries = 4;

}  // namespace

ArrayFireManager::ArrayFireManager(ArrayFireCalls calls, std::string policy)
    : calls_(std::move(calls)), policy_(std::move(policy)) {}

bool ArrayFireManager::puts_aside() const noexcept {
  return calls_.memory == Memory::cpu || calls_.memory == Memory::pinned;
}

std::shared_ptr<ArrayFireManager::Device> ArrayFireManager::open_device() const {
  Device device;
  std::shared_ptr<Backend> backend;
  if (calls_.memory == Memory::cpu) backend = make_backend("host");
  if (calls_.memory == Memory::pinned) backend = make_backend(calls_.native_allocate, calls_.native_free);
  if (calls_.memory == Memory::opencl)
    backend = opencl::make_backend(static_cast<_cl_command_queue*>(calls_.queue()));
  if (calls_.memory == Memory::cuda) {
    backend = make_backend("cuda:" + std::to_string(calls_.cuda_ordinal()));
    device.stream = calls_.queue();
  }
  const std::string by_default = backend->traits().has(Feature::remap) ? "paged" : "caching";
  device.allocator = make_allocator(backend, policy_.empty() ? by_default : policy_);
  if (device.stream) device.allocator->attach_stream(*device.stream);
  return std::make_shared<Device>(std::move(device));
}

std::shared_ptr<ArrayFireManager::Device> ArrayFireManager::present_device() {
  const auto number = static_cast<std::size_t>(calls_.device());
  const std::lock_guard guard(mutex_);
  numbered_.resize(std::max(numbered_.size(), number + 1));
  if (numbered_[number] == nullptr) numbered_[number] = all_.emplace_back(open_device());
  return numbered_[number];
}

std::shared_ptr<AllocatorInterface> ArrayFireManager::allocator() { return present_device()->allocator; }

void* ArrayFireManager::allocate(std::size_t bytes, bool is_for_user) {
  const std::shared_ptr<Device> device = present_device();
  AllocatorInterface& memory = *device->allocator;
  std::unique_lock lock(mutex_);
  const bool is_worth_a_wait = !foreign_put_aside_.empty() ||
                               device->put_aside.size() >= blocks_worth_a_wait ||
                               (device->bytes_put_aside >= least_bytes_worth_a_wait &&
                                device->bytes_put_aside >= memory.live_bytes() / share_worth_a_wait);
  lock.unlock();
  if (is_worth_a_wait) catch_up(*device);

  const AllocateOptions options{.stream = device->stream,
                                .user_word = is_for_user ? by_user | left_by_manager : 0};
  for (int tries_left = puts_aside() ? most_tries : 1;; catch_up_wholly(*device)) {
    try {
      return memory.allocate(bytes, options);
    } catch (const OutOfMemory&) {
      if (--tries_left == 0) throw;
    }
  }
}

void ArrayFireManager::catch_up(Device& device) {
  const std::lock_guard turn(turn_to_catch_up_);
  std::unique_lock lock(mutex_);
  const std::vector<void*> own = std::exchange(device.put_aside, {});
  const std::vector<void*> foreign = std::exchange(foreign_put_aside_, {});
  device.bytes_put_aside = 0;
  lock.unlock();
  if (own.empty() && foreign.empty()) return;
  calls_.wait_for_queue();
  for (void* const block : own) device.allocator->deallocate(block);
  for (void* const block : foreign) calls_.native_free(block);
}

void ArrayFireManager::catch_up_wholly(Device& device) {
  if (puts_aside()) calls_.wait_for_queue();  // A queued expression frees its operands only once it has run.
  catch_up(device);
}

void ArrayFireManager::unlock(void* pointer, bool is_by_user) {
  if (pointer == nullptr) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Device> owner = owner_of(pointer);
  const std::uintptr_t before = locks_of(owner.get(), pointer);
  const std::uintptr_t after = is_by_user ? before & ~by_user : before | left_by_manager;
  // Which lock a foreign pointer began with is not known.
  if (after != left_by_manager && (owner != nullptr || before != 0))
    return set_locks(owner.get(), pointer, after);
  if (owner != nullptr) return free(lock, owner, pointer);

  foreign_locks_.erase(pointer);
  // A view into a block, or a second free. A native free would damage the heap.
  const auto holds_it = [&](const auto& device) { return is_in_a_segment(*device->allocator, pointer); };
  if (std::ranges::any_of(all_, holds_it)) return;
  if (puts_aside()) return foreign_put_aside_.push_back(pointer);
  lock.unlock();
  calls_.native_free(pointer);
}

void ArrayFireManager::free(std::unique_lock<std::mutex>& lock, const std::shared_ptr<Device>& owner,
                            void* block) {
  if (calls_.memory != Memory::cpu) {
    // Another device's queue may be reading it, and its own allocator would not wait for that.
    const auto number = static_cast<std::size_t>(calls_.device());
    if (number >= numbered_.size() || numbered_[number] != owner) {
      lock.unlock();
      calls_.wait_for_queue();
      lock.lock();
    }
  }
  if (puts_aside()) {
    owner->put_aside.push_back(block);
    owner->bytes_put_aside += owner->allocator->size_of(block);
    return;
  }
  lock.unlock();
  owner->allocator->deallocate(block);
}

void ArrayFireManager::set_user_lock(void* pointer, bool is_locked) {
  if (pointer == nullptr) return;
  const std::lock_guard guard(mutex_);
  const std::shared_ptr<Device> owner = owner_of(pointer);
  set_locks(owner.get(), pointer, is_locked ? locks_of(owner.get(), pointer) | by_user : 0);
}

std::shared_ptr<ArrayFireManager::Device> ArrayFireManager::owner_of(const void* pointer) const {
  for (const std::shared_ptr<Device>& device : all_) {
    if (device->allocator->owns(pointer)) return device;
  }
  return nullptr;
}

void ArrayFireManager::set_locks(const Device* owner, void* pointer, std::uintptr_t locks) {
  if (owner != nullptr) return owner->allocator->set_user_word(pointer, locks);
  foreign_locks_.erase(pointer);
  if (locks != 0) foreign_locks_.emplace(pointer, locks);
}

std::uintptr_t ArrayFireManager::locks_of(const Device* owner, void* pointer) const {
  if (owner != nullptr) return owner->allocator->user_word(pointer);
  const auto found = foreign_locks_.find(pointer);
  return found != foreign_locks_.end() ? found->second : 0;
}

void* ArrayFireManager::block_in(void* array_data) const noexcept {
  return calls_.memory == Memory::opencl && array_data != nullptr ? *static_cast<void**>(array_data)
                                                                  : array_data;
}

bool ArrayFireManager::is_locked_by_user(void* array_data) {
  const std::lock_guard guard(mutex_);
  void* const block = block_in(array_data);
  return (locks_of(owner_of(block).get(), block) & by_user) != 0;
}

std::size_t ArrayFireManager::size_of(void* array_data) {
  const std::lock_guard guard(mutex_);
  void* const block = block_in(array_data);
  const std::shared_ptr<Device> owner = owner_of(block);
  return owner != nullptr ? owner->allocator->size_of(block) : 0;
}

std::size_t ArrayFireManager::budget_of(Device& device) {
  std::unique_lock lock(mutex_);
  if (device.budget != 0) return device.budget;
  lock.unlock();
  // The rest is left for what an expression needs while it is evaluated.
  const std::size_t most = std::min(calls_.device_bytes(), device.allocator->snapshot().capacity);
  lock.lock();
  return device.budget = std::max<std::size_t>(most - std::min(most / 4, 1_GiB), 1);
}

float ArrayFireManager::pressure() {
  const std::shared_ptr<Device> device = present_device();
  const std::size_t budget = budget_of(*device);
  const std::lock_guard guard(mutex_);
  return static_cast<float>(device->allocator->live_bytes() - device->bytes_put_aside) /
         static_cast<float>(budget);
}

bool ArrayFireManager::holds_too_much(std::size_t expressions_bytes) {
  return expressions_bytes != 0 && expressions_bytes > budget_of(*present_device()) / 10;
}

void ArrayFireManager::clean_up() {
  const std::shared_ptr<Device> device = present_device();
  catch_up_wholly(*device);
  device->allocator->trim();
}

void ArrayFireManager::remove_device(int number) {
  std::shared_ptr<Device> device;  // Declared first, so that it ends unlocked.
  const std::lock_guard guard(mutex_);
  if (static_cast<std::size_t>(number) >= numbered_.size()) return;
  device = numbered_[static_cast<std::size_t>(number)];
  numbered_.erase(numbered_.begin() + number);
  if (device != nullptr && device->allocator->live_bytes() == 0) std::erase(all_, device);
}

void ArrayFireManager::shut_down() {
  const auto number = static_cast<std::size_t>(calls_.device());
  std::unique_lock lock(mutex_);
  is_shut_down_ = true;
  const std::shared_ptr<Device> device =
      number < numbered_.size() ? std::exchange(numbered_[number], nullptr) : nullptr;
  lock.unlock();
  if (device == nullptr) return;
  catch_up_wholly(*device);
  device->allocator->trim();
  if (const std::size_t live = device->allocator->stats().live_blocks; live != 0) {
    throw Error(ErrorCode::leak, "ArrayFire's memory manager was replaced while " + std::to_string(live) +
                                     " of Berth's blocks were live, which the next manager cannot free");
  }
  lock.lock();
  std::erase(all_, device);
  lock.unlock();
}

bool ArrayFireManager::is_shut_down() const {
  const std::lock_guard guard(mutex_);
  return is_shut_down_;
}

}  // namespace berth::detail
