// Puts images and filters into the form that cuDNN is fastest on, and filter gradients back.
// Layout:   Caffe's filters are [K, C, R, S]; ours are [K, taps_down, taps_across, depth].
//           With a `block` above 1, each block x block square of pixels, and of taps, becomes one
//           of block * block * C channels: (y * block + x) * C + c. Any further ones are zero.
// Writes:   `add_filter_gradient` adds to the diff; the others overwrite. Launch: ops/conv.py.

#if defined(KERNEL_pack_image)
// float32 [N, C, height, width] to [N, out_height, out_width, DEPTH]. One thread a target pixel.
KERNEL pack_image(const float* __restrict__ x, T* __restrict__ target, int pixels, int height,
                  int width, int out_height, int out_width, int pad_h, int pad_w) {
  const int pixel = thread_index();
  if (pixel >= pixels) return;
  const int left = pixel % out_width * BLOCK - pad_w;
  const int top = pixel / out_width % out_height * BLOCK - pad_h;
  x += (size_t)(pixel / out_width / out_height) * C * height * width;
  float values[DEPTH] = {};
  UNROLLED for (int i = 0; i < BLOCK * BLOCK * C; ++i) {
    const int row = top + i / C / BLOCK, column = left + i / C % BLOCK;
    if (row >= 0 && row < height && column >= 0 && column < width)
      values[i] = x[((size_t)(i % C) * height + row) * width + column];
  }
  UNROLLED for (int i = 0; i < DEPTH; i += V) store<V>(target + (size_t)pixel * DEPTH + i, values + i);
}
#endif

#if defined(KERNEL_arrange_filters)
// Also folds `table` (see norm.cu) into filters and bias. The bias goes to `shift` for cuDNN, or
// to `shift_table` for `normalise`. One thread for each filter and channel; the grid's rows share
// the taps.
KERNEL arrange_filters(const float* __restrict__ weights, const float* bias, const float* table,
                       T* __restrict__ filters, T* shift, float* shift_table, int K, int C, int R,
                       int S, int block, int depth) {
  const size_t index = thread_index();
  if (index >= (size_t)K * depth) return;
  const int k = index / depth, d = index % depth;
  const int down = (R + block - 1) / block, across = (S + block - 1) / block;
  const int c = d % C, y = d / C / block, x = d / C % block;
  const float gain = table ? table[k] : 1.f;
  for (int tap = blockIdx.y; tap < down * across; tap += gridDim.y) {
    const int r = tap / across * block + y, s = tap % across * block + x;
    const bool real = y < block && r < R && s < S;
    filters[((size_t)k * down * across + tap) * depth + d] =
        real ? gain * weights[(((size_t)k * C + c) * R + r) * S + s] : 0.f;
  }
  if (d || blockIdx.y) return;
  const float total = (bias ? gain * bias[k] : 0.f) + (table ? table[K + k] : 0.f);
  if (shift) shift[k] = total;
  if (shift_table) shift_table[k] = 1, shift_table[K + k] = total;
}
#endif

#if defined(KERNEL_add_filter_gradient)
// `gradient` is `parts` sets of filters, `part_size` apart, to be added up. Each sum has 2^spread
// neighbouring threads, at most a warp.
KERNEL add_filter_gradient(const T* __restrict__ gradient, int parts, int part_size, int spread,
                           float* __restrict__ diff, int count, int C, int R, int S, int block, int depth) {
  const u32 index = thread_index() >> spread, lanes = 1 << spread, lane = threadIdx.x & lanes - 1;
  if (index >= count) parts = 0;
  const int s = index % S, r = index / S % R, c = index / S / R % C, k = index / S / R / C;
  const int down = (R + block - 1) / block, across = (S + block - 1) / block;
  const size_t tap = ((size_t)k * down + r / block) * across + s / block;
  gradient += tap * depth + (r % block * block + s % block) * C + c;
  float sum = 0;
#pragma unroll 8
  for (int part = lane; part < parts; part += lanes) sum += gradient[(size_t)part * part_size];
  for (int step = lanes / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (parts && !lane) diff[index] += sum;
}
#endif
