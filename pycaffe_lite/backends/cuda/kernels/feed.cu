// Labels and random numbers.
// Writes:   overwrites. Launch: one thread an element; backend.py.

#if defined(KERNEL_check_indices)
// Reference: CpuBackend.indices. A bad value raises `fault` on the card, and leaves itself and the
// number of the place that asked in `report`, which is host memory.
KERNEL check_indices(const float* __restrict__ values, int* __restrict__ out, int count, int size,
                     int ignores, int ignored, int place, int* fault, u64* report) {
  const u32 index = thread_index();
  if (index >= count) return;
  const float whole = truncf(values[index]);
  if (ignores && whole == ignored) {
    out[index] = -1;
  } else if (whole >= 0 && whole < size) {
    out[index] = whole;
  } else {
    out[index] = 0;
    if (!atomicExch(fault, 1)) *report = (u64)place << 32 | __float_as_uint(values[index]);
  }
}
#endif

#if defined(KERNEL_next_key)
// One thread. Reference: core/randomness.py.
KERNEL next_key(u32* stream, u32* key) {
  const u32 draw = mix(stream[2]++);
  key[0] = mix(stream[0] + draw), key[1] = mix(stream[1] + draw);
}
#endif

#if defined(KERNEL_draw_uniform)
KERNEL draw_uniform(const u32* __restrict__ key, float* __restrict__ out, int count) {
  const u32 index = thread_index();
  if (index < count) out[index] = uniform(key, index);
}
#endif
