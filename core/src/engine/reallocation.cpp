#include <berth/allocator_interface.hpp>

#include "core/src/engine/engine.hpp"

namespace berth {
namespace detail {

/// One call of `reallocate`. It goes through the allocator's own members, so that a wrapper sees each block.
class Reallocation {
 public:
  Reallocation(AllocatorInterface& allocator, void* pointer, std::size_t bytes,
               const AllocateOptions& options)
      : allocator_(allocator),
        engine_(allocator.engine_),
        pointer_(pointer),
        bytes_(BlockSupply::size_for(bytes, options)),
        options_(options),
        stream_(options.stream.value_or(Stream())) {
    engine_.supply().check_request(bytes, options);
    const Lock lock(engine_.lock());
    block_ = &engine_.blocks().raw_block(pointer);
    const NamedPool& named = engine_.pools().named_of(*block_);
    engine_.pools().require_open(named);
    old_bytes_ = block_->size;
    old_alignment_ = block_->alignment();
    old_reserve_ = engine_.pools().reserve_of(*block_);
    old_pool_ = named.name;
    old_word_ = engine_.watchers().words().of(*block_);
    is_in_a_scope_ = !engine_.scopes().is_empty();
    has_own_range_ = engine_.pools().has_own_range(*block_);
  }

  [[nodiscard]] void* run() {
    if (suits_as_it_is() && (!zeroes_tail() || engine_.device().traits().has(Feature::copy))) {
      if (options_.reserve <= old_reserve_ && stay()) return pointer_;
      // A wrapper would not know the new address.
      const bool needs_addresses = std::max(bytes_, options_.reserve) > old_reserve_;
      if (needs_addresses && allocator_.as_wrapper() == nullptr) {
        if (void* const moved = engine_.resizer().move_to_own_range(pointer_, bytes_, options_)) return moved;
      }
    }
    return copy_to_a_new_block();
  }

 private:
  [[nodiscard]] bool zeroes_tail() const noexcept { return options_.zeroed && bytes_ > old_bytes_; }
  /// Whether the request is for this very block, at another size.
  [[nodiscard]] bool suits_as_it_is() const noexcept {
    return bytes_ != 0 && options_.alignment <= old_alignment_ &&
           options_.pool.value_or(old_pool_) == old_pool_;
  }

  [[nodiscard]] bool stay() {
    StreamOrder& order = engine_.order();
    if (!has_own_range_ || !order.is_asynchronous()) return resize_and_zero();
    // The block ends up as a new one would: ready on the request's stream, and free of all others.
    const KnownStream stream = order.resolve(stream_);
    std::unique_ptr<FencedUses> arrival = BlockUses::prepare_arrival(stream);
    Lock lock(engine_.lock());
    order.uses().wait_for_all_uses(stream, *block_);
    lock.unlock();
    engine_.supply().wait_if_for_host(options_);
    if (!resize_and_zero()) return false;
    lock.lock();
    BlockUses::arrive_raw(*block_, stream, std::move(arrival));
    return true;
  }

  [[nodiscard]] bool resize_and_zero() {
    if (!allocator_.do_resize(pointer_, bytes_)) return false;
    if (!zeroes_tail()) return true;
    try {
      engine_.raw_blocks().add_use(pointer_, stream_);
      engine_.raw_blocks().zero(pointer_, old_bytes_, stream_);
      engine_.supply().wait_if_for_host(options_);
    } catch (...) {
      engine_.resizer().truncate(pointer_, old_bytes_);
      throw;
    }
    return true;
  }

  [[nodiscard]] void* copy_to_a_new_block() {
    const std::size_t kept_bytes = std::min(bytes_, old_bytes_);
    const bool moves_pages = engine_.segments().pageable().memory() != nullptr &&
                             kept_bytes >= PageableMemory::large_block && engine_.blocks().guard_bytes() == 0;
    void* const fresh = allocator_.do_allocate(bytes_, options_for_a_new_block(moves_pages));
    if (fresh == nullptr && bytes_ != 0) {
      // Shrinking need not fail, unless a wrapper would have to be told.
      const bool may_stay = suits_as_it_is() && bytes_ <= old_bytes_ && options_.reserve <= old_reserve_;
      if (!may_stay || allocator_.as_wrapper() != nullptr) allocator_.throw_out_of_memory(bytes_);
      engine_.resizer().truncate(pointer_, bytes_);
      return pointer_;
    }
    RawBlocks& raw_blocks = engine_.raw_blocks();
    try {
      if (fresh != nullptr && !moves_pages)
        raw_blocks.copy(fresh, pointer_, kept_bytes, stream_, RawBlocks::Purpose::reallocation);
      if (zeroes_tail()) raw_blocks.zero(fresh, old_bytes_, stream_);
      engine_.supply().wait_if_for_host(options_);
      // Last, since it cannot be undone.
      if (moves_pages) raw_blocks.move_pages(fresh, pointer_, kept_bytes);
    } catch (...) {
      allocator_.deallocate(fresh);
      throw;
    }
    allocator_.deallocate(pointer_);
    return fresh;
  }

  [[nodiscard]] AllocateOptions options_for_a_new_block(bool moves_pages) const {
    // Only blocks that start alike within a page can pass pages on. In a capacity, that could cost the last
    // hole.
    const std::size_t page =
        moves_pages && allocator_.available() == unlimited ? engine_.device().traits().least_page : 0;
    AllocateOptions options{
        .alignment = std::max({options_.alignment, old_alignment_, page}),
        .stream = stream_,
        .pool = options_.pool,
        .reserve = std::max(options_.reserve, bytes_ != 0 && bytes_ <= old_reserve_ ? old_reserve_ : 0),
        .user_word = old_word_};
    // A request that names no pool may take the fast path.
    if (!options.pool && (!old_pool_.empty() || is_in_a_scope_)) options.pool = old_pool_;
    return options;
  }

  AllocatorInterface& allocator_;
  Engine& engine_;
  void* pointer_;
  std::size_t bytes_;
  const AllocateOptions& options_;
  Stream stream_;
  Block* block_ = nullptr;
  std::size_t old_bytes_ = 0;
  std::size_t old_alignment_ = 0;
  std::size_t old_reserve_ = 0;
  std::string_view old_pool_;
  std::uintptr_t old_word_ = 0;
  bool has_own_range_ = false;
  bool is_in_a_scope_ = false;
};

}  // namespace detail

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
void* AllocatorInterface::reallocate(void* pointer, std::size_t bytes, const AllocateOptions& options) {
  if (pointer == nullptr) return allocate(bytes, options);
  if (const auto owner = engine_.raw_blocks().other_owner_of(pointer))
    return owner->reallocate(pointer, bytes, options);
  return detail::Reallocation(*this, pointer, bytes, options).run();
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
bool AllocatorInterface::try_resize(void* pointer, std::size_t bytes) {
  if (pointer == nullptr) return bytes == 0;
  if (const auto owner = engine_.raw_blocks().other_owner_of(pointer))
    return owner->try_resize(pointer, bytes);
  engine_.supply().check_request(bytes, {});
  engine_.device().require_usable();
  if (bytes == 0) {
    const detail::Lock lock(engine_.lock());
    if (engine_.pools().reserve_of(engine_.blocks().raw_block(pointer)) == 0) return false;
  }
  return do_resize(pointer, std::max<std::size_t>(bytes, 1));
}

}  // namespace berth
