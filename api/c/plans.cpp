#include <berth/plan.h>
#include <berth/plan.hpp>

#include "api/c/boundary.hpp"

namespace berth::detail::c {
namespace {

PlanOptions plan_options_of(const berth_plan_options* options) {
  const berth_plan_options read = read_sized_or_zero(options, "berth_plan_options");
  require_known_flags(read.flags, BERTH_PLAN_NO_SEARCH);
  PlanOptions result;
  if (read.capacity != 0) result.capacity = read.capacity;
  if (read.time_limit_ms != 0)
    result.time_limit = std::chrono::duration<double, std::milli>(read.time_limit_ms);
  if (read.flags != 0) result.time_limit = {};
  if (read.progress == nullptr) return result;
  result.progress = [read](const PlanProgress& now) {
    return read.progress(read.context, now.capacity_bytes, now.lower_bound_bytes) != 0;
  };
  return result;
}

}  // namespace

BERTH_BEGIN_API
extern "C" berth_status berth_make_plan(const berth_plan_buffer* buffers, size_t count,
                                        const berth_plan_options* options, size_t* offsets,
                                        berth_plan_result* result) {
  return guarded([&] {
    require_sized(result, "berth_plan_result");
    if (count != 0 && offsets == nullptr) throw_null("array for the offsets");
    std::vector<PlanBuffer> wanted;
    for (const berth_plan_buffer& buffer : read_sized_array(buffers, count, "berth_plan_buffer"))
      wanted.push_back({buffer.lower, buffer.upper, buffer.size, std::max<std::size_t>(buffer.alignment, 1)});
    const Plan plan = make_plan(wanted, plan_options_of(options));
    std::copy(plan.offsets.begin(), plan.offsets.end(), offsets);
    write_sized(result,
                {0, plan.capacity_bytes, plan.lower_bound_bytes, static_cast<std::int64_t>(plan.outcome)});
  });
}
BERTH_END_API

}  // namespace berth::detail::c
