#include <berth/copy.hpp>

#include "core/src/transfer/route.hpp"

namespace berth::detail {
namespace {

void require_room(const Operand& end, const char* name, std::size_t count, std::size_t element_size) {
  if (checked_bytes(count, element_size) > end.bytes) {
    throw Error(ErrorCode::invalid_argument, "cannot copy " + std::to_string(count) + " elements: the " +
                                                 name + " has " + std::to_string(end.bytes / element_size));
  }
  if (end.binding == nullptr && end.location.segment == nullptr)
    throw Error(ErrorCode::invalid_argument, std::string("the ") + name + " of a copy is null");
}

}  // namespace

Completion copy_elements(const Operand& to, const Operand& from, std::size_t count,
                         const Conversion& conversion, Stream stream) {
  if (count == 0) return {};
  static_cast<void>(checked_bytes(count, std::max(conversion.to_size, conversion.from_size)));
  require_room(to, "destination", count, conversion.to_size);
  require_room(from, "source", count, conversion.from_size);
  return Route(to, from, count, conversion, stream).run();
}

void copy_bytes(const Operand& to, const Operand& from, std::size_t bytes) {
  Completion done = copy_elements(to, from, bytes, {}, {});
  if (done.destructor_waits()) done.wait();
}

}  // namespace berth::detail
