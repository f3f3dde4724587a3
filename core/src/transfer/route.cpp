#include "core/src/transfer/route.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/internal/text.hpp"
#include "core/src/segments/staging.hpp"

namespace berth::detail {
namespace {

int distance_from_host(const Backend* device) noexcept {
  if (device == nullptr) return 0;
  return device->traits().host_accessible && device->traits().addressable ? 1 : 2;
}

/// Waits for an end after a failure, which also shows whether it is its device that is lost.
void drain(const HeldOperand& end) noexcept {
  if (end.device() == nullptr) return;
  const auto synchronize = [&](Backend& backend) { backend.synchronize(end.stream()); };
  try {
    end.engine() != nullptr ? end.engine()->device().call(synchronize) : synchronize(*end.device());
  } catch (...) {
    return;  // The first failure is the one to tell.
  }
}

/// Where blocks spill, a pin on one end could split the room that the other needs to come back.
std::vector<Pin> gather_ends(const Operand& to, const Operand& from, Stream stream) {
  auto* const target = static_cast<Block*>(to.binding);
  auto* const source = static_cast<Block*>(from.binding);
  if (target == nullptr || source == nullptr || target == source || &target->engine() != &source->engine() ||
      !target->engine().pins().spills_blocks())
    return {};
  return target->engine().pins().gather([&] { return std::vector{target, source}; }, stream);
}

}  // namespace

Route::Route(const Operand& to, const Operand& from, std::size_t count, const Conversion& conversion,
             Stream stream)
    : count_(count),
      conversion_(conversion),
      roles_(assign_roles(to, from, stream)),
      gathered_(gather_ends(to, from, roles_.runners_stream.value_or(Stream()))),
      to_(to, roles_.runs_at_source ? roles_.others_stream : roles_.runners_stream),
      from_(from, roles_.runs_at_source ? roles_.runners_stream : roles_.others_stream, Access::read) {}

Route::Roles Route::assign_roles(const Operand& to, const Operand& from, Stream stream) {
  Roles roles{.runs_at_source = distance_from_host(device_of(from)) > distance_from_host(device_of(to))};
  const Operand& runner = roles.runs_at_source ? from : to;
  const Operand& other = roles.runs_at_source ? to : from;
  if (const Backend* const device = device_of(other)) roles.reach = device_of(runner)->reach(*device);
  roles.runners_stream = runner.stream.value_or(roles.reach.streams ? other.stream.value_or(stream) : stream);
  roles.others_stream = roles.reach.streams ? roles.runners_stream : other.stream;
  return roles;
}

Completion Route::run() {
  require_disjoint();
  if (runner().device() == nullptr || is(Conversion::Kind::objects)) {
    on_host();
    return {};
  }
  try {
    return enqueue();
  } catch (...) {
    // The caller may free its memory as soon as this throws.
    drain(to_);
    drain(from_);
    throw;
  }
}

void Route::require_disjoint() const {
  const auto is_address = [](const HeldOperand& end) {
    return end.device() == nullptr || end.device()->traits().addressable;
  };
  const auto start = [&](const HeldOperand& end) {
    return (is_address(end) ? reinterpret_cast<std::uintptr_t>(end.location().segment) : 0) +
           end.location().offset;
  };
  const bool share_addresses =
      (to_.is_host_accessible() && from_.is_host_accessible()) || roles_.reach.copies;
  const bool are_comparable = is_address(to_) && is_address(from_)
                                  ? share_addresses
                                  : to_.location().segment == from_.location().segment;
  if (are_comparable && start(to_) < start(from_) + count_ * conversion_.from_size &&
      start(from_) < start(to_) + count_ * conversion_.to_size) {
    throw Error(ErrorCode::invalid_argument, "the source and the destination of a copy overlap");
  }
}

void Route::on_host() const {
  for (const HeldOperand* end : {&to_, &from_}) {
    if (end->is_host_accessible()) continue;
    throw Error(ErrorCode::unsupported,
                "these elements must be constructed on the host, which cannot reach this " +
                    quote(end->device()->traits().kind) +
                    " memory; only numbers, and equal trivially copyable types, can be copied there");
  }
  std::byte* const to = to_.settle();
  const std::byte* const from = from_.settle();
  is(Conversion::Kind::bytes) ? void(std::memcpy(to, from, count_ * conversion_.to_size))
                              : conversion_.loop(to, from, count_);
}

Completion Route::enqueue() {
  const bool is_ordered = roles_.reach.copies && between_devices();
  const bool uses_other = is_ordered || (roles_.runs_at_source ? to_host() : to_runner());
  Completion done;
  if (!runner().device()->traits().asynchronous) return done;
  done.fence_ = runner().device()->record(runner().stream());

  const auto lifetime_of = [&](const HeldOperand& end) {
    if (&end == &other() && !uses_other) return SourceLifetime::over;
    const bool is_safe = end.is_stream_ordered() && (&end == &runner() || is_ordered);
    return is_safe ? SourceLifetime::stream_ordered : SourceLifetime::until_done;
  };
  done.source_lifetime_ = lifetime_of(from_);
  for (HeldOperand* end : {&to_, &from_}) {
    const SourceLifetime lifetime = lifetime_of(*end);
    if (lifetime == SourceLifetime::until_done) {
      end->lend_until(done.fence_);
      done.holds_[end == &to_ ? 0 : 1] = end->take_hold();
    }
    if (lifetime == SourceLifetime::until_done ||
        (lifetime != SourceLifetime::over && end->is_host_accessible()))
      done.waits_ = true;
  }
  if (Engine* const engine = runner().engine()) {
    engine->bound_blocks().add_hold();
    done.engine_.reset(engine);
  }
  return done;
}

bool Route::between_devices() const {
  if (roles_.reach.streams) return within_reach();
  Backend& near = *runner().device();
  Backend& far = *other().device();
  near.follow(runner().stream(), far, other().stream());
  const bool is_enqueued = within_reach();
  // The other end's allocator knows only of its own stream, which must then stand for the copy.
  far.follow(other().stream(), near, runner().stream());
  return is_enqueued;
}

bool Route::within_reach() const {
  Backend& device = *runner().device();
  if (is(Conversion::Kind::bytes)) {
    device.copy_between(*to_.device(), target(0), *from_.device(), source(0), count_ * conversion_.to_size,
                        runner().stream());
    return true;
  }
  if (!is(Conversion::Kind::scalars)) return false;
  if (!roles_.reach.kernels) return !roles_.runs_at_source && fetch_then_convert();
  return device.convert(target(0), conversion_.to_type, source(0), conversion_.from_type, count_,
                        runner().stream());
}

bool Route::to_host() const {
  std::byte* const destination = to_.settle();
  if (is(Conversion::Kind::bytes)) {
    from_.device()->download(destination, source(0), count_ * conversion_.to_size, from_.stream());
    return true;
  }
  if (is(Conversion::Kind::scalars) && convert_then_download(destination)) return true;
  for_each_piece([&](std::size_t first, std::size_t count) {
    read_converted(destination + first * conversion_.to_size, first, count);
    return true;
  });
  return false;
}

bool Route::to_runner() const {
  Backend& device = *to_.device();
  const std::byte* const host = from_.settle();
  if (host != nullptr && is(Conversion::Kind::bytes)) {
    device.upload(target(0), host, count_ * conversion_.to_size, to_.stream());
    return true;
  }
  for_each_piece([&](std::size_t first, std::size_t count) {
    Staging::write(device, target(first), count * conversion_.to_size, to_.stream(), [&](void* staged) {
      host != nullptr ? conversion_.loop(staged, host + first * conversion_.from_size, count)
                      : read_converted(staged, first, count);
    });
    return true;
  });
  return false;
}

// In these two stream order makes one chunk enough for all the pieces.

bool Route::convert_then_download(std::byte* destination) const {
  Backend& device = *from_.device();
  bool is_enqueued = false;
  Staging::lend(device, from_.stream(), [&](Backend& /*pinned*/, void* chunk) {
    is_enqueued = for_each_piece([&](std::size_t first, std::size_t count) {
      if (!device.convert({chunk}, conversion_.to_type, source(first), conversion_.from_type, count,
                          from_.stream()))
        return false;
      device.download(destination + first * conversion_.to_size, {chunk}, count * conversion_.to_size,
                      from_.stream());
      return true;
    });
  });
  return is_enqueued;
}

bool Route::fetch_then_convert() const {
  Backend& near = *to_.device();
  Backend& far = *from_.device();
  bool is_enqueued = false;
  Staging::lend(near, to_.stream(), [&](Backend& pinned, void* chunk) {
    is_enqueued = far.reach(pinned).copies && for_each_piece([&](std::size_t first, std::size_t count) {
                    // The source's own device sends it: another may have no access to that memory.
                    far.follow(from_.stream(), near, to_.stream());
                    far.copy_between(pinned, {chunk}, far, source(first), count * conversion_.from_size,
                                     from_.stream());
                    near.follow(to_.stream(), far, from_.stream());
                    return near.convert(target(first), conversion_.to_type, {chunk}, conversion_.from_type,
                                        count, to_.stream());
                  });
  });
  return is_enqueued;
}

void Route::read_converted(void* into, std::size_t first, std::size_t count) const {
  const std::size_t bytes = count * conversion_.from_size;
  if (is(Conversion::Kind::bytes)) return from_.device()->read(into, source(first), bytes, from_.stream());
  std::vector<std::byte> unconverted(bytes);
  from_.device()->read(unconverted.data(), source(first), bytes, from_.stream());
  conversion_.loop(into, unconverted.data(), count);
}

template <class Visitor>
bool Route::for_each_piece(Visitor visit) const {
  const std::size_t piece =
      std::max<std::size_t>(Staging::chunk_bytes / std::max(conversion_.to_size, conversion_.from_size), 1);
  for (std::size_t first = 0; first < count_; first += piece) {
    if (!visit(first, std::min(piece, count_ - first))) return false;
  }
  return true;
}

}  // namespace berth::detail
