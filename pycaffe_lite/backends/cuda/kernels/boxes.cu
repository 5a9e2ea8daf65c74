// Non-maximum suppression. Reference: layers/forks/selection.py.
// Layout:   scores are [images, count, classes], and boxes [images, count, sets, 4], where `sets` is 1
//           or `classes`. A block takes one class of one image, and has `room` candidates in
//           `scratch`. `rows` is [blocks, limit, 5]: the score and box of those that are kept.
// Writes:   `kept` for each block, and as many rows. Launch: boxes.py.
// Cost:     two barriers for each box that is kept. It sorts nothing, so an empty class is free.

struct alignas(16) Candidate {
  Pack<float, 4> box;
  u64 key;  // 0 once it is kept or suppressed
  float worst;
};

// Keys order as scores do, and of equal scores the earlier has the larger. 0 is no candidate.
INLINE u64 key_of(float score, u32 index, float least) {
  const u32 bits = __float_as_uint(score + 0.f), ordered = bits >> 31 ? ~bits : bits | 1u << 31;
  return score > least ? (u64)ordered << 32 | ~index : 0;
}

template <typename Combine>
INLINE u64 over_block(u64 x, Combine combine) {
  __shared__ u64 warps[32];
  UNROLLED for (int step = 16; step; step /= 2) x = combine(x, __shfl_xor_sync(~0u, x, step));
  __syncthreads();
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
  __syncthreads();
  x = threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : 0;
  UNROLLED for (int step = 16; step; step /= 2) x = combine(x, __shfl_xor_sync(~0u, x, step));
  return x;
}

INLINE float area(float left, float top, float right, float bottom, float border) {
  return __fmul_rn(fmaxf(right - left + border, 0), fmaxf(bottom - top + border, 0));
}

INLINE float overlap(const float (&a)[4], const float (&b)[4], float border, bool must_meet) {
  const float left = fmaxf(a[0], b[0]), top = fmaxf(a[1], b[1]);
  const float right = fminf(a[2], b[2]), bottom = fminf(a[3], b[3]);
  const float both = area(left, top, right, bottom, border);
  if (!(both > 0) || (must_meet && (left > right || top > bottom))) return 0;
  return both / (area(a[0], a[1], a[2], a[3], border) + area(b[0], b[1], b[2], b[3], border) - both);
}

#if defined(KERNEL_best_boxes)
KERNEL __launch_bounds__(4 * THREADS)
best_boxes(const float* __restrict__ scores, const float* __restrict__ boxes, Candidate* scratch,
           float* __restrict__ rows, int* __restrict__ kept, int count, int classes, int sets,
           int background, float least, int room, int limit, float threshold, float eta,
           float border, int must_meet) {
  const int image = blockIdx.x / classes, label = blockIdx.x % classes;
  scores += (size_t)image * count * classes + label;
  boxes += ((size_t)image * count * sets + label % sets) * 4;
  scratch += (size_t)blockIdx.x * room, rows += (size_t)blockIdx.x * limit * 5;
  if (label == background) count = 0;
  auto key_at = [&](int i) { return key_of(scores[(size_t)i * classes], i, least); };
  auto count_from = [&](u64 lowest) {
    u64 mine = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) mine += key_at(i) >= lowest;
    return over_block(mine, [](u64 a, u64 b) { return a + b; });
  };

  // The least key that gets room, bit by bit.
  u64 lowest = 0, size = count_from(1);
  for (u64 bit = 1ull << 63; size > room; bit >>= 1)
    if (const u64 above = count_from(lowest | bit); above >= room) lowest |= bit, size = above;
  __shared__ int filled;
  if (!threadIdx.x) filled = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < count && size; i += blockDim.x)
    if (const u64 key = key_at(i); key && key >= lowest)
      scratch[atomicAdd(&filled, 1)] = {load<4>(boxes + (size_t)i * sets * 4), key, 0.f};
  __syncthreads();

  Pack<float, 4> last;
  int found = 0;
  for (u64 best = 0; found < limit; ++found) {
    u64 mine = 0;
    for (int i = threadIdx.x; i < size; i += blockDim.x) {
      const Candidate one = scratch[i];
      if (!one.key) continue;
      const float worst = found ? fmaxf(one.worst, overlap(last.at, one.box.at, border, must_meet)) : 0.f;
      if (one.key == best || worst > threshold) {
        scratch[i].key = 0;
        continue;
      }
      if (worst > one.worst) scratch[i].worst = worst;
      mine = one.key > mine ? one.key : mine;
    }
    best = over_block(mine, [](u64 a, u64 b) { return a > b ? a : b; });
    if (!best) break;
    const size_t index = ~(u32)best;
    last = load<4>(boxes + index * sets * 4);
    if (threadIdx.x < 5) rows[5 * found + threadIdx.x] = threadIdx.x ? boxes[index * sets * 4 + threadIdx.x - 1] : scores[index * classes];
    if (threshold > 0.5f) threshold *= eta;
  }
  if (!threadIdx.x) kept[blockIdx.x] = found;
}
#endif
