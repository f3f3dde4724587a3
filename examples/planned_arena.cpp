// Solves the offsets of a small graph's tensors, as a compiler or an embedded runtime would. Then it lets the
// policy `planned` learn them from a program that only allocates and frees.

#include <iostream>
#include <vector>

#include <berth/berth.hpp>

int main() {
  using namespace berth::literals;
  // Each lives from one operator up to another: {lower, upper, size, alignment}.
  const std::vector<berth::PlanBuffer> tensors{
      {0, 2, 3_MiB, 64}, {1, 3, 4_MiB, 64}, {2, 4, 2_MiB, 64}, {3, 4, 5_MiB, 64}};
  const berth::Plan plan = berth::make_plan(tensors);
  for (const std::size_t offset : plan.offsets) std::cout << "offset " << offset << '\n';
  std::cout << berth::format_size(plan.capacity_bytes) << " in all, which is " << to_string(plan.outcome)
            << '\n';

  const auto memory = berth::make_allocator("host", "planned");
  for (int step = 0; step < 10; ++step) {
    berth::Handle input;
    for (const berth::PlanBuffer& tensor : tensors) input = memory->make_handle(tensor.size);
    input.reset();
    memory->mark_step();  // A longer step is found without this.
  }
  const berth::Stats stats = memory->stats();
  std::cout << stats.planned_allocations << " allocations came from the plan, in "
            << berth::format_size(stats.reserved_bytes) << '\n';
  return plan.capacity_bytes == 7_MiB && stats.reserved_bytes == 7_MiB ? 0 : 1;
}
