// A convolution in which each channel has its own filter. Reference: layers/convolution.py.
// Layout:   maps are channels last, and filters are [channels, R, S].
// Writes:   overwrites. Launch: ops/depthwise.py, over the `rows` pixels of one map (`mine`).
// Cost:     each map once from memory, and the other one R x S times from the caches.

struct Geometry {
  int rows, channels, my_height, my_width, height, width, pad_h, pad_w, dilation_h, dilation_w;
};
#define GEOMETRY_PARAMETERS                                                                      \
  int rows, int channels, int my_height, int my_width, int height, int width, int pad_h, int pad_w, \
  int dilation_h, int dilation_w
#define GEOMETRY \
  Geometry{rows, channels, my_height, my_width, height, width, pad_h, pad_w, dilation_h, dilation_w}

// Where a tap leads from cell `mine` along one axis; nowhere if that is not below the size.
// BACKWARD leads from x to y.
template <u32 STRIDE>
INLINE u32 cell_of_tap(u32 mine, int reach) {
  const int cell = BACKWARD ? mine - reach : mine * STRIDE + reach;
  return !BACKWARD || STRIDE == 1 ? cell : cell < 0 || (u32)cell % STRIDE ? ~0u : (u32)cell / STRIDE;
}

// What each tap of one pixel meets in the other map, or zeros.
INLINE void read_window(Pack<T, V> (&cells)[R * S], const T* __restrict__ map, u32 pixel,
                        u32 channel, const Geometry& g) {
  const u32 line = pixel / g.my_width, image = line / g.my_height;
  const u32 h = line - image * g.my_height, w = pixel - line * g.my_width;
  UNROLLED for (int tap = 0; tap < R * S; ++tap) {
    const u32 row = cell_of_tap<STRIDE_H>(h, tap / S * g.dilation_h - g.pad_h);
    const u32 column = cell_of_tap<STRIDE_W>(w, tap % S * g.dilation_w - g.pad_w);
    const u32 start = (image * g.height + row) * g.width * g.channels + channel;
    cells[tap] = {};
    if ((row < g.height) & (column < g.width)) cells[tap] = load<V>(map + (start + column * g.channels));
  }
}

#if defined(KERNEL_depthwise)
// target = relu(windows x filters + bias + residual), or if BACKWARD the gradient at x.
KERNEL __launch_bounds__(THREADS)
depthwise(const T* __restrict__ source, const T* __restrict__ filters, T* __restrict__ target,
          const T* __restrict__ bias, const T* __restrict__ residual, int relu,
          GEOMETRY_PARAMETERS) {
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  const float least = relu ? 0.f : -INFINITE;
  float weights[V][R * S], shift[V];
  UNROLLED for (int i = 0; i < V; ++i) {
    shift[i] = bias ? (float)bias[channel + i] : 0.f;
    UNROLLED for (int tap = 0; tap < R * S; ++tap)
      weights[i][tap] = filters[(channel + i) * R * S + tap];
  }
  FOR_EACH_TILE(pixel, 1) {
    Pack<T, V> cells[R * S], other = {};
    read_window(cells, source, pixel, channel, GEOMETRY);
    if (residual) other = load<V>(residual + pixel * channels + channel);
    float out[V];
    UNROLLED for (int i = 0; i < V; ++i) {
      float sum = shift[i] + other.at[i];
      UNROLLED for (int tap = 0; tap < R * S; ++tap) sum += weights[i][tap] * cells[tap].at[i];
      out[i] = sum < least ? 0.f : sum;
    }
    store<V>(target + pixel * channels + channel, out);
  }
}
#endif

#if defined(KERNEL_depthwise_filter_gradient)
// dw[blockIdx.y] = the sum over this block's pixels of dy x windows.
KERNEL __launch_bounds__(THREADS)
depthwise_filter_gradient(const T* __restrict__ x, const T* __restrict__ dy, T* __restrict__ dw,
                          GEOMETRY_PARAMETERS) {
  const int channel = MY_CHANNEL;
  float sums[R * S][V] = {};
  if (channel < channels) FOR_EACH_TILE(pixel, 1) {
    Pack<T, V> cells[R * S];
    read_window(cells, x, pixel, channel, GEOMETRY);
    const Pack<T, V> slope = load<V>(dy + pixel * channels + channel);
    UNROLLED for (int tap = 0; tap < R * S; ++tap)
      UNROLLED for (int i = 0; i < V; ++i) sums[tap][i] += slope.at[i] * cells[tap].at[i];
  }
  __shared__ float partial[S * V][THREADS + 1];
  dw += (size_t)blockIdx.y * channels * R * S;
  UNROLLED for (int r = 0; r < R; ++r) {
    __syncthreads();
    UNROLLED for (int item = 0; item < S * V; ++item)
      partial[item][threadIdx.y * blockDim.x + threadIdx.x] = sums[r * S + item / V][item % V];
    __syncthreads();
    for (int item = threadIdx.y; item < S * V && channel < channels; item += blockDim.y) {
      float total = 0;
      for (int y = 0; y < blockDim.y; ++y) total += partial[item][y * blockDim.x + threadIdx.x];
      dw[((channel + item % V) * R + r) * S + item / V] = total;
    }
  }
}
#endif
