// MAX and AVE pooling. Reference: layers/pool_methods.py.
// Layout:   x is [N, height, width, channels] and y is [N, out_height, out_width, channels].
//           `choice`, shaped like y, holds the tap of each first maximum. It is a CHOICE (u8, or
//           u32 for a window of over 256 taps).
// Writes:   overwrites. Backward gathers, so it needs neither atomics nor a cleared target.
// Launch:   one thread for V channels of a pixel; ops/windows.py. The window (KH, KW, SH, SW) is
//           compiled in, so that its loops unroll, except that a KH of 0 means the whole map.
// Cost:     memory bound; overlapping windows are served by the caches.

#define GEOMETRY int count, int height, int width, int out_height, int out_width, int channels, \
                 int pad_h, int pad_w
#define WINDOW_HEIGHT (KH ? KH : height)
#define WINDOW_WIDTH (KH ? KW : width)

// Padding counts, but the overhang from rounding up does not.
#define WINDOW_AREA(top, left)                                 \
  (float)((min(top + WINDOW_HEIGHT, height + pad_h) - (top)) * \
          (min(left + WINDOW_WIDTH, width + pad_w) - (left)))

#if KH
#define OVER_TAPS _Pragma("unroll 7")
#else
#define OVER_TAPS _Pragma("unroll 1")
#endif

#if defined(KERNEL_pool_forward)
// With GAINS, `table` (see norm.cu) is still to be applied, so where a channel's gain is negative
// its smallest cell is taken, and where it is zero, its first. With HALF, each cell first goes
// through the LRN that `k`, `alpha` and `beta` describe.
KERNEL pool_forward(const T* __restrict__ x, const float* __restrict__ table, float k, float alpha,
                    float beta, T* __restrict__ y, CHOICE* __restrict__ choice, GEOMETRY) {
  const u32 index = thread_index(), packs = channels / V;
  if (index >= count) return;
  const u32 pixel = index / packs, line = pixel / out_width;
  const int top = line % out_height * SH - pad_h, left = pixel % out_width * SW - pad_w;
  x += (size_t)(line / out_height) * height * width * channels + index % packs * V;
  float out[V], sign[V];
  u32 taps[V];
  UNROLLED for (int i = 0; i < V; ++i) {
    const float gain = GAINS ? table[index % packs * V + i] : 1.f;
    sign[i] = (gain > 0) - (gain < 0);
    out[i] = LARGEST ? -INFINITE : 0.f;
    taps[i] = max(-top, 0) * WINDOW_WIDTH + max(-left, 0);
  }
  OVER_TAPS for (int r = 0; r < WINDOW_HEIGHT; ++r) {
    _Pragma("unroll 7") for (int s = 0; s < WINDOW_WIDTH; ++s) {
      // Loading from a clamped place, whether or not it counts, puts all loads in flight at once.
      const int row = min(max(top + r, 0), height - 1), column = min(max(left + s, 0), width - 1);
      const T* source = x + (u32)((row * width + column) * channels);
#if defined(HALF)
      Pack<float, V> cell;
      lrn(source - index % packs * V, index % packs * V, channels, k, alpha, beta, cell.at);
#else
      const Pack<T, V> cell = load<V>(source);
#endif
      if (row != top + r || column != left + s) continue;
      UNROLLED for (int i = 0; i < V; ++i) {
        const float value = GAINS ? sign[i] * cell.at[i] : (float)cell.at[i];
        if (!LARGEST) {
          out[i] += value;
          continue;
        }
        if (CHOOSES && value > out[i]) taps[i] = r * WINDOW_WIDTH + s;
#if __CUDA_ARCH__ >= 800
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(out[i]) : "f"(value));
#else
        if (value > out[i] || value != value) out[i] = value;
#endif
      }
    }
  }
  if (!LARGEST) {
    const float share = 1 / WINDOW_AREA(top, left);
    UNROLLED for (int i = 0; i < V; ++i) out[i] *= share;
  }
  UNROLLED for (int i = 0; GAINS && i < V; ++i)
    out[i] = sign[i] ? sign[i] * out[i] : (float)x[(max(top, 0) * width + max(left, 0)) * channels + i];
  store<V>(y + (size_t)index * V, out);
  if (CHOOSES) store<V>(choice + (size_t)index * V, taps);
}
#endif

#if defined(KERNEL_pool_wide)
// For large windows, without `choice`. A block takes blockDim.x packs of one window, and its rows of
// threads share the taps.
KERNEL __launch_bounds__(4 * THREADS)
pool_wide(const T* __restrict__ x, T* __restrict__ y, int kernel_h, int kernel_w, int stride_h,
          int stride_w, GEOMETRY) {
  __shared__ float all[V][4 * THREADS];
  const int channel = (blockIdx.y * blockDim.x + threadIdx.x) * V, line = blockIdx.x / out_width;
  const int top = line % out_height * stride_h - pad_h, left = blockIdx.x % out_width * stride_w - pad_w;
  const int first_row = max(top, 0), rows = min(top + kernel_h, height) - first_row;
  const int first_column = max(left, 0), columns = min(left + kernel_w, width) - first_column;
  x += (((size_t)(line / out_height) * height + first_row) * width + first_column) * channels + channel;
  auto combine = [](float a, float b) { return !LARGEST ? a + b : a > b || a != a ? a : b; };
  float out[V];
  UNROLLED for (int i = 0; i < V; ++i) out[i] = LARGEST ? -INFINITE : 0.f;
  const int taps = channel < channels ? rows * columns : 0;
  _Pragma("unroll 4") for (int tap = threadIdx.y; tap < taps; tap += blockDim.y) {
    const u32 cell = columns == width ? tap : tap / columns * width + tap % columns;
    const Pack<T, V> cells = load<V>(x + cell * channels);
    UNROLLED for (int i = 0; i < V; ++i) out[i] = combine(out[i], cells.at[i]);
  }
  const int me = threadIdx.y * blockDim.x + threadIdx.x;
  for (int step = blockDim.y / 2; step; step /= 2) {
    if (threadIdx.y < 2 * step) UNROLLED for (int i = 0; i < V; ++i) all[i][me] = out[i];
    __syncthreads();
    if (threadIdx.y < step)
      UNROLLED for (int i = 0; i < V; ++i) out[i] = combine(out[i], all[i][me + step * blockDim.x]);
  }
  if (threadIdx.y || channel >= channels) return;
  const int area = (min(top + kernel_h, height + pad_h) - top) * (min(left + kernel_w, width + pad_w) - left);
  UNROLLED for (int i = 0; !LARGEST && i < V; ++i) out[i] /= area;
  store<V>(y + (size_t)blockIdx.x * channels + channel, out);
}
#endif

#if defined(KERNEL_pool_backward)
// With GAINS it goes on to do the work of `input_gradient` in norm.cu.
KERNEL pool_backward(const T* __restrict__ dy, int pitch, const CHOICE* __restrict__ choice,
                     const T* __restrict__ x, const float* __restrict__ table,
                     const float* __restrict__ pull, T* __restrict__ dx, GEOMETRY) {
  const u32 index = thread_index(), packs = channels / V;
  if (index >= count) return;
  const u32 pixel = index / packs, line = pixel / width, channel = index % packs * V;
  const int row = line % height + pad_h, column = pixel % width + pad_w;
  const u32 first_line = line / height * out_height;
  float out[V] = {};
  Pack<T, V> xs;
  if (GAINS && pull) xs = load<V>(x + (size_t)index * V);
  _Pragma("unroll 3") for (int up = 0; up < (KH ? (KH + SH - 1) / SH : 1); ++up) {
    _Pragma("unroll 3") for (int back = 0; back < (KH ? (KW + SW - 1) / SW : 1); ++back) {
      const int p = KH ? row / SH - up : 0, q = KH ? column / SW - back : 0;
      const int r = row - p * SH, s = column - q * SW;
      const int safe_p = min(max(p, 0), out_height - 1), safe_q = min(max(q, 0), out_width - 1);
      const size_t window = (first_line + safe_p) * out_width + safe_q;
      const Pack<T, V> gradient = load<V>(dy + window * pitch + channel);
      Pack<CHOICE, V> taps;
      if (LARGEST) taps = load<V>(choice + window * channels + channel);
      if (p != safe_p || q != safe_q || r >= WINDOW_HEIGHT || s >= WINDOW_WIDTH) continue;
      const float share = LARGEST ? 1.f : 1 / WINDOW_AREA(p * SH - pad_h, q * SW - pad_w);
      UNROLLED for (int i = 0; i < V; ++i)
        if (!LARGEST || taps.at[i] == r * WINDOW_WIDTH + s) out[i] += gradient.at[i] * share;
    }
  }
  constexpr int W = V < 4 ? V : 4;
  UNROLLED for (int at = 0; GAINS && at < V; at += W) {
    const Pack<float, W> gain = load<W>(table + channel + at);
    UNROLLED for (int i = 0; i < W; ++i) out[at + i] *= gain.at[i];
    if (!pull) continue;
    const Pack<float, W> mean = load<W>(table + 2 * channels + channel + at);
    const Pack<float, W> tilt = load<W>(pull + channel + at);
    const Pack<float, W> offset = load<W>(pull + channels + channel + at);
    UNROLLED for (int i = 0; i < W; ++i)
      out[at + i] += tilt.at[i] * (xs.at[at + i] - mean.at[i]) + offset.at[i];
  }
  store<V>(dx + (size_t)index * V, out);
}
#endif
