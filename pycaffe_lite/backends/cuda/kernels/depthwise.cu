// A convolution in which each channel has its own filter. Reference: layers/convolution.py.
// Layout:   maps are channels last, and filters are [channels, R, S].
// Writes:   overwrites. Launch: ops/depthwise.py, over one map (`mine`). Each of its `rows` is
//           a strip of STRIP pixels side by side, which is 1 if the filter is dilated across.
// Cost:     each map once from memory, and the other one several times from the caches.

struct Geometry {
  u32 channels, my_height, my_width, height, width;
  int pad_h, pad_w, dilation_h, dilation_w;
  Divisor strips, lines;
};

constexpr int COLUMNS = (STRIP - 1) * (BACKWARD ? 1 : STRIDE_W) + S;

// Where a tap leads from cell `mine` along one axis; nowhere if that is not below the size.
// BACKWARD leads from x to y.
template <u32 STRIDE>
INLINE u32 cell_of_tap(u32 mine, int reach) {
  const int cell = BACKWARD ? mine - reach : mine * STRIDE + reach;
  return !BACKWARD || STRIDE == 1 ? cell : cell < 0 || (u32)cell % STRIDE ? ~0u : (u32)cell / STRIDE;
}

// What the taps of a strip's pixels meet in the other map, or zeros.
struct Strip {
  Pack<T, V> cells[R][COLUMNS];
  u32 offset, pixels;

  INLINE Strip(const T* __restrict__ map, u32 index, u32 channel, const Geometry& g) {
    u32 w = index, h = g.strips.divide(w);
    w *= STRIP, pixels = g.my_width - w, offset = (h * g.my_width + w) * g.channels + channel;
    const u32 image = g.lines.divide(h);
    UNROLLED for (int r = 0; r < R; ++r) {
      const u32 row = cell_of_tap<STRIDE_H>(h, r * g.dilation_h - g.pad_h);
      const u32 start = (image * g.height + row) * g.width * g.channels + channel;
      UNROLLED for (int s = 0; s < COLUMNS; ++s) {
        const u32 column = cell_of_tap<STRIDE_W>(w, (BACKWARD ? S - 1 - s : s) * g.dilation_w - g.pad_w);
        cells[r][s] = {};
        if ((row < g.height) & (column < g.width)) cells[r][s] = load<V>(map + (start + column * g.channels));
      }
    }
  }
  INLINE float at(int pixel, int tap, int i) const {
    return cells[tap / S][BACKWARD ? pixel + S - 1 - tap % S : pixel * STRIDE_W + tap % S].at[i];
  }
};

#if defined(KERNEL_depthwise)
// target = relu(windows x filters + bias + residual), or if BACKWARD the gradient at x.
KERNEL __launch_bounds__(THREADS, R * S <= 9 ? 2 : 1)
depthwise(const T* __restrict__ source, const T* __restrict__ filters, T* __restrict__ target,
          const T* __restrict__ bias, const T* __restrict__ residual, int relu, int rows,
          Geometry g) {
  const int channel = MY_CHANNEL;
  if (channel >= g.channels) return;
  const float least = relu ? 0.f : -INFINITE;
  float weights[V][R * S], shift[V];
  UNROLLED for (int i = 0; i < V; ++i) {
    shift[i] = bias ? (float)bias[channel + i] : 0.f;
    UNROLLED for (int tap = 0; tap < R * S; ++tap)
      weights[i][tap] = filters[(channel + i) * R * S + tap];
  }
  FOR_EACH_TILE(index, 1) {
    const Strip strip(source, index, channel, g);
    UNROLLED for (int pixel = 0; pixel < STRIP; ++pixel) {
      if (pixel >= strip.pixels) break;
      const u32 offset = strip.offset + pixel * g.channels;
      Pack<T, V> other = {};
      if (residual) other = load<V>(residual + offset);
      float out[V];
      UNROLLED for (int i = 0; i < V; ++i) {
        float sum = shift[i] + other.at[i];
        UNROLLED for (int tap = 0; tap < R * S; ++tap) sum += weights[i][tap] * strip.at(pixel, tap, i);
        out[i] = sum < least ? 0.f : sum;
      }
      store<V>(target + offset, out);
    }
  }
}
#endif

#if defined(KERNEL_depthwise_filter_gradient)
// dw[blockIdx.y] = the sum over this block's pixels of dy x windows.
KERNEL __launch_bounds__(THREADS, R * S <= 9 ? 2 : 1)
depthwise_filter_gradient(const T* __restrict__ x, const T* __restrict__ dy, float* __restrict__ dw,
                          int rows, Geometry g) {
  const int channel = MY_CHANNEL, channels = g.channels;
  float sums[R * S][V] = {};
  if (channel < channels) FOR_EACH_TILE(index, 1) {
    const Strip strip(x, index, channel, g);
    Pack<T, V> slopes[STRIP];
    UNROLLED for (int pixel = 0; pixel < STRIP; ++pixel)
      slopes[pixel] = load<V>(dy + (strip.offset + min((u32)pixel, strip.pixels - 1) * channels));
    UNROLLED for (int pixel = 0; pixel < STRIP; ++pixel)
      if (pixel < strip.pixels) UNROLLED for (int tap = 0; tap < R * S; ++tap)
        UNROLLED for (int i = 0; i < V; ++i) sums[tap][i] += slopes[pixel].at[i] * strip.at(pixel, tap, i);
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
