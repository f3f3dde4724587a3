#include <berth/policy.hpp>

namespace berth {

std::optional<Placement> Policy::grow(const Request& /*request*/) { return std::nullopt; }
void Policy::trim(std::size_t /*bytes*/) {}
std::optional<Placement> Policy::resize(const Placement& /*placement*/, std::size_t /*size*/) {
  return std::nullopt;
}
std::optional<std::size_t> Policy::largest_free(const BlockView& /*blocks*/) const { return std::nullopt; }
MovePlan Policy::plan_compaction(const BlockView& /*blocks*/) { return {}; }
MovePlan Policy::plan_hole(const Request& /*request*/, const BlockView& /*blocks*/) { return {}; }
std::optional<Placement> Policy::begin_move(const Move& /*move*/) { return std::nullopt; }
void Policy::end_moves(std::span<const Move> /*moves*/, std::size_t /*copied*/) {}

}  // namespace berth
