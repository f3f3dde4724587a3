#pragma once

#include <berth/registry.hpp>

namespace berth::bench {

/// `torch`: the placement rules of PyTorch's CUDA caching allocator at its default settings, to compare with.
/// It uses only the public `Policy` interface, as any user's policy does.
[[nodiscard]] PolicyInfo torch_policy();

}  // namespace berth::bench
