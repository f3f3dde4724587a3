#include <berth/detail/plugin_values.hpp>

#include "api/abi/plugin_tables.hpp"
#include "api/abi/sized_struct.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

static_assert(static_cast<int>(Mobility::movable) == BERTH_MOVABLE &&
              static_cast<int>(Mobility::pinned) == BERTH_PINNED &&
              static_cast<int>(Mobility::fixed) == BERTH_FIXED &&
              static_cast<int>(Mobility::cached) == BERTH_CACHED);

/// For calls from a plugin, through which no exception may pass.
template <class Call>
berth_status serve(Call call) noexcept {
  try {
    call();
    return BERTH_OK;
  } catch (...) {
    return pass_failure_to_plugin();
  }
}

class SourceTable final : public berth_source {
 public:
  explicit SourceTable(SegmentSource& source) noexcept
      : berth_source{sizeof(berth_source),
                     note_plugin_failure,
                     source.capacity(),
                     source.alignment(),
                     source.segment_alignment(),
                     get_reserved_bytes,
                     get_room,
                     take_segment<&SegmentSource::acquire>,
                     release_segment,
                     source.least_page(),
                     take_segment<&SegmentSource::reserve>,
                     map_pages,
                     unmap_pages,
                     remap_pages},
        source_(source) {}

 private:
  static SegmentSource& of(const berth_source* table) noexcept {
    return static_cast<const SourceTable*>(table)->source_;
  }
  static std::size_t get_reserved_bytes(const berth_source* table) noexcept {
    return of(table).reserved_bytes();
  }
  static std::size_t get_room(const berth_source* table) noexcept { return of(table).room(); }

  template <std::optional<Segment> (SegmentSource::*Take)(std::size_t, std::size_t)>
  static berth_status take_segment(const berth_source* table, std::size_t bytes, std::size_t unit,
                                   berth_segment* result) noexcept {
    std::optional<Segment> segment;
    if (const berth_status status = serve([&] { segment = (of(table).*Take)(bytes, unit); })) return status;
    if (!segment) return BERTH_DECLINED;
    *result = {segment->id, segment->size, segment->skew};
    return BERTH_OK;
  }

  static berth_status release_segment(const berth_source* table, std::uint32_t segment) noexcept {
    return serve([&] { of(table).release(segment); });
  }

  static Pages pages_of(const berth_pages* pages) noexcept {
    return {pages->segment, pages->offset, pages->size};
  }

  static berth_status map_pages(const berth_source* table, const berth_pages* pages) noexcept {
    bool is_mapped = false;
    if (const berth_status status = serve([&] { is_mapped = of(table).map(pages_of(pages)); })) return status;
    return is_mapped ? berth_status{BERTH_OK} : berth_status{BERTH_DECLINED};
  }

  static berth_status unmap_pages(const berth_source* table, const berth_pages* pages) noexcept {
    return serve([&] { of(table).unmap(pages_of(pages)); });
  }

  static berth_status remap_pages(const berth_source* table, const berth_pages* to,
                                  const berth_pages* from) noexcept {
    return serve([&] { of(table).remap(pages_of(to), pages_of(from)); });
  }

  SegmentSource& source_;
};

class BlocksTable final : public berth_blocks {
 public:
  explicit BlocksTable(const BlockView& view) noexcept
      : berth_blocks{sizeof(berth_blocks), mobility_of, alignment_of, visit_cached, add_move, add_pinned},
        view_(view) {}

  MovePlan plan;

 private:
  static const BlockView& of(const berth_blocks* table) noexcept {
    return static_cast<const BlocksTable*>(table)->view_;
  }
  static int mobility_of(const berth_blocks* table, BlockId block) noexcept {
    return static_cast<int>(of(table).mobility(block));
  }
  static std::size_t alignment_of(const berth_blocks* table, BlockId block) noexcept {
    return of(table).alignment(block);
  }

  static berth_status visit_cached(const berth_blocks* table, void (*visit)(void*, const berth_placement*),
                                   void* context) noexcept {
    return serve([&] {
      of(table).for_each_cached([&](const Placement& placement) { visit(context, lend(placement)); });
    });
  }

  static berth_status add_move(berth_blocks* table, const berth_move* move) noexcept {
    return serve([&] { static_cast<BlocksTable*>(table)->plan.moves.push_back(from_abi(*move)); });
  }

  static berth_status add_pinned(berth_blocks* table, BlockId block) noexcept {
    return serve([&] { static_cast<BlocksTable*>(table)->plan.pinned.push_back(block); });
  }

  const BlockView& view_;
};

class PluginPolicy final : public Policy {
 public:
  PluginPolicy(const berth_policy_table& table, PluginHold hold, std::span<const berth_option_value> options,
               SegmentSource& source)
      : table_(table), hold_(std::move(hold)), source_(source) {
    require(table_.create(table_.context, options.data(), options.size(), &source_, &traits_, &self_));
  }
  ~PluginPolicy() override {
    if (table_.destroy != nullptr) table_.destroy(self_);
  }

  [[nodiscard]] PolicyTraits traits() const override {
    return {traits_.cache_up_to, traits_.max_blocks, traits_.allows_reuse != 0};
  }

  std::optional<Placement> place(const Request& request) override { return ask(table_.place, lend(request)); }
  std::optional<Placement> grow(const Request& request) override { return ask(table_.grow, lend(request)); }

  void release(const Placement& placement) override { require(table_.release(self_, lend(placement))); }

  void trim(std::size_t bytes) override {
    if (table_.trim != nullptr) static_cast<void>(is_answer(table_.trim(self_, bytes)));
  }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    return ask(table_.resize, lend(placement), size);
  }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& view) const override {
    const BlocksTable blocks(view);
    std::size_t bytes = 0;
    if (table_.largest_free == nullptr || !is_answer(table_.largest_free(self_, &blocks, &bytes)))
      return std::nullopt;
    return bytes;
  }

  void verify(std::span<const Placement> held) const override {
    if (table_.verify != nullptr)
      require(table_.verify(self_, held.empty() ? nullptr : lend(held.front()), held.size()));
  }

  MovePlan plan_compaction(const BlockView& view) override {
    BlocksTable blocks(view);
    if (table_.plan_compaction == nullptr || !is_answer(table_.plan_compaction(self_, &blocks))) return {};
    return std::move(blocks.plan);
  }

  MovePlan plan_hole(const Request& request, const BlockView& view) override {
    BlocksTable blocks(view);
    if (table_.plan_hole == nullptr || !is_answer(table_.plan_hole(self_, lend(request), &blocks))) return {};
    return std::move(blocks.plan);
  }

  std::optional<Placement> begin_move(const Move& move) override {
    // Here, since `end_moves` comes after the bytes have moved and must not fail.
    if (moves_.size() == begun_) moves_.emplace_back();
    const berth_move told = to_abi(move);
    const std::optional<Placement> placement = ask(table_.begin_move, &told);
    if (placement) ++begun_;
    return placement;
  }

  void end_moves(std::span<const Move> moves, std::size_t copied) override {
    begun_ = 0;
    for (std::size_t i = 0; i < moves.size(); ++i) moves_[i] = to_abi(moves[i]);
    require(table_.end_moves(self_, moves_.data(), moves.size(), copied));
  }

 private:
  template <class Function, class... Arguments>
  std::optional<Placement> ask(Function function, Arguments... arguments) const {
    std::optional<Placement> placement(std::in_place);
    if (function == nullptr || !is_answer(function(self_, arguments..., lend_for_result(*placement))))
      placement.reset();
    return placement;
  }

  [[nodiscard]] bool is_answer(berth_status status) const {
    if (status != BERTH_DECLINED) require(status);
    return status == BERTH_OK;
  }

  void require(berth_status status) const {
    if (status != BERTH_OK) [[unlikely]] {
      fail(status);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail(berth_status status) const {
    throw_plugin_failure(status, "policy " + quote(table_.name), ErrorCode::policy_failure);
  }

  void* self_ = nullptr;
  berth_policy_table table_;
  PluginHold hold_;
  SourceTable source_;
  berth_policy_traits traits_{sizeof(berth_policy_traits), PolicyTraits().cache_up_to,
                              PolicyTraits().max_blocks, 1};
  std::vector<berth_move> moves_;
  std::size_t begun_ = 0;
};

void require_complete(const berth_policy_table& table) {
  if (table.name == nullptr) throw_bad_table("a policy has no name");
  const std::string title = "policy " + quote(table.name);
  if (table.create == nullptr || table.place == nullptr || table.release == nullptr)
    throw_bad_table(title + " lacks one of create, place and release");
  if ((table.flags & BERTH_MOVES_BLOCKS) != 0 && (table.begin_move == nullptr || table.end_moves == nullptr))
    throw_bad_table(title + " moves blocks, but lacks begin_move or end_moves");
  if (table.flags >= 2 * BERTH_USES_BACKEND_POOL || table.needs >= 2 * BERTH_FEATURE_MAP)
    throw Error(ErrorCode::plugin_version, title + " has flags or needs of a later version of Berth");
}

}  // namespace

PolicyInfo read_policy_table(const berth_policy_table* table, const PluginHold& hold) {
  const berth_policy_table read =
      read_sized(table, "berth_policy_table", ErrorCode::plugin_invalid, ErrorCode::plugin_version);
  require_complete(read);
  PolicyInfo info{.name = read.name,
                  .summary = printable(text_or_empty(read.summary)),
                  .options = read_option_table(read.options, read.option_count),
                  .backend_kind = text_or_empty(read.backend_kind),
                  .needs_capacity = (read.flags & BERTH_NEEDS_CAPACITY) != 0,
                  .moves_blocks = (read.flags & BERTH_MOVES_BLOCKS) != 0,
                  .trusted = (read.flags & BERTH_TRUSTED) != 0,
                  .uses_backend_pool = (read.flags & BERTH_USES_BACKEND_POOL) != 0};
  for (const Feature feature : {Feature::copy, Feature::remap, Feature::pool, Feature::map}) {
    if ((read.needs & to_abi(feature)) != 0) info.needs.push_back(feature);
  }
  info.make = [read, hold, declared = info.options](const Options& options, SegmentSource& source) {
    return std::make_unique<PluginPolicy>(read, hold, option_values(declared, options), source);
  };
  return info;
}

}  // namespace berth::detail
