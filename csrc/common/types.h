// The basic types of the kernels' argument structs. They are plain data only, because the CPU
// kernels of every instruction set and the CUDA kernels all include this file.
#pragma once
#include <cstdint>

namespace fg {

// The element type of an array. An array marked "accumulator" in an op's header is double if the
// features are F64, and otherwise float. The CPU kernels take F32 and F64, and those for
// aggregation also BF16. The GPU kernels take F32, F16 and BF16.
enum class Dtype { F32, F64, F16, BF16, I32, I64 };

// A sparse pattern in compressed sparse row form. A slot is a position in `col`. Row i has the
// slots ptr[i] <= p < ptr[i + 1], and the slots from ptr[rows] to capacity are unused padding
// ("dead"). The indices were validated when the CSR was built. Offsets into features need 64 bits.
struct Csr {
  const int32_t* ptr;   // [rows + 1]
  const int32_t* col;   // [capacity]
  const int32_t* edge;  // [capacity], a permutation: each slot's index into per-edge arrays
  int64_t rows, cols, capacity;
  int64_t longest_row;  // an upper bound, or 0 if unknown; lets a GPU skip its pass for long rows
};

}  // namespace fg
