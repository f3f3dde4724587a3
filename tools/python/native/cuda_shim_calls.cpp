#include <bit>

#include "core/internal/runtime_access.hpp"
#include "tools/python/berth/cuda_shim/calls.h"
#include "tools/python/native/imported_block.hpp"
#include "tools/python/native/job_member.hpp"
#include "tools/python/native/origins.hpp"
#include "tools/python/native/shared_pages.hpp"
#include "tools/python/native/torch_failures.hpp"

// Berth's side of cuda_shim/calls.h, which says what each call does. They come with or without the GIL.

namespace berth::python::shim_calls {
namespace {

/// Null in a process that only reads shared blocks. It is never destroyed.
std::atomic<CudaAllocators*> served{nullptr};
berth_torch_raise raise_in_shim = nullptr;

template <auto Function>
struct Raising;

template <class Result, class... Arguments, Result (*Function)(Arguments...)>
struct Raising<Function> {
  static Result call(Arguments... arguments) {
    return call_for_torch(raise_in_shim, "", [&] { return Function(arguments...); });
  }
};

/// The function, with its failures turned into PyTorch's.
template <auto Function>
constexpr auto raising = &Raising<Function>::call;

CudaAllocators& allocators() noexcept { return *served.load(std::memory_order_acquire); }
AllocatorInterface& on(int device) { return *allocators().at(device).memory; }

berth_torch_run for_shim(const detail::RuntimeRun& run) noexcept {
  return {run.address, run.size, run.stream.native(), run.pool, run.is_small, run.is_paged};
}

berth_torch_block for_shim(int device, const detail::RuntimeBlock& block) noexcept {
  return {block.address, block.size, block.placed_size, block.stream.native(),
          block.pool,    device,     block.is_live};
}

berth_torch_classes for_shim(const detail::SizeClasses& classes) noexcept {
  return std::bit_cast<berth_torch_classes>(classes);
}

void start(berth_torch_raise raise, int (*wait)()) {
  raise_in_shim = raise;
  if (served != nullptr) allocators().synchronize_through(wait);
}

bool is_started(int device) { return served != nullptr && allocators().find(device) != nullptr; }

void set_share(int device, double share) { allocators().set_share(device, share); }

void* allocate(std::size_t bytes, int device, void* stream, bool lasts) {
  return allocators().allocate_trusting_stream(device, bytes, stream, lasts);
}

bool deallocate(void* block) { return served != nullptr && allocators().try_deallocate(block); }

bool record_stream(const void* block, void* stream, int streams_device) {
  return served != nullptr && allocators().record_stream(block, stream, streams_device);
}

bool find(const void* address, berth_torch_block* found) {
  const std::optional<int> device = served != nullptr ? allocators().device_of(address) : std::nullopt;
  const auto block = device ? detail::find_runtime_block(on(*device), address) : std::nullopt;
  if (device && block) *found = for_shim(*device, *block);
  return block.has_value();
}

void trim(int device) { on(device).trim(); }

bool can_serve_pools(int device) { return served != nullptr && detail::can_serve_graphs(on(device)); }

/// A sleep of all pools also takes those that PyTorch has done with. Returns whether the pool is awake.
bool wake_if_empty(int device, const char* pool) try {
  const PoolStats stats = on(device).pool_stats(pool);
  if (stats.asleep && stats.live_blocks == 0) on(device).wake(pool);
  return !stats.asleep || stats.live_blocks == 0;
} catch (const Error& error) {
  if (error.code() != ErrorCode::capture_unsupported) throw;
  return false;
}

bool open_pool(int device, const char* pool) {
  on(device).pool(pool).reset();
  if (!wake_if_empty(device, pool)) return false;
  detail::forget_figures_of_pool(on(device), pool);
  return true;
}

void keep_pages(int device, const char* pool, bool keeps) { on(device).pool(pool, {keeps}).reset(); }

bool empty_pool(int device, const char* pool) {
  if (!wake_if_empty(device, pool)) return false;
  detail::trim_pool(on(device), pool);
  const PoolStats left = on(device).pool_stats(pool);
  return left.live_blocks == 0 && left.reserved_bytes == 0;
}

void* allocate_in(std::size_t bytes, int device, void* stream, const char* pool, void* address) {
  void* const block = with_origin(
      on(device), [&] { return detail::allocate_for_graph(on(device), bytes, pool, stream, address); });
  note_for_job(allocators().at(device), bytes);
  return block;
}

void announce_capture(int device, bool begins) {
  if (served != nullptr) detail::announce_capture(on(device), begins);
}

berth_torch_figures figures(int device, bool is_whole) {
  const detail::RuntimeFigures own =
      is_whole ? detail::runtime_figures(on(device)) : detail::counted_runtime_figures(on(device));
  return {.blocks = for_shim(own.blocks),
          .rounded_bytes = for_shim(own.rounded_bytes),
          .requested_bytes = for_shim(own.requested_bytes),
          .runs = for_shim(own.runs),
          .reserved_bytes = for_shim(own.reserved_bytes),
          .active_blocks = for_shim(own.active_blocks),
          .active_bytes = for_shim(own.active_bytes),
          .split_segments = for_shim(own.split_segments),
          .split_bytes = for_shim(own.split_bytes),
          .retries = own.retries,
          .takes = own.takes,
          .returns = own.returns,
          .host_waits = own.host_waits};
}

berth_torch_classes reserved_in_pool(int device, const char* pool) {
  return for_shim(detail::reserved_in_pool(on(device), pool));
}

std::size_t largest_free(int device) { return on(device).stats().largest_free_bytes; }
void restart_peaks(int device) { on(device).reset_peaks(); }
void restart_sums(int device) { detail::restart_runtime_sums(on(device)); }

void read_layout(int device, void* to, void (*add_run)(void*, berth_torch_run),
                 void (*add_block)(void*, berth_torch_block)) {
  const detail::RuntimeLayout layout = detail::runtime_layout(on(device));
  for (const detail::RuntimeRun& run : layout.runs) add_run(to, for_shim(run));
  for (const detail::RuntimeBlock& block : layout.blocks) add_block(to, for_shim(device, block));
}

void take_changes(int device, bool logs, void* to, void (*add)(void*, berth_torch_run, bool)) {
  for (const detail::RunChange& change : detail::take_run_changes(on(device), logs))
    add(to, for_shim(change.run), change.is_taken);
}

bool share_block(const void* block, berth_torch_shared* result) {
  const std::optional<SharedBlock> shared = served != nullptr ? share(allocators(), block) : std::nullopt;
  if (shared) *result = {shared->allocation, std::bit_cast<berth_torch_ticket>(shared->ticket)};
  return shared.has_value();
}

void* open_ticket(int device, berth_torch_ticket ticket, void** block) {
  auto* const opened = new std::shared_ptr<void>(import_block(device, std::bit_cast<PageTicket>(ticket)));
  *block = opened->get();
  return opened;
}

void close_ticket(void* opened) { delete static_cast<std::shared_ptr<void>*>(opened); }

constexpr berth_torch_allocator_calls table{.start = start,
                                            .is_started = is_started,
                                            .set_share = raising<set_share>,
                                            .allocate = raising<allocate>,
                                            .deallocate = deallocate,
                                            .record_stream = raising<record_stream>,
                                            .find = find,
                                            .trim = raising<trim>,
                                            .can_serve_pools = raising<can_serve_pools>,
                                            .open_pool = raising<open_pool>,
                                            .keep_pages = raising<keep_pages>,
                                            .empty_pool = raising<empty_pool>,
                                            .allocate_in = raising<allocate_in>,
                                            .announce_capture = raising<announce_capture>,
                                            .figures = raising<figures>,
                                            .reserved_in_pool = raising<reserved_in_pool>,
                                            .largest_free = raising<largest_free>,
                                            .restart_peaks = restart_peaks,
                                            .restart_sums = restart_sums,
                                            .read_layout = raising<read_layout>,
                                            .take_changes = raising<take_changes>,
                                            .share = raising<share_block>,
                                            .open_ticket = raising<open_ticket>,
                                            .close_ticket = close_ticket};

}  // namespace
}  // namespace berth::python::shim_calls

namespace berth::python {

void bind_cuda_shim_calls(nb::module_& module) {
  module.attr("cuda_shim_calls") = address_of(&shim_calls::table);
  module.def(
      "serve_cuda_shim",
      [](nb::handle_t<CudaAllocators> allocators) {
        shim_calls::served = nb::inst_ptr<CudaAllocators>(allocators.inc_ref());
      },
      "allocators"_a);
}

}  // namespace berth::python
