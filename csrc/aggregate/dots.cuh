// One number for each edge j -> i and head, from rows of any width.
#pragma once
#include "../common/walk.cuh"

namespace fg::cuda {

// out[e, h] = <own[i, h], other[j, h]>, or with `att`, <att[h], leaky(own[i, h] + other[j, h])>.
struct DotArgs {
  Dtype dtype;
  int heads, width;
  const void *own, *other;
  float* out;
  const void* att = nullptr;
  float slope = 0;
  const void* edge = nullptr;  // ? [slots, heads, width]: edge[e, h] is added to other[j, h]
  const void *weight = nullptr, *best = nullptr;  // as in EdgeDotArgs
  bool zero_dead_slots = false;  // otherwise only the edges that are visited are written
  bool zero_loops = false;       // write 0 for the edges with j == i
};

FG_DEVICE float leaky(float z, float slope) { return z > 0 ? z : slope * z; }

void edge_dots(const Edges& edges, const DotArgs& args, const Context& context);

}  // namespace fg::cuda
