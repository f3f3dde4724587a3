#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include <berth/backend.hpp>
#include <berth/error.hpp>

#include "core/internal/text.hpp"
#include "core/src/segments/staging.hpp"

namespace berth {
namespace {

[[noreturn]] void throw_missing(const BackendTraits& traits, const std::string& what) {
  throw Error(ErrorCode::unsupported, "backend " + detail::quote(traits.kind) + " cannot " + what);
}

}  // namespace

bool BackendTraits::has(Feature feature) const noexcept {
  return std::find(features.begin(), features.end(), feature) != features.end();
}

Backend::Backend(BackendTraits traits)
    : traits_(std::move(traits)), staging_(std::make_unique<detail::Staging>()) {
  if (!std::has_single_bit(traits_.alignment) || !std::has_single_bit(traits_.segment_alignment)) {
    throw Error(ErrorCode::invalid_argument, "a backend's alignment must be a power of two");
  }
  traits_.segment_alignment = std::max(traits_.segment_alignment, traits_.alignment);
}

Backend::~Backend() = default;

void Backend::copy(Location to, Location from, std::size_t bytes, Stream /*stream*/) {
  std::memmove(host_address(to), host_address(from), bytes);
}

void Backend::fill(Location to, std::byte value, std::size_t bytes, Stream /*stream*/) {
  std::memset(host_address(to), std::to_integer<int>(value), bytes);
}

void Backend::write(Location to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(host_address(to), from, bytes);
}

void Backend::read(void* to, Location from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, host_address(from), bytes);
}

void Backend::check_outside_memory(const void* /*memory*/, std::size_t /*bytes*/) {}

ResolvedStream Backend::resolve(Stream stream) {
  return {stream, reinterpret_cast<std::uintptr_t>(stream.native())};
}

std::unique_ptr<Fence> Backend::record(Stream /*stream*/) { throw_missing(traits_, "record a fence"); }

void Backend::synchronize(Stream stream) {
  if (traits_.asynchronous) record(stream)->wait();
}

std::shared_ptr<void> Backend::make_stream() {
  return traits_.asynchronous ? nullptr : std::make_shared<std::byte>();
}

void* Backend::open_block(Location /*location*/, std::size_t /*bytes*/) {
  throw_missing(traits_, "open a block: it must override open_block");
}

void Backend::close_block(void* /*block*/) noexcept {}

void* Backend::map(void* /*block*/, std::size_t /*bytes*/, Access /*access*/, Stream /*stream*/) {
  throw_missing(traits_, "map a block");
}

void Backend::unmap(void* /*block*/, void* /*mapped*/, Stream /*stream*/) {
  throw_missing(traits_, "map a block");
}

void Backend::upload(Location to, const void* from, std::size_t bytes, Stream stream) {
  write(to, from, bytes, stream);
}

void Backend::download(void* to, Location from, std::size_t bytes, Stream stream) {
  read(to, from, bytes, stream);
}

bool Backend::copy_batch(std::span<const Transfer> /*transfers*/, Stream /*stream*/) { return false; }

bool Backend::convert(Location /*to*/, ScalarType /*to_type*/, Location /*from*/, ScalarType /*from_type*/,
                      std::size_t /*count*/, Stream /*stream*/) {
  return false;
}

Reach Backend::reach(const Backend& other) const noexcept {
  const bool is_same = &other == this;
  return {.copies = is_same, .kernels = is_same, .streams = is_same};
}

void Backend::copy_between(const Backend& /*to_backend*/, Location to, const Backend& /*from_backend*/,
                           Location from, std::size_t bytes, Stream stream) {
  copy(to, from, bytes, stream);
}

void Backend::follow(Stream /*stream*/, Backend& other, Stream others_stream) {
  other.synchronize(others_stream);
}

std::shared_ptr<Backend> Backend::make_staging_backend() { return nullptr; }

std::unique_ptr<StreamOrderedPool> Backend::make_pool() {
  throw_missing(traits_, "make a stream-ordered pool");
}

std::unique_ptr<PagedRange> Backend::reserve(std::size_t /*bytes*/, std::size_t /*page*/) {
  throw Error(ErrorCode::unsupported, "this backend cannot remap pages");
}

void Backend::clear(Location to, std::size_t bytes, Stream stream) { fill(to, std::byte{0}, bytes, stream); }

void Backend::synchronize_device() {
  if (traits_.asynchronous) throw_missing(traits_, "wait for its whole device");
}

std::size_t Backend::device_room() { return unlimited; }

std::byte* Backend::host_address(Location location) const {
  if (!traits_.host_accessible) throw_missing(traits_, "copy or fill memory that the host cannot reach");
  return static_cast<std::byte*>(location.segment) + location.offset;
}

}  // namespace berth
