// Strict float32 products on tensor cores. A float is the sum of two bfloat16, high + low, to 17
// bits, so a b = a_high b_low + a_low b_high + a_high b_high, to about 5e-6. Laying the three
// parts of each operand along the summed axis makes that one bfloat16 convolution.
// Layout:   source is [outer, inner] and target is [outer, 3, inner], with `low` at LOW_AT.
// Writes:   overwrites. Launch: one thread for 8 elements; ops/split.py.

#if defined(KERNEL_split)
KERNEL split(const float* __restrict__ source, bf16* __restrict__ target, int count, int inner) {
  const u32 index = thread_index(), packs = inner / 8;
  if (index >= count) return;
  const Pack<float, 4> halves[2] = {load<4>(source + (size_t)index * 8),
                                    load<4>(source + (size_t)index * 8 + 4)};
  bf16 high[8], low[8];
  UNROLLED for (int i = 0; i < 8; ++i) {
    const float value = halves[i / 4].at[i % 4];
    high[i] = value;
    low[i] = fabsf(high[i]) < INFINITE ? value - high[i] : 0.f;
  }
  target += (size_t)(index / packs) * 3 * inner + index % packs * 8;
  UNROLLED for (int part = 0; part < 3; ++part)
    store<8>(target + (size_t)part * inner, part == LOW_AT ? low : high);
}
#endif
