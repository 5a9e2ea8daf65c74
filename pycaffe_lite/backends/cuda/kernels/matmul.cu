// out = a x b, or out += a x b, in float32, for products too small to fill cuBLAS's tiles.
// Layout:   `a` is [rows, depth] and `b` is [columns, depth], or if FLIPPED their transposes.
// Launch:   cublas.py. A block makes 16 x 16 sums, from 128 of the depth at a time.

#if defined(KERNEL_small_matmul)
template <bool FLIPPED>
struct Panel {
  const float* __restrict__ source;
  int pitch, first, lines, depth;
  float held[8];

  INLINE int line(int i) const { return FLIPPED ? threadIdx.x % 16 : threadIdx.x / 128 + 2 * i; }
  INLINE int k(int i) const { return FLIPPED ? threadIdx.x / 16 + 16 * i : threadIdx.x % 128; }
  INLINE void read(int start) {
    UNROLLED for (int i = 0; i < 8; ++i) {
      const size_t along = first + line(i), down = start + k(i);
      const size_t at = FLIPPED ? down * pitch + along : along * pitch + down;
      held[i] = (along < lines) & (down < depth) ? source[at] : 0.f;
    }
  }
  INLINE void share(float (&tile)[16][132]) const {
    UNROLLED for (int i = 0; i < 8; ++i) tile[line(i)][k(i)] = held[i];
  }
};

KERNEL __launch_bounds__(THREADS)
small_matmul(const float* a, int a_pitch, const float* b, int b_pitch, float* out, int out_pitch,
             int rows, int columns, int depth, int add) {
  __shared__ alignas(16) float a_tile[16][132], b_tile[16][132];
  const int across = (columns + 15) / 16, top = blockIdx.x / across * 16;
  const int left = blockIdx.x % across * 16, row = threadIdx.x / 16, column = threadIdx.x % 16;
  Panel<A_FLIPPED> of_a = {a, a_pitch, top, rows, depth};
  Panel<B_FLIPPED> of_b = {b, b_pitch, left, columns, depth};
  of_a.read(0), of_b.read(0);
  float sums[4] = {};
  for (int start = 0; start < depth; start += 128) {
    __syncthreads();
    of_a.share(a_tile), of_b.share(b_tile);
    __syncthreads();
    of_a.read(start + 128), of_b.read(start + 128);
    for (int part = 0; part < min(128, depth - start); part += 32)
      UNROLLED for (int k = part; k < part + 32; k += 4) {
        const Pack<float, 4> x = load<4>(&a_tile[row][k]), y = load<4>(&b_tile[column][k]);
        UNROLLED for (int i = 0; i < 4; ++i) sums[i] += x.at[i] * y.at[i];
      }
  }
  if (top + row >= rows || left + column >= columns) return;
  out += (size_t)(top + row) * out_pitch + left + column;
  *out = (sums[0] + sums[1]) + (sums[2] + sums[3]) + (add ? *out : 0.f);
}
#endif
