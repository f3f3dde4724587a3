#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "core/internal/allocator_access.hpp"
#include "tests/conformance/grounds.hpp"
#include "tests/races/scheduler.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {

/// What one thread does to the block.
enum class Role : std::uint8_t {
  pin,
  try_pin,
  pin_reference,
  reset,
  unbind,
  migrate,
  rebalance,
  allocate,
  spill
};

inline constexpr std::array<std::string_view, 9> role_names{
    "pin", "try_pin", "pin_reference", "reset", "unbind", "migrate", "rebalance", "allocate", "spill"};

/// One block between two holes, for threads to contend over. Each thread has a stream, and some bytes of the
/// block that are its own to stamp.
class Contest {
 public:
  explicit Contest(const Pairing& pairing) : memory_(make_memory(pairing)), backend_(memory_->backend()) {
    handle_ = std::move(row_of_handles(*memory_, 3, block_bytes)[1]);
    reference_ = handle_;
    detail::write_pattern(*backend_, {*handle_, stamps_bytes}, block_bytes - stamps_bytes, seed);
    // Where blocks spill, it starts in a tier, so that each pin also races to bring it back.
    if (pairing.policy.spills_blocks()) memory_->rebalance({.free_bytes = unlimited});
    for (Player& player : players_) player.stream = backend_->make_stream();
    memory_->attach_stream(players_[0].stream.get());
  }

  void play(Role role, std::size_t number) {
    Player& player = players_.at(number);
    const Stream stream = player.stream.get();
    // clang-format off
    switch (role) {
      case Role::pin: return use(handle_.pin(stream), number);
      case Role::try_pin: return use(handle_.try_pin(stream), number);
      case Role::pin_reference: return pin_reference(number);
      case Role::reset: handle_.reset(); return succeed_the_block(player);
      case Role::unbind: return unbind(player);
      case Role::migrate: return migrate();
      case Role::rebalance: memory_->rebalance({.stream = stream}); return;
      case Role::allocate: return make_own_block(player, 2 * block_bytes);
      case Role::spill: memory_->rebalance({.stream = stream, .free_bytes = unlimited}); return;
    }
    // clang-format on
  }

  /// Call it when all threads have ended.
  void judge() {
    // Those that move or free have the higher numbers, and their work overtakes any that it is not fenced
    // after.
    for (auto player = players_.rbegin(); player != players_.rend(); ++player)
      backend_->synchronize(player->stream.get());
    EXPECT_EQ(reference_.expired(), !handle_);
    EXPECT_FALSE(handle_ && has_found_it_gone_) << "a reference failed to pin a live block";
    if (handle_) expect_intact(memory_->is_bound(handle_) ? *backend_ : *elsewhere_->backend(), *reference_);
    for (Player& player : players_) {
      EXPECT_TRUE(!player.own || is_all(*memory_, {*player.own}, player.own.size(), own_value))
          << "a new block was overwritten";
      player.own.reset();
    }
    handle_.reset();
    EXPECT_EQ(memory_->stats().live_blocks + elsewhere_->stats().live_blocks, 0U);
    detail::verify_bookkeeping(*memory_);
    EXPECT_NO_THROW(memory_->make_handle(3 * block_bytes).reset()) << "a freed block's room was lost";
    memory_->detach_stream(players_[0].stream.get());
    EXPECT_THAT(errors_.take(), IsEmpty());
  }

 private:
  static constexpr std::size_t block_bytes = 1_KiB;
  static constexpr std::size_t stamp_bytes = 8;
  static constexpr std::size_t stamps_bytes = 64;
  static constexpr std::uint64_t seed = 77;
  static constexpr int stamp_value = 0x5a;
  static constexpr int own_value = 0x11;

  struct Player {
    std::shared_ptr<void> stream;
    Handle own;
    bool has_stamped = false;
  };

  static std::shared_ptr<AllocatorInterface> make_memory(const Pairing& pairing) {
    if (!pairing.policy.spills_blocks())
      return pairing.make(pairing.policy.moves_blocks ? 3 * block_bytes : 2_MiB);
    // One thread runs at a time, so a pin that waited for another's to go would only sit out its time.
    return registry_of_all()->make_allocator(
        pairing.ground.make(),
        pairing.policy.name + ":wait_ms=0,capacity=" + std::to_string(3 * block_bytes));
  }

  static bool has_contents(Backend& backend, void* block, Stream stream) {
    return detail::has_pattern(backend, {block, stamps_bytes}, block_bytes - stamps_bytes, seed, stream);
  }

  void expect_intact(Backend& backend, void* block) const {
    EXPECT_TRUE(has_contents(backend, block, {})) << "the block lost its contents";
    for (std::size_t number = 0; number < players_.size(); ++number) {
      std::byte stamp{};
      backend.read(&stamp, {block, number * stamp_bytes}, 1, {});
      EXPECT_TRUE(!players_.at(number).has_stamped || stamp == std::byte{stamp_value})
          << "a write under a pin was lost";
    }
  }

  void use(const Pin& pin, std::size_t number) {
    if (!pin) return;
    const bool is_here = detail::allocator_of(pin).backend() == memory_->backend();
    Backend& backend = is_here ? *backend_ : *elsewhere_->backend();
    const Stream stream = players_.at(number).stream.get();
    void* const address = pin.get();
    Scheduler::interleave();
    EXPECT_TRUE(has_contents(backend, address, stream)) << "a pin gave other bytes";
    backend.fill({address, number * stamp_bytes}, std::byte{stamp_value}, stamp_bytes, stream);
    EXPECT_EQ(pin.get(), address) << "a pinned block moved";
    players_.at(number).has_stamped = true;
  }

  void pin_reference(std::size_t number) {
    const bool was_over = is_over_.load(std::memory_order_relaxed);
    const Pin pin = reference_.pin(players_.at(number).stream.get());
    EXPECT_FALSE(was_over && pin) << "a reference outlived its Handle";
    if (!pin) has_found_it_gone_.store(true, std::memory_order_relaxed);
    use(pin, number);
  }

  void unbind(Player& player) {
    void* raw = nullptr;
    if (const std::optional<ErrorCode> code = code_of([&] { return raw = memory_->unbind(handle_); })) {
      EXPECT_EQ(code, ErrorCode::block_pinned);
      return;
    }
    EXPECT_TRUE(has_contents(*backend_, raw, {})) << "unbind gave other bytes";
    memory_->deallocate(raw);
    succeed_the_block(player);
  }

  void migrate() {
    const std::optional<ErrorCode> code = code_of([&] { handle_.migrate(*elsewhere_); });
    EXPECT_TRUE(!code || code == ErrorCode::block_pinned);
  }

  /// The new block takes the old one's record, and may take its place.
  void succeed_the_block(Player& player) {
    is_over_.store(true, std::memory_order_relaxed);
    make_own_block(player, block_bytes);
  }

  void make_own_block(Player& player, std::size_t bytes) {
    const Stream stream = player.stream.get();
    // Where blocks spill, two can be live that do not fit pinned together, so the pin may be refused too.
    const std::optional<ErrorCode> code = code_of([&] {
      Handle own = memory_->make_handle(bytes, {.stream = stream});
      backend_->fill({own.pin(stream).get()}, std::byte{own_value}, bytes, stream);
      player.own = std::move(own);
    });
    EXPECT_TRUE(!code || code == ErrorCode::out_of_memory);
  }

  std::shared_ptr<AllocatorInterface> memory_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<AllocatorInterface> elsewhere_ =
      make_allocator(make_backend(std::malloc, std::free), "direct");
  ErrorLog errors_{*memory_};
  std::array<Player, 3> players_;
  Handle handle_;
  HandleReference reference_;
  std::atomic<bool> is_over_{false};
  std::atomic<bool> has_found_it_gone_{false};
};

}  // namespace berth::testing
