#include "core/src/blocks/pools.hpp"

#include "core/internal/paged_placer.hpp"
#include "core/internal/pool_names.hpp"

namespace berth::detail {

std::string Pools::why_no_pages() const {
  const BackendTraits& backend = segments_.traits();
  return backend.has(Feature::remap) ? lodging_reason_
                                     : "this memory of backend " + quote(backend.kind) + " has no pages";
}

NamedPool* Pools::find(std::string_view name) const noexcept {
  for (const std::unique_ptr<NamedPool>& named : named_) {
    if (named->name == name) return named.get();
  }
  return nullptr;
}

NamedPool& Pools::open(std::string_view name) {
  if (name.empty()) return default_;
  if (NamedPool* const known = find(name)) return *known;
  if (!can_name_a_pool(name)) {
    reporter_.throw_misuse(ErrorCode::invalid_argument,
                           quote(name) + " cannot name a pool: a name is up to " +
                               std::to_string(longest_pool_name) + " bytes of printable text");
  }
  if (named_.size() == most_named_pools) {
    throw Error(ErrorCode::unsupported, "an allocator has at most " + std::to_string(most_named_pools) +
                                            " named pools, so use an old name again in place of " +
                                            quote(name));
  }
  named_.reserve(named_.size() + 1);
  auto fresh = std::make_unique<NamedPool>();
  fresh->name = name;
  fresh->base = &add(*fresh, make_policy_);
  return *named_.emplace_back(std::move(fresh));
}

NamedPool& Pools::require(std::string_view name) const {
  if (NamedPool* const known = find(name)) return *known;
  if (name.empty())
    reporter_.throw_misuse(ErrorCode::invalid_argument, "this needs a named pool, and not the default one");
  constexpr std::size_t most_names_listed = 20;
  std::vector<std::string> known;
  for (const std::unique_ptr<NamedPool>& named : named_) known.push_back(named->name);
  std::string message = "there is no pool " + quote(name) + "." + suggestion(name, known);
  if (known.size() <= most_names_listed)
    message += known.empty() ? " None has been made yet." : " The pools are: " + join(known) + ".";
  reporter_.throw_misuse(ErrorCode::invalid_argument, message);
}

void Pools::throw_asleep(const NamedPool& named) const {
  reporter_.throw_misuse(ErrorCode::pool_asleep,
                         "the pool " + quote(named.name) + " is asleep: wake it first");
}

void Pools::keep_pages(NamedPool& named, bool keeps) {
  if (named.is_default())
    reporter_.throw_misuse(ErrorCode::invalid_argument, "only a named pool can keep its pages");
  if (!has_pages())
    throw Error(ErrorCode::unsupported,
                "the pool " + quote(named.name) + " cannot keep pages: " + why_no_pages());
  named.keeps_pages = keeps;
  named.has_graphs = named.has_graphs && keeps;
  for_each([&](Pool& pool) {
    if (&pool.named() == &named) tell_whether_to_keep_pages(pool);
  });
}

void Pools::keep_all_pages(bool keeps) noexcept {
  keeps_all_pages_ = keeps;
  for_each([&](Pool& pool) { tell_whether_to_keep_pages(pool); });
}

void Pools::tell_whether_to_keep_pages(Pool& pool) const noexcept {
  if (PagedPlacer* const placer = PagedPlacer::of(pool.policy()))
    placer->keep_pages(keeps_all_pages_ || pool.named().keeps_pages);
}

void Pools::count_for_runtime() {
  assert(blocks_.ledger().allocations == 0 && segments_.traits().asynchronous);
  runtime_ledger_ = std::make_unique<RuntimeLedger>(segments_, blocks_);
  segments_.set_listener(SegmentTable::Listener::runtime, runtime_ledger_.get());
  segments_.tell_what_is_held(*runtime_ledger_);
}

Pool& Pools::add(NamedPool& named, const MakePolicy& make) {
  const std::size_t id = size();
  if (id == std::size_t{1} << pool_id_bits)
    throw Error(ErrorCode::unsupported, "the named pools are used on too many streams: use fewer of either");
  auto pool = std::make_unique<Pool>(segments_, blocks_, static_cast<PoolId>(id), named);
  if (make != nullptr) {
    pool->start(make());
    tell_whether_to_keep_pages(*pool);
  }
  return *others_.emplace_back(std::move(pool));
}

Pool& Pools::open_ranges(NamedPool& named) {
  assert(has_pages());
  if (named.ranges != nullptr) return *named.ranges;
  const std::size_t page = PagedPlacer::of(*make_policy_())->page();
  named.ranges = &add(named, [&] { return std::make_unique<OwnRanges>(segments_, named.as_owner(), page); });
  return *named.ranges;
}

std::size_t Pools::kept_idle_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const std::unique_ptr<NamedPool>& pool : named_)
    bytes += pool->keeps_pages ? pool->reserved_bytes - std::min(pool->reserved_bytes, pool->live_bytes) : 0;
  return bytes;
}

void Pools::reset_peaks() noexcept {
  for (const std::unique_ptr<NamedPool>& named : named_) {
    named->peak_live_bytes = named->live_bytes;
    named->peak_reserved_bytes = named->reserved_bytes;
  }
  if (runtime_ledger_ != nullptr) runtime_ledger_->restart_peaks(named_);
}

}  // namespace berth::detail
