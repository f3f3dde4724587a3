#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <berth/detail/plugin_values.hpp>
#include <berth/registry.hpp>

// A `Policy` inside a plugin, behind the functions of a C table.

namespace berth::detail {

/// A failure of Berth's own, on its way back through the policy. Berth still has its message.
class PassedFailure final : public Error {
 public:
  explicit PassedFailure(berth_status status)
      : Error(static_cast<ErrorCode>(status), "a call of the allocator's core failed") {}

  static void unless_ok(berth_status status) {
    if (status != BERTH_OK) throw PassedFailure(status);
  }
};

class ImportedSource final : public SegmentSource {
 public:
  explicit ImportedSource(const berth_source* table) noexcept : table_(table) {}

  std::optional<Segment> acquire(std::size_t bytes, std::size_t aligned_to) override {
    return segment_by(table_->acquire, bytes, aligned_to);
  }
  void release(SegmentId segment) override { PassedFailure::unless_ok(table_->release(table_, segment)); }
  [[nodiscard]] std::size_t capacity() const noexcept override { return table_->capacity; }
  [[nodiscard]] std::size_t reserved_bytes() const noexcept override {
    return table_->reserved_bytes(table_);
  }
  [[nodiscard]] std::size_t room() const noexcept override { return table_->room(table_); }
  [[nodiscard]] std::size_t alignment() const noexcept override { return table_->alignment; }
  [[nodiscard]] std::size_t segment_alignment() const noexcept override { return table_->segment_alignment; }

  [[nodiscard]] std::size_t least_page() const noexcept override { return table_->least_page; }
  std::optional<Segment> reserve(std::size_t bytes, std::size_t page) override {
    return segment_by(table_->reserve, bytes, page);
  }
  bool map(const Pages& pages) override {
    const berth_pages own = to_c(pages);
    return is_granted(table_->map(table_, &own));
  }
  void unmap(const Pages& pages) override {
    const berth_pages own = to_c(pages);
    PassedFailure::unless_ok(table_->unmap(table_, &own));
  }
  void remap(const Pages& to, const Pages& from) override {
    const berth_pages target = to_c(to);
    const berth_pages source = to_c(from);
    PassedFailure::unless_ok(table_->remap(table_, &target, &source));
  }

  /// Hands Berth the exception that is being handled, and returns its status.
  [[nodiscard, gnu::cold]] berth_status fail() const noexcept {
    try {
      throw;
    } catch (const PassedFailure& failure) {
      return static_cast<berth_status>(failure.code());
    } catch (const Error& error) {
      return table_->fail(static_cast<berth_status>(error.code()), error.what());
    } catch (const std::bad_alloc& error) {
      return table_->fail(BERTH_OUT_OF_MEMORY, error.what());
    } catch (const std::exception& error) {
      return table_->fail(BERTH_POLICY_FAILURE, error.what());
    } catch (...) {
      return table_->fail(BERTH_POLICY_FAILURE, "it threw something that is not a std::exception");
    }
  }

 private:
  [[nodiscard]] static berth_pages to_c(const Pages& pages) noexcept {
    return {pages.segment, pages.offset, pages.size};
  }

  [[nodiscard]] static bool is_granted(berth_status status) {
    if (status != BERTH_DECLINED) PassedFailure::unless_ok(status);
    return status == BERTH_OK;
  }

  [[nodiscard]] std::optional<Segment> segment_by(decltype(berth_source::acquire) call, std::size_t bytes,
                                                  std::size_t unit) const {
    berth_segment segment{};
    if (!is_granted(call(table_, bytes, unit, &segment))) return std::nullopt;
    return Segment{segment.id, segment.size, segment.skew};
  }

  const berth_source* table_;
};

class ImportedBlocks final : public BlockView {
 public:
  explicit ImportedBlocks(const berth_blocks* table) noexcept : table_(table) {}

  [[nodiscard]] Mobility mobility(BlockId block) const override {
    return static_cast<Mobility>(table_->mobility(table_, block));
  }
  [[nodiscard]] std::size_t alignment(BlockId block) const override {
    return table_->alignment(table_, block);
  }
  void for_each_cached(const std::function<void(const Placement&)>& visit) const override {
    // `visit` may throw, so it is not called from within Berth.
    struct Found {
      std::vector<Placement> placements;
      bool is_whole = true;
    } found;
    const auto collect = [](void* context, const berth_placement* placement) noexcept {
      try {
        static_cast<Found*>(context)->placements.push_back(borrow(placement));
      } catch (const std::bad_alloc&) {
        static_cast<Found*>(context)->is_whole = false;
      }
    };
    PassedFailure::unless_ok(table_->for_each_cached(table_, collect, &found));
    if (!found.is_whole) throw std::bad_alloc();
    for (const Placement& placement : found.placements) visit(placement);
  }

 private:
  const berth_blocks* table_;
};

class ExportedPolicy {
 public:
  /// Sets the table's functions. Its context must be the `PolicyInfo`.
  static void fill(berth_policy_table& table) noexcept {
    table.create = create;
    table.destroy = [](void* self) noexcept { delete static_cast<ExportedPolicy*>(self); };
    table.place = [](void* self, const berth_request* request, berth_placement* result) noexcept {
      return run(self, [&](Policy& policy) { return answer(policy.place(borrow(request)), result); });
    };
    table.release = [](void* self, const berth_placement* placement) noexcept {
      return perform(self, [&](Policy& policy) { policy.release(borrow(placement)); });
    };
    table.grow = [](void* self, const berth_request* request, berth_placement* result) noexcept {
      return run(self, [&](Policy& policy) { return answer(policy.grow(borrow(request)), result); });
    };
    table.trim = [](void* self, std::size_t bytes) noexcept {
      return perform(self, [&](Policy& policy) { policy.trim(bytes); });
    };
    table.resize = [](void* self, const berth_placement* placement, std::size_t size,
                      berth_placement* result) noexcept {
      return run(self,
                 [&](Policy& policy) { return answer(policy.resize(borrow(placement), size), result); });
    };
    table.largest_free = largest_free;
    table.plan_compaction = [](void* self, berth_blocks* blocks) noexcept {
      return perform(
          self, [&](Policy& policy) { propose(policy.plan_compaction(ImportedBlocks(blocks)), blocks); });
    };
    table.plan_hole = [](void* self, const berth_request* request, berth_blocks* blocks) noexcept {
      return perform(self, [&](Policy& policy) {
        propose(policy.plan_hole(borrow(request), ImportedBlocks(blocks)), blocks);
      });
    };
    table.begin_move = begin_move;
    table.end_moves = end_moves;
    table.verify = [](void* self, const berth_placement* held, std::size_t count) noexcept {
      return perform(self, [&](Policy& policy) {
        policy.verify({count != 0 ? &borrow(held) : nullptr, count});
      });
    };
  }

 private:
  explicit ExportedPolicy(const berth_source* source) noexcept : source_(source) {}

  template <class Call>
  static berth_status run(void* self, Call call) noexcept {
    try {
      return call(*static_cast<ExportedPolicy*>(self)->policy_);
    } catch (...) {
      return static_cast<ExportedPolicy*>(self)->source_.fail();
    }
  }

  template <class Call>
  static berth_status perform(void* self, Call call) noexcept {
    return run(self, [&](Policy& policy) {
      call(policy);
      return BERTH_OK;
    });
  }

  static berth_status answer(const std::optional<Placement>& placement, berth_placement* result) noexcept {
    if (!placement) return BERTH_DECLINED;
    *result = to_abi(*placement);
    return BERTH_OK;
  }

  static void propose(const MovePlan& plan, berth_blocks* blocks) {
    for (const Move& move : plan.moves) {
      const berth_move told = to_abi(move);
      PassedFailure::unless_ok(blocks->propose_move(blocks, &told));
    }
    for (const BlockId block : plan.pinned) PassedFailure::unless_ok(blocks->note_pinned(blocks, block));
  }

  static berth_status create(void* context, const berth_option_value* options, std::size_t count,
                             const berth_source* source, berth_policy_traits* traits, void** self) noexcept {
    try {
      OptionValues values;
      for (const berth_option_value& option : std::span(options, count)) {
        if (option.text != nullptr)
          values[option.name] = {static_cast<OptionType>(option.type), option.text, option.number};
      }
      std::unique_ptr<ExportedPolicy> made(new ExportedPolicy(source));
      made->policy_ =
          static_cast<const PolicyInfo*>(context)->make(Options(std::move(values)), made->source_);
      if (made->policy_ == nullptr) return source->fail(BERTH_POLICY_FAILURE, "its factory returned null");
      const PolicyTraits told = made->policy_->traits();
      *traits = {traits->struct_size, told.cache_up_to, told.max_blocks,
                 static_cast<std::uint64_t>(told.allows_reuse)};
      *self = made.release();
      return BERTH_OK;
    } catch (...) {
      return ImportedSource(source).fail();
    }
  }

  static berth_status largest_free(void* self, const berth_blocks* blocks, std::size_t* bytes) noexcept {
    return run(self, [&](Policy& policy) -> berth_status {
      const std::optional<std::size_t> known = policy.largest_free(ImportedBlocks(blocks));
      if (!known) return BERTH_DECLINED;
      *bytes = *known;
      return BERTH_OK;
    });
  }

  static berth_status begin_move(void* self, const berth_move* move, berth_placement* result) noexcept {
    ExportedPolicy& exported = *static_cast<ExportedPolicy*>(self);
    return run(self, [&](Policy& policy) {
      // Here, since `end_moves` comes after the bytes have moved and must not fail.
      if (exported.moves_.size() == exported.begun_) exported.moves_.emplace_back();
      const berth_status status = answer(policy.begin_move(from_abi(*move)), result);
      if (status == BERTH_OK) ++exported.begun_;
      return status;
    });
  }

  static berth_status end_moves(void* self, const berth_move* moves, std::size_t count,
                                std::size_t copied) noexcept {
    ExportedPolicy& exported = *static_cast<ExportedPolicy*>(self);
    exported.begun_ = 0;
    for (std::size_t i = 0; i < count; ++i) exported.moves_[i] = from_abi(moves[i]);
    return perform(
        self, [&](Policy& policy) { policy.end_moves(std::span(exported.moves_).first(count), copied); });
  }

  ImportedSource source_;
  std::unique_ptr<Policy> policy_;
  std::vector<Move> moves_;
  std::size_t begun_ = 0;
};

}  // namespace berth::detail
