// Strict float32 products on tensor cores. A float is the sum of two bfloat16, high + low, to 17
// bits, so a b = a_high b_low + a_low b_high + a_high b_high, to about 5e-6. Laying the three
// parts of each operand along the summed axis makes that one bfloat16 convolution.
// Layout:   source is [outer, inner] and target is [outer, 3, inner], with `low` at LOW_AT.
// Writes:   overwrites. Launch: one thread for 8 elements; ops/split.py.

// Splits the 8 floats at `source`, or 8 zeros if it is null.
INLINE void store_parts(const float* source, bf16* target, int inner) {
  Pack<float, 4> halves[2] = {};
  if (source) halves[0] = load<4>(source), halves[1] = load<4>(source + 4);
  bf16 high[8], low[8];
  UNROLLED for (int i = 0; i < 8; ++i) {
    const float value = halves[i / 4].at[i % 4];
    high[i] = value;
    low[i] = fabsf(high[i]) < INFINITE ? value - high[i] : 0.f;
  }
  UNROLLED for (int part = 0; part < 3; ++part)
    store<8>(target + (size_t)part * inner, part == LOW_AT ? low : high);
}

#if defined(KERNEL_split)
KERNEL split(const float* __restrict__ source, bf16* __restrict__ target, int count, int inner) {
  const u32 index = thread_index(), packs = inner / 8;
  if (index >= count) return;
  target += (size_t)(index / packs) * 3 * inner + index % packs * 8;
  store_parts(source + (size_t)index * 8, target, inner);
}
#endif

#if defined(KERNEL_split_patches)
// From x [N, height, width, channels] to every window of it: [N, P, Q, R, S, 3, channels].
KERNEL split_patches(const float* __restrict__ x, bf16* __restrict__ target, int count,
                     int channels, int height, int width, int P, int Q, int R, int S, int stride_h,
                     int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w) {
  const u32 index = thread_index(), packs = channels / 8;
  if (index >= count) return;
  const u32 cell = index / packs, tap = cell % (R * S), pixel = cell / (R * S);
  const int row = pixel / Q % P * stride_h + tap / S * dilation_h - pad_h;
  const int column = pixel % Q * stride_w + tap % S * dilation_w - pad_w;
  const bool inside = row >= 0 && row < height && column >= 0 && column < width;
  x += (((size_t)(pixel / Q / P) * height + row) * width + column) * channels + index % packs * 8;
  store_parts(inside ? x : nullptr, target + (size_t)cell * 3 * channels + index % packs * 8, channels);
}
#endif
