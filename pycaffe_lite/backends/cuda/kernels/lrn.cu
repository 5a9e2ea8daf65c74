// LRN across channels: y = x s^-beta, with s = k + alpha * (the sum of x^2 over 2 HALF + 1
// channels). `alpha` is already divided by that size. Reference: layers/lrn.py.
// Layout:   [rows, channels]. Writes: overwrites. Launch: a thread for V channels; ops/windows.py.
// Cost:     memory bound. Backward works s out again, which is cheaper than storing it.

// The V channels at `channel` and REACH more on either side, which are zero beyond the ends.
template <int REACH>
INLINE void load_around(const T* row, int channel, int channels, float (&values)[V + 2 * REACH]) {
  constexpr int PACKS = (REACH + V - 1) / V;
  UNROLLED for (int p = -PACKS; p <= PACKS; ++p) {
    const int at = channel + p * V;
    const bool inside = at >= 0 && at < channels;
    const Pack<T, V> pack = load<V>(row + (inside ? at : channel));
    UNROLLED for (int i = 0; i < V; ++i) {
      const int slot = p * V + i + REACH;
      if (slot >= 0 && slot < V + 2 * REACH) values[slot] = inside ? (float)pack.at[i] : 0.f;
    }
  }
}

INLINE float base(const float* x, float k, float alpha) {
  float sum = 0;
  UNROLLED for (int i = 0; i <= 2 * HALF; ++i) sum += x[i] * x[i];
  return k + alpha * sum;
}

#if defined(KERNEL_lrn_forward)
KERNEL lrn_forward(const T* __restrict__ x, T* __restrict__ y, int count, int channels, float k,
                   float alpha, float beta) {
  const u32 index = thread_index(), packs = channels / V;
  if (index >= count) return;
  float xs[V + 2 * HALF], out[V];
  load_around<HALF>(x + (size_t)(index / packs) * channels, index % packs * V, channels, xs);
  UNROLLED for (int i = 0; i < V; ++i) out[i] = xs[i + HALF] * __powf(base(xs + i, k, alpha), -beta);
  store<V>(y + (size_t)index * V, out);
}
#endif

#if defined(KERNEL_lrn_backward)
// dx = dy s^-beta - 2 alpha beta x sum(dy x s^-beta / s).
KERNEL lrn_backward(const T* __restrict__ x, const T* __restrict__ dy, int pitch,
                    T* __restrict__ dx, int count, int channels, float k, float alpha, float beta) {
  const u32 index = thread_index(), packs = channels / V;
  if (index >= count) return;
  const size_t row = index / packs;
  const int channel = index % packs * V;
  float xs[V + 4 * HALF], direct[V + 2 * HALF], shared[V + 2 * HALF], out[V];
  load_around<2 * HALF>(x + row * channels, channel, channels, xs);
  load_around<HALF>(dy + row * pitch, channel, channels, direct);
  UNROLLED for (int i = 0; i < V + 2 * HALF; ++i) {
    const float s = base(xs + i, k, alpha);
    const bool inside = channel + i - HALF >= 0 && channel + i - HALF < channels;
    const float ratio = inside ? direct[i] * __powf(s, -beta - 1) : 0.f;
    direct[i] = ratio * s;
    shared[i] = ratio * xs[i + HALF];
  }
  UNROLLED for (int i = 0; i < V; ++i) {
    float sum = 0;
    UNROLLED for (int j = 0; j <= 2 * HALF; ++j) sum += shared[i + j];
    out[i] = direct[i + HALF] - 2 * alpha * beta * xs[i + 2 * HALF] * sum;
  }
  store<V>(dx + (size_t)index * V, out);
}
#endif
