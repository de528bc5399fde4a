// The kernel that every sum over edges uses, called a walk. An op defines what a lane does with a
// batch of edges, and this file assigns the edges to lanes.
//
// A row belongs to a team of 1 to 32 lanes, laid out as (edge lanes) x (column lanes). A column is
// one pack of features, so a team reads each neighbour's row in one coalesced access. Narrow rows
// get several edge lanes, and share a warp. Rows of more than 32 columns are cut into tiles, and
// the grid finishes one tile before the next, so that its slice of the features stays in L2.
//
// A hub is a row of at least two pieces of `piece` slots; its last piece takes the remainder. Among
// the first `piece` slots of any piece, exactly one has an index that is a multiple of `piece`. So
// starting a team for each such multiple finds all pieces, and the host need not know any degree.
// Those teams write their states to scratch, and a second launch merges them in a fixed order.
// If `csr.longest_row` shows that no row is that long, there are no such teams and no second
// launch.
//
// Loops run equally often in all lanes of a warp, so ops may shuffle with the full mask.
//
// An op is a class with
//   Args                     its kernel parameters
//   Op(args, row, column)    `column` may lie past the last one
//   visit(Batch)
//   state, kState            Floats<kState>: what a lane has summed; or none, with kState = 0
//   merge(other state)
//   finish()                 writes the row's result, once per column
//   end_block(...)           if kBlockShared > 0: all threads call it, with that much shared memory
#pragma once
#include "pack.cuh"

namespace fg::cuda {

constexpr int kBatch = 4;  // edges whose loads a lane has in flight at once

// An edge that is not live still has a valid node and id, so that ops can load without a test.
struct Edge {
  unsigned other;  // the node at the far end
  unsigned id;     // its place in per-edge arrays
  bool live;
  unsigned slot;  // its place in the CSR, if it is live and not an added loop
};
using Batch = Edge[kBatch];

// The defaults of an op. One without state writes its results per edge.
struct Stateless {
  static constexpr int kState = 0;
  static constexpr size_t kBlockShared = 0;
  static constexpr bool kZeroesDeadSlots = false;  // whether it may be given `Walk::dead_slots`
  static constexpr int kResident = 8;  // blocks per SM, which allows a thread 64 registers
};

template <int N>
struct Summed : Stateless {
  static constexpr int kState = N;
  Floats<N> state{};

  FG_DEVICE void merge(const Floats<N>& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) state[i] += other[i];
  }
};

struct Edges {
  Csr csr;                  // with a null `edge` if the op needs no ids
  bool skip_loops = false;  // leave out the edges with other == row
  int added_loops = 0;      // each row below this gains the loop with id capacity + row
};

// An output with a row for each edge. No row of the CSR owns the dead slots, so extra blocks at the
// end of the grid write zeros there.
struct DeadSlots {
  uint16_t* array = nullptr;  // [capacity, width]
  int64_t width = 0;          // in units of 16 bits

  DeadSlots() = default;
  DeadSlots(void* output, Dtype dtype, int64_t features)
      : array(static_cast<uint16_t*>(output)),
        width(dtype == Dtype::F32 ? 2 * features : features) {}

  // A warp takes 32 slots. Each lane writes one narrow row, or all lanes share each wide row.
  FG_DEVICE void zero(const Csr& csr, int64_t block) const {
    const int64_t first = block * kThreads + threadIdx.x / kWarp * kWarp;
    const int64_t live = __ldg(csr.ptr + csr.rows);
    const int64_t end = first + kWarp < csr.capacity ? first + kWarp : csr.capacity;
    const bool wide = width >= kWarp;
    for (int64_t p = (first < live ? live : first) + (wide ? 0 : lane_index()); p < end;
         p += wide ? 1 : kWarp)
      for (int64_t f = wide ? lane_index() : 0; f < width; f += wide ? kWarp : 1)
        array[csr.edge[p] * width + f] = 0;
  }
};

// How a walk is divided among the blocks of the grid. It depends only on sizes.
struct Walk : Edges {
  int column_bits, team_bits, piece_bits;  // log2 of column lanes, a team's lanes, a piece's slots
  int pieces, tiles;
  unsigned piece_blocks, blocks;  // per tile; those of the pieces come first, as they take longest
  bool merging = false;
  int32_t* hub = nullptr;    // [pieces]: the row of which this is the first piece, or -1
  float* partial = nullptr;  // [tiles, pieces, kState, column lanes]
  DeadSlots dead_slots;

  Walk(const Edges& edges, int64_t columns) : Edges(edges) {
    column_bits = team_bits = std::min(ceil_log2(columns), 5);
    tiles = int(ceil_div(columns, 1 << column_bits));
    // Add edge lanes while a row of the mean degree still gives each a full batch.
    const int64_t degree = csr.capacity / std::max<int64_t>(csr.rows, 1);
    while (team_bits < 5 && (2 * kBatch << (team_bits - column_bits)) <= degree) ++team_bits;
    // A lane walks at most 128 edges, or up to 512 in a call so large that this does not delay it.
    const int work_bits = ceil_log2(csr.capacity) + ceil_log2(columns);
    piece_bits = 6 + team_bits - column_bits + (work_bits > 26) + (work_bits > 28);
    const int64_t longest = csr.longest_row ? csr.longest_row : csr.capacity;
    pieces = longest >> piece_bits < 2 ? 0 : int(ceil_div(csr.capacity, 1 << piece_bits));
    piece_blocks = unsigned(ceil_div(pieces, kThreads >> team_bits));
    blocks = piece_blocks + unsigned(ceil_div(csr.rows, kThreads >> team_bits));
  }

  // The second launch: a warp for each piece. Only the warp of a hub's first piece does anything.
  Walk merger() const {
    Walk next = *this;
    next.merging = true;
    next.team_bits = 5;
    next.blocks = next.piece_blocks = unsigned(ceil_div(pieces, kWarps));
    return next;
  }

  // The slots that one team walks. An idle team has none, in row 0.
  struct Span {
    int row = 0;
    unsigned begin = 0, end = 0;
    bool busy = false, first = true, last = true;
  };

  FG_DEVICE Span slots_of(int row) const {
    return {row, unsigned(__ldg(csr.ptr + row)), unsigned(__ldg(csr.ptr + row + 1)), true};
  }

  FG_DEVICE unsigned pieces_in(const Span& row) const {
    return (row.end - row.begin) >> piece_bits;
  }

  FG_DEVICE Span short_row(unsigned row) const {
    if (row >= csr.rows) return {};
    const Span span = slots_of(row);
    return pieces == 0 || pieces_in(span) < 2 ? span : Span{};
  }

  // The last row that starts at or before `slot`. Each lane of the team probes one row per round.
  FG_DEVICE int row_of(unsigned slot) const {
    const unsigned lanes = 1u << team_bits, lane = threadIdx.x & (lanes - 1);
    const unsigned team = (kAllLanes >> (kWarp - lanes)) << (threadIdx.x % kWarp - lane);
    unsigned row = 0;
    for (unsigned step = unsigned(csr.rows); step > 1;) {
      step = (step + lanes) / (lanes + 1);
      const unsigned probe = row + (lane + 1) * step;
      const bool before = probe < csr.rows && unsigned(__ldg(csr.ptr + probe)) <= slot;
      row += step * __popc(__ballot_sync(kAllLanes, before) & team);
    }
    return row;
  }

  FG_DEVICE Span hub_piece(unsigned piece) const {
    const unsigned slot = piece << piece_bits;
    const Span row = slots_of(row_of(slot));
    const unsigned count = pieces_in(row), index = (slot - row.begin) >> piece_bits;
    if (piece >= unsigned(pieces) || count < 2 || index >= count) return {};
    const unsigned begin = row.begin + (index << piece_bits);
    const bool last = index + 1 == count;
    return {row.row, begin, last ? row.end : begin + (1u << piece_bits), true, index == 0, last};
  }

  FG_DEVICE Span whole_hub(unsigned piece) const {
    const int row = piece < unsigned(pieces) ? hub[piece] : -1;
    return row < 0 ? Span{} : slots_of(row);
  }

  template <class Op>
  FG_DEVICE void visit(Op& op, const Span& span, int edge_lane, int edge_lanes) const {
    const bool loop = span.busy && span.last && span.row < added_loops;
    const Edge otherwise{loop ? span.row : 0u, loop ? unsigned(csr.capacity) + span.row : 0};
    const unsigned stop = span.end + loop, skipped = skip_loops ? span.row : ~0u;
    for (unsigned first = span.begin + edge_lane; __any_sync(kAllLanes, first < stop);
         first += kBatch * edge_lanes) {
      Batch edges;
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        const unsigned slot = first + u * edge_lanes;
        edges[u] = otherwise;
        if (slot < span.end) edges[u].other = __ldg(csr.col + slot);
        if (slot < span.end && csr.edge) edges[u].id = __ldg(csr.edge + slot);
      }
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        const unsigned slot = first + u * edge_lanes;
        edges[u].slot = slot;
        edges[u].live = (slot < stop) & ((slot >= span.end) | (edges[u].other != skipped));
      }
      op.visit(edges);
    }
  }
};

template <class Op>
struct WalkParams {
  Walk walk;
  typename Op::Args args;
};

template <class Op>
__global__ void __launch_bounds__(kThreads, Op::kResident)
    walk_kernel(const WalkParams<Op> params) {
  const Walk& walk = params.walk;
  if constexpr (Op::kZeroesDeadSlots) {
    const unsigned walking = walk.tiles * walk.blocks;
    if (blockIdx.x >= walking) return walk.dead_slots.zero(walk.csr, blockIdx.x - walking);
  }
  const unsigned tile = blockIdx.x < walk.blocks ? 0 : blockIdx.x / walk.blocks;
  const unsigned block = blockIdx.x - tile * walk.blocks;
  const int lanes = 1 << walk.team_bits, column_lanes = 1 << walk.column_bits;
  const int lane = threadIdx.x & (lanes - 1), column_lane = lane & (column_lanes - 1);
  const int edge_lane = lane >> walk.column_bits, edge_lanes = lanes >> walk.column_bits;
  const bool at_piece = block < walk.piece_blocks, at_part = at_piece && !walk.merging;
  const unsigned team =
      (at_piece ? block : block - walk.piece_blocks) * (kThreads >> walk.team_bits) +
      (threadIdx.x >> walk.team_bits);

  const Walk::Span span = !at_piece ? walk.short_row(team)
                          : at_part ? walk.hub_piece(team)
                                    : walk.whole_hub(team);
  if (Op::kState > 0 && at_part && tile == 0 && lane == 0 && team < unsigned(walk.pieces))
    walk.hub[team] = span.busy && span.first ? span.row : -1;
  const bool ends_block = Op::kBlockShared > 0 && !walk.merging;
  if (!ends_block && !__any_sync(kAllLanes, span.busy)) return;

  Op op(params.args, span.row, tile * column_lanes + column_lane);
  if (!walk.merging) walk.visit(op, span, edge_lane, edge_lanes);
  if constexpr (Op::kBlockShared > 0) {
    if (ends_block) op.end_block(block, column_lanes);
  }

  if constexpr (Op::kState > 0) {
    constexpr int N = Op::kState;
    const auto saved = [&](unsigned piece, int i) -> float& {
      return walk
          .partial[((int64_t(tile) * walk.pieces + piece) * N + i) * column_lanes + column_lane];
    };
    Floats<N> other;
    if (walk.merging) {
#pragma unroll(N <= 8 ? 4 : 2)
      for (unsigned piece = edge_lane; piece < walk.pieces_in(span); piece += edge_lanes) {
#pragma unroll
        for (int i = 0; i < N; ++i) other[i] = saved(team + piece, i);
        op.merge(other);
      }
    }
#pragma unroll 1
    for (int apart = column_lanes; apart < lanes; apart *= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) other[i] = __shfl_xor_sync(kAllLanes, op.state[i], apart);
      op.merge(other);
    }
    if (!span.busy || edge_lane > 0) return;
    if (!at_part) return op.finish();
#pragma unroll
    for (int i = 0; i < N; ++i) saved(team, i) = op.state[i];
  }
}

template <class Op>
void run_walk(Walk walk, const typename Op::Args& args, const Context& context) {
  if (walk.tiles == 0) return;
  if (walk.csr.rows == 0) walk.pieces = walk.piece_blocks = walk.blocks = 0;
  const bool merges = Op::kState > 0 && walk.pieces > 0;
  if (merges) {
    const int64_t floats = (int64_t(walk.tiles) * walk.pieces * Op::kState) << walk.column_bits;
    walk.partial = context.scratch<float>(floats + walk.pieces);
    walk.hub = reinterpret_cast<int32_t*>(walk.partial + floats);
  }
  const auto launch = [&](const Walk& w, int64_t extra_blocks) {
    context.launch(walk_kernel<Op>, int64_t(w.tiles) * w.blocks + extra_blocks,
                   WalkParams<Op>{w, args}, Op::kBlockShared);
  };
  const bool zeroes = Op::kZeroesDeadSlots && walk.dead_slots.array;
  launch(walk, zeroes ? ceil_div(walk.csr.capacity, kThreads) : 0);
  if (merges) launch(walk.merger(), 0);
}

}  // namespace fg::cuda
