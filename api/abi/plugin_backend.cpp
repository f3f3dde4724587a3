#include <bit>

#include "api/abi/plugin_tables.hpp"
#include "api/abi/sized_struct.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// What `create` made. The backend shares it with its fences, which may outlive it.
class BackendInstance {
 public:
  BackendInstance(const berth_backend_table& functions, PluginHold hold,
                  std::span<const berth_option_value> options, berth_backend_traits& traits)
      : table(functions), hold_(std::move(hold)) {
    if (table.create == nullptr) return;
    require(table.create(table.context, options.data(), options.size(), note_plugin_failure, &traits, &self));
  }
  BackendInstance(const BackendInstance&) = delete;
  BackendInstance& operator=(const BackendInstance&) = delete;
  ~BackendInstance() {
    if (table.destroy != nullptr) table.destroy(self);
  }

  void require(berth_status status) const {
    if (status != BERTH_OK)
      throw_plugin_failure(status, "backend " + quote(table.name), ErrorCode::backend_failure);
  }

  template <class Function, class... Arguments>
  void call(Function berth_backend_table::*function, Arguments... arguments) const {
    require((table.*function)(self, arguments...));
  }

  /// Returns false if it declines.
  template <class Function, class... Arguments>
  [[nodiscard]] bool ask(Function berth_backend_table::*function, Arguments... arguments) const {
    const berth_status status = (table.*function)(self, arguments...);
    if (status == BERTH_DECLINED || status == BERTH_OUT_OF_MEMORY) return false;
    require(status);
    return true;
  }

  const berth_backend_table table;
  void* self = nullptr;

 private:
  PluginHold hold_;
};

class PluginFence final : public Fence {
 public:
  PluginFence(std::shared_ptr<const BackendInstance> instance, Stream stream)
      : instance_(std::move(instance)) {
    instance_->call(&berth_backend_table::record_fence, stream.native(), &fence_);
  }
  ~PluginFence() override { instance_->table.destroy_fence(instance_->self, fence_); }

  bool is_reached() override {
    int reached = 0;
    instance_->call(&berth_backend_table::fence_is_reached, fence_, &reached);
    return reached != 0;
  }
  void hold_back(Stream stream) override {
    instance_->call(&berth_backend_table::fence_hold_back, fence_, stream.native());
  }
  void wait() override { instance_->call(&berth_backend_table::fence_wait, fence_); }

 private:
  std::shared_ptr<const BackendInstance> instance_;
  void* fence_ = nullptr;
};

class PluginRange final : public PagedRange {
 public:
  /// `base` is null if the plugin has declined.
  PluginRange(Backend& backend, const BackendInstance& instance, std::size_t bytes, std::size_t page)
      : backend_(backend), instance_(instance), bytes_(bytes) {
    if (!instance.ask(&berth_backend_table::reserve_range, bytes, page, &base_)) base_ = nullptr;
  }
  ~PluginRange() override {
    if (base_ != nullptr) instance_.table.release_range(instance_.self, base_, bytes_);
  }

  [[nodiscard]] void* base() const noexcept override { return base_; }

  bool map(std::size_t offset, std::size_t bytes) override {
    return instance_.ask(&berth_backend_table::map_pages, berth_location{base_, offset}, bytes);
  }

  void unmap(std::size_t offset, std::size_t bytes, Stream stream) override {
    instance_.call(&berth_backend_table::unmap_pages, berth_location{base_, offset}, bytes, stream.native());
  }

  void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
             Stream stream) override {
    try {
      if (instance_.table.move_pages != nullptr) backend_.synchronize(stream);
      if (move(offset, from, from_offset, bytes)) return;
    } catch (...) {
      from.unmap(from_offset, bytes, stream);
      throw;
    }
    from.unmap(from_offset, bytes, stream);
    if (!map(offset, bytes))
      throw OutOfMemory("out of memory: the backend has not mapped again what it had unmapped", {bytes});
  }

  bool move(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes) override {
    return instance_.table.move_pages != nullptr &&
           instance_.ask(&berth_backend_table::move_pages, berth_location{base_, offset},
                         berth_location{from.base(), from_offset}, bytes);
  }

 private:
  Backend& backend_;
  const BackendInstance& instance_;
  void* base_ = nullptr;
  std::size_t bytes_;
};

class PluginBackend final : public Backend {
 public:
  PluginBackend(BackendTraits traits, std::shared_ptr<const BackendInstance> instance)
      : Backend(std::move(traits)), instance_(std::move(instance)) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    void* segment = nullptr;
    return instance_->ask(&berth_backend_table::allocate, bytes, alignment, &segment) ? segment : nullptr;
  }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    instance_->call(&berth_backend_table::deallocate, segment, bytes, stream.native());
  }

  void copy(Location to, Location from, std::size_t bytes, Stream stream) override {
    if (table().copy == nullptr) return Backend::copy(to, from, bytes, stream);
    instance_->call(&berth_backend_table::copy, plain(to), plain(from), bytes, stream.native());
  }

  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) override {
    if (table().fill == nullptr) return Backend::fill(to, value, bytes, stream);
    instance_->call(&berth_backend_table::fill, plain(to), std::to_integer<unsigned char>(value), bytes,
                    stream.native());
  }

  void write(Location to, const void* from, std::size_t bytes, Stream stream) override {
    if (table().write == nullptr) return Backend::write(to, from, bytes, stream);
    instance_->call(&berth_backend_table::write, plain(to), from, bytes, stream.native());
  }

  void read(void* to, Location from, std::size_t bytes, Stream stream) override {
    if (table().read == nullptr) return Backend::read(to, from, bytes, stream);
    instance_->call(&berth_backend_table::read, to, plain(from), bytes, stream.native());
  }

  ResolvedStream resolve(Stream stream) override {
    ResolvedStream resolved = Backend::resolve(stream);
    if (table().stream_id != nullptr)
      instance_->call(&berth_backend_table::stream_id, stream.native(), &resolved.id);
    return resolved;
  }

  std::unique_ptr<Fence> record(Stream stream) override {
    if (!traits().asynchronous) return Backend::record(stream);
    return std::make_unique<PluginFence>(instance_, stream);
  }

  std::shared_ptr<void> make_stream() override {
    if (table().create_stream == nullptr) return Backend::make_stream();
    berth_stream stream = nullptr;
    instance_->call(&berth_backend_table::create_stream, &stream);
    return {stream,
            [instance = instance_](void* old) { instance->table.destroy_stream(instance->self, old); }};
  }

  void* open_block(Location location, std::size_t bytes) override {
    if (traits().addressable) return Backend::open_block(location, bytes);
    void* block = nullptr;
    instance_->call(&berth_backend_table::open_block, plain(location), bytes, &block);
    return block;
  }

  void close_block(void* block) noexcept override {
    if (!traits().addressable) table().close_block(instance_->self, block);
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    if (table().reserve_range == nullptr) return Backend::reserve(bytes, page);
    auto range = std::make_unique<PluginRange>(*this, *instance_, bytes, page);
    if (reinterpret_cast<std::uintptr_t>(range->base()) % page != 0)
      throw Error(ErrorCode::backend_failure,
                  "backend " + quote(table().name) + " gave a range that does not start on a page");
    return range->base() != nullptr ? std::move(range) : nullptr;
  }

 private:
  [[nodiscard]] static berth_location plain(Location location) noexcept {
    return {location.segment, location.offset};
  }
  [[nodiscard]] const berth_backend_table& table() const noexcept { return instance_->table; }

  std::shared_ptr<const BackendInstance> instance_;
};

BackendTraits traits_from(const berth_backend_traits& told, const berth_backend_table& table) {
  BackendTraits traits{
      .kind = told.kind != nullptr ? told.kind : table.name,
      .alignment = told.alignment,
      .segment_alignment = told.segment_alignment,
      .max_segment_bytes = told.max_segment_bytes,
      .total_bytes = told.total_bytes,
      .holds_bytes = (told.flags & BERTH_HOLDS_BYTES) != 0,
      .host_accessible = (told.flags & BERTH_HOST_ACCESSIBLE) != 0 && table.open_block == nullptr,
      .addressable = table.open_block == nullptr,
      .overlapping_copies = (told.flags & BERTH_OVERLAPPING_COPIES) != 0,
      .asynchronous = table.record_fence != nullptr,
      .survives_fork = (told.flags & BERTH_SURVIVES_FORK) != 0,
      .device = static_cast<int>(told.device)};
  if (table.copy == nullptr && (!traits.host_accessible || traits.asynchronous)) traits.features.clear();
  if (table.reserve_range == nullptr) return traits;
  if (!std::has_single_bit(told.least_page) || told.least_page > 1_GiB)
    throw_bad_table("backend " + quote(table.name) +
                    " has pages, so it must set least_page to a power of two up to 1 GiB");
  traits.least_page = told.least_page;
  traits.features.push_back(Feature::remap);
  return traits;
}

template <class... Functions>
void require_all_or_none(const std::string& title, const char* group, Functions... functions) {
  if (((functions != nullptr) && ...) || ((functions == nullptr) && ...)) return;
  throw_bad_table(title + " has only some of " + group);
}

}  // namespace

berth_backend_traits to_c_traits(const BackendTraits& traits) noexcept {
  const auto bit = [](bool is_set, std::uint64_t flag) { return is_set ? flag : 0; };
  return {sizeof(berth_backend_traits),
          traits.kind.c_str(),
          traits.alignment,
          traits.segment_alignment,
          traits.max_segment_bytes,
          traits.total_bytes,
          bit(traits.host_accessible, BERTH_HOST_ACCESSIBLE) |
              bit(traits.overlapping_copies, BERTH_OVERLAPPING_COPIES) |
              bit(traits.survives_fork, BERTH_SURVIVES_FORK) | bit(traits.holds_bytes, BERTH_HOLDS_BYTES),
          traits.device,
          traits.least_page};
}

BackendInfo read_backend_table(const berth_backend_table* table, const PluginHold& hold) {
  const berth_backend_table read =
      read_sized(table, "berth_backend_table", ErrorCode::plugin_invalid, ErrorCode::plugin_version);
  if (read.name == nullptr) throw_bad_table("a backend has no name");
  const std::string title = "backend " + quote(read.name);
  if (read.allocate == nullptr || read.deallocate == nullptr)
    throw_bad_table(title + " lacks allocate or deallocate");
  require_all_or_none(title, "copy, fill, write and read", read.copy, read.fill, read.write, read.read);
  require_all_or_none(title, "the functions for fences", read.record_fence, read.fence_is_reached,
                      read.fence_hold_back, read.fence_wait, read.destroy_fence);
  require_all_or_none(title, "open_block and close_block", read.open_block, read.close_block);
  require_all_or_none(title, "create_stream and destroy_stream", read.create_stream, read.destroy_stream);
  require_all_or_none(title, "the functions for pages", read.reserve_range, read.release_range,
                      read.map_pages, read.unmap_pages);
  if (read.reserve_range != nullptr && read.open_block != nullptr)
    throw_bad_table(title + " has both pages and open_block, but pages need addresses");

  BackendInfo info{.name = read.name,
                   .summary = printable(text_or_empty(read.summary)),
                   .options = read_option_table(read.options, read.option_count)};
  info.make = [read, hold, declared = info.options](const Options& options) {
    const BackendTraits defaults{.kind = read.name};
    berth_backend_traits traits = to_c_traits(defaults);
    auto instance =
        std::make_shared<const BackendInstance>(read, hold, option_values(declared, options), traits);
    return std::make_shared<PluginBackend>(traits_from(traits, read), std::move(instance));
  };
  return info;
}

}  // namespace berth::detail
