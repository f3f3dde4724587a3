#include "api/abi/plugin_calls.hpp"
#include "api/c/boundary.hpp"

struct berth_pool_scope {
  berth::PoolScope scope;
};

namespace berth::detail::c {
namespace {

PoolNames names_in(const char* const* pools, std::size_t count) {
  PoolNames list;
  for (std::size_t index = 0; index < count; ++index)
    list.names.emplace_back(text_of((&given(pools, "list of pools"))[index], "pool's name"));
  return list;
}

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_enter_pool(berth_allocator* allocator, const char* name, uint64_t flags,
                              berth_pool_scope** scope) {
  return produce(scope, [&] {
    constexpr std::uint64_t both = BERTH_KEEP_PAGES | BERTH_SHARE_PAGES;
    require_known_flags(flags, both);
    if (flags == both)
      throw Error(ErrorCode::invalid_argument, "a pool cannot both keep and share its pages");
    const PoolOptions options{flags != 0 ? std::optional(flags == BERTH_KEEP_PAGES) : std::nullopt};
    return new berth_pool_scope{memory_of(allocator).pool(text_of(name, "pool's name"), options)};
  });
}

void berth_leave_pool(berth_pool_scope* scope) { delete scope; }

berth_status berth_sleep(berth_allocator* allocator, const char* const* pools, size_t count,
                         const berth_sleep_options* options, size_t* bytes) {
  std::size_t ignored = 0;
  return produce(bytes != nullptr ? bytes : &ignored, [&] {
    const berth_sleep_options read = read_sized_or_zero(options, "berth_sleep_options");
    require_known_flags(read.flags, BERTH_DISCARD);
    return memory_of(allocator).sleep(names_in(pools, count),
                                      {read.flags == 0, text_or_empty(read.tiers), text_or_empty(read.dir)});
  });
}

berth_status berth_wake(berth_allocator* allocator, const char* const* pools, size_t count,
                        const berth_wake_options* options, size_t* bytes) {
  std::size_t ignored = 0;
  return produce(bytes != nullptr ? bytes : &ignored, [&] {
    const berth_wake_options read = read_sized_or_zero(options, "berth_wake_options");
    require_known_flags(read.flags, BERTH_KEEP_SPACE);
    return memory_of(allocator).wake(names_in(pools, count), {read.flags != 0});
  });
}

berth_status berth_get_pool_stats(const berth_allocator* allocator, const char* name,
                                  berth_pool_stats* stats) {
  return guarded([&] {
    require_sized(stats, "berth_pool_stats");
    const PoolStats now = memory_of(allocator).pool_stats(text_of(name, "pool's name"));
    write_sized(stats, {0, static_cast<std::uint64_t>(now.asleep),
                        static_cast<std::uint64_t>(now.keeps_pages), now.live_bytes, now.reserved_bytes,
                        now.live_blocks, now.peak_live_bytes, now.peak_reserved_bytes});
  });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
