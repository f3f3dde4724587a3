#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include <berth/allocator_interface.hpp>
#include <berth/handle_reference.hpp>
#include <berth/observer.hpp>

#include "api/check/fault.hpp"
#include "api/check/marks.hpp"
#include "api/check/steps.hpp"

namespace berth::detail {

/// Makes the calls of a sequence, and keeps its own account of what should be where. A difference ends the
/// rule.
class Model {
 public:
  /// Models with different numbers above 0 may share an allocator, each on its own thread. They do not audit.
  /// `fault` is armed for the calls that the steps name, and not for the model's own looks.
  explicit Model(AllocatorInterface& memory, std::uint64_t number = 0, Fault* fault = nullptr);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  /// Returns false if the step does not suit its block's state. Otherwise `log` gets it as it was taken.
  bool take(Step step, std::vector<Step>* log = nullptr);
  /// Compares the allocator's layout and stats with this account, and looks at every block.
  void audit();
  /// Checks and frees what is left.
  void finish();
  /// Requires that the allocator says `device_lost`, and hands out no address.
  void require_loss();

 private:
  struct Item {
    Marks marks;  ///< Of no bytes if the slot is empty.
    std::size_t alignment = 0;
    Stream stream;  ///< Of its last use.
    void* raw = nullptr;
    Handle handle;
    HandleReference reference;
    std::vector<Pin> pins;
    void* seen_at = nullptr;  ///< Where it stood at the last look.
    Hint hint = Hint::none;
    bool must_stay = false;  ///< It has been seen resident under `keep_resident`.
    std::size_t pool = 0;
    std::size_t reserve = 0;
  };

  struct Pool {
    std::string name;
    bool is_made = false;
    bool is_asleep = false;
    bool keeps_pages = false;
  };

  /// Keeps its own count of the live bytes, from the events alone.
  struct Tally final : Observer {
    void on_allocate(const BlockEvent& event) override { live_bytes += event.bytes; }
    void on_free(const BlockEvent& event) override { live_bytes -= event.bytes; }
    std::atomic<std::size_t> live_bytes{0};
  };

  [[nodiscard]] bool suits(const Step& step, const Item& item) const noexcept;
  /// Gives a step the stream, size and alignment of its block, where the call must use those.
  void fit(Step& step, const Item& item) const noexcept;
  [[nodiscard]] Stream stream_of(const Step& step) const noexcept { return streams_.at(step.stream).get(); }
  void call(const Step& step, Item& item);
  template <class Call>
  decltype(auto) armed(Call library_call) {
    const Fault::Armed scope(fault_);
    return library_call();
  }
  [[nodiscard]] std::size_t strikes() const noexcept { return fault_ != nullptr ? fault_->strikes() : 0; }
  [[nodiscard]] bool was_struck() const noexcept { return strikes() != strikes_before_step_; }
  /// Rethrows the current exception, unless a lack of room or this step's fault explains it.
  void excuse_failure() const;

  [[nodiscard]] AllocateOptions options_of(const Step& step) const noexcept {
    AllocateOptions options{step.alignment, stream_of(step), step.zeroed, std::nullopt, step.reserve};
    if (step.pool != 0 && !step.uses_scope()) options.pool = pools_.at(step.pool).name;
    return options;
  }
  void create(const Step& step, Item& item);
  void reallocate(const Step& step, Item& item);
  void bind(Item& item);
  void unbind(Item& item);
  void add_pin(Step::Call call, Item& item);
  void pin_all(const Step& step, Item& item);
  void prefetch(const Step& step, Item& item);
  void hint(Item& item, Hint hint);
  void spill_as_cold(Stream stream, Item& item);
  void copy(const Step& step, Item& item);
  void deep_copy(Stream stream, Item& item);
  void replace(Item& item, Handle copy);
  void bind_again(Item& item);
  void migrate(Item& item);
  void use_on(Stream stream, Item& item);
  void use_on_host(Item& item);
  void let_go(Step::Call call, Item& item);
  void rebalance(const Step& step);
  void detach(Stream stream);
  void observe(const std::shared_ptr<Tally>& next);
  void set_pressure_callback(const PressureCallback& callback);
  bool free_a_raw_block();

  // These are in model_pools.cpp.
  [[nodiscard]] bool is_asleep(const Item& item) const noexcept {
    return item.marks.bytes != 0 && pools_.at(item.pool).is_asleep;
  }
  [[nodiscard]] bool is_resident(const Item& item) const noexcept {
    return !is_asleep(item) && item.handle.is_resident();
  }
  /// Whether the step names the pool, by itself or among all.
  [[nodiscard]] static bool is_among(std::size_t pool, const Step& step) noexcept {
    return pool != 0 && (step.pool == 0 || step.pool == pool);
  }
  [[nodiscard]] bool suits_pools(const Step& step, const Item& item) const noexcept;
  /// If a sleeping pool must refuse the step, requires that it does, and returns true.
  [[nodiscard]] bool is_refused(const Step& step, Item& item);
  void make_pool(std::size_t pool);
  void try_resize(const Step& step, Item& item);
  void sleep(const Step& step);
  void wake(const Step& step);
  void keep_pages(std::size_t pool, bool keeps);
  void audit_pools(const Snapshot& snapshot) const;

  /// Calls `action` with the block's address, held still for its stream.
  template <class Action>
  void with_address(const Item& item, Action action, Access access = Access::read_write) {
    if (item.raw != nullptr) return action(item.raw);
    // A pin that has outlived its Handle is on the block's stream, which cannot change while it is pinned.
    const Pin pin = item.handle.pin(item.stream, access);
    action(pin ? pin.get() : item.pins.front().get());
  }
  void mark(Item& item, std::size_t bytes);
  void verify(const Item& item);
  /// A spilled block is left for a step to bring back, so that faults can strike on its way.
  void verify_if_resident(const Item& item);
  void note_peak(std::size_t more_bytes) noexcept;
  void audit_layout(const Snapshot& snapshot) const;

  AllocatorInterface& memory_;
  Backend& backend_;
  bool is_alone_;
  Fault* fault_;
  std::size_t strikes_before_step_ = 0;
  std::shared_ptr<Tally> tally_;
  bool has_pressure_callback_ = false;
  std::size_t misuses_ = 0;
  std::shared_ptr<AllocatorInterface> elsewhere_;
  std::array<std::shared_ptr<void>, Step::streams> streams_;
  std::array<Item, Step::slots> items_;
  std::array<Pool, Step::pools> pools_;
  bool has_pages_;
  std::uint64_t last_seed_;
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
};

}  // namespace berth::detail
