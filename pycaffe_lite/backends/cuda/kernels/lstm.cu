// One step of an LSTM. Reference: layers/lstm.py.
// Layout:   gates and dz are [streams, 4, size] in the order i, f, o, g; cont is [streams]; the
//           rest are [streams, size]. The `next_` arguments are null at the last step.
// Writes:   forward turns `gates` from z into the activations; backward updates `dc` in place.
// Launch:   ops/lstm.py. Without PRODUCT, one thread a unit, between cuBLAS's products with W_h.
//           With it the kernel makes that product too, from bfloat16 copies on tensor cores, and a
//           block takes 16 streams x 16 units; `size` must then be a multiple of 32.
// Cost:     the launch and one trip to the L2 cache, since a step's arrays are tiny.

#if PRODUCT
#define MY_STREAM (blockIdx.y * 16 + threadIdx.x / 16)
#define MY_UNIT (blockIdx.x * 16 + threadIdx.x % 16)

INLINE void multiply_add(float (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// out[g] += a[MY_STREAM] . b[g * size + MY_UNIT], for rows of `depth` elements. The warps share
// out the depth. A lane takes 8 consecutive elements where mma expects scattered ones, which does
// not matter, because it does so for both operands.
template <int GATES>
INLINE void add_products(const bf16* a, const bf16* b, int streams, int size, int depth,
                         float (&out)[GATES]) {
  __shared__ float partial[THREADS / 32][16][16 * GATES + 8];
  const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const bf16* upper = a + (size_t)min((int)blockIdx.y * 16 + line, streams - 1) * depth;
  const bf16* lower = a + (size_t)min((int)blockIdx.y * 16 + line + 8, streams - 1) * depth;
  b += (size_t)(blockIdx.x * 16 + line) * depth;
  float sums[2 * GATES][4] = {};
#pragma unroll (8 / GATES)
  for (int start = warp * 32; start < depth; start += THREADS) {
    const int k = start + quarter * 8;
    const uint4 u = *(const uint4*)(upper + k), l = *(const uint4*)(lower + k);
    UNROLLED for (int tile = 0; tile < 2 * GATES; ++tile) {
      const uint4 w = *(const uint4*)(b + ((size_t)(tile / 2) * size + tile % 2 * 8) * depth + k);
      multiply_add(sums[tile], u.x, l.x, u.y, l.y, w.x, w.y);
      multiply_add(sums[tile], u.z, l.z, u.w, l.w, w.z, w.w);
    }
  }
  UNROLLED for (int tile = 0; tile < 2 * GATES; ++tile)
    UNROLLED for (int i = 0; i < 4; ++i)
      partial[warp][line + i / 2 * 8][tile * 8 + quarter * 2 + i % 2] = sums[tile][i];
  __syncthreads();
  UNROLLED for (int g = 0; g < GATES; ++g)
    UNROLLED for (int w = 0; w < THREADS / 32; ++w)
      out[g] += partial[w][threadIdx.x / 16][g * 16 + threadIdx.x % 16];
}
#else
#define MY_STREAM (thread_index() / size)
#define MY_UNIT (thread_index() % size)
#endif

#if defined(KERNEL_lstm_forward)
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// For PRODUCT: `w_h` is [4 size, size], and the `narrow_` arrays are cont * h in bfloat16.
KERNEL __launch_bounds__(THREADS)
lstm_forward(float* gates, const float* cont, const float* c_before, float* c, float* h,
             const float* next_cont, float* next_h_in, const bf16* w_h, const bf16* narrow_h_in,
             bf16* narrow_next_h_in, int streams, int size) {
  const int stream = min((int)MY_STREAM, streams - 1), index = stream * size + MY_UNIT;
  gates += (size_t)stream * 4 * size + MY_UNIT;
  float z[4] = {gates[0], gates[size], gates[2 * size], gates[3 * size]};
  const float kept = cont[stream] * c_before[index], goes_on = next_cont ? next_cont[stream] : 0.f;
#if PRODUCT
  add_products(narrow_h_in, w_h, streams, size, size, z);
#endif
  if (MY_STREAM >= streams) return;
  const float i = sigmoid(z[0]), f = sigmoid(z[1]), o = sigmoid(z[2]), g = tanhf(z[3]);
  const float cell = f * kept + i * g, out = o * tanhf(cell);
  gates[0] = i, gates[size] = f, gates[2 * size] = o, gates[3 * size] = g;
  c[index] = cell;
  h[index] = out;
  if (!next_cont) return;
  next_h_in[index] = goes_on * out;
  if (PRODUCT) narrow_next_h_in[index] = goes_on * out;
}
#endif

#if defined(KERNEL_lstm_backward)
// `dh_in` is the gradient at the next step's cont * h, or at the last step that at h itself.
// For PRODUCT the former is worked out from `narrow_next_dz` and `w_h`, here [size, 4 size].
KERNEL __launch_bounds__(THREADS)
lstm_backward(const float* gates, const float* cont, const float* c_before, const float* c,
              const float* dy, const float* next_cont, const float* dh_in, float* dc, float* dz,
              const bf16* w_h, const bf16* narrow_next_dz, bf16* narrow_dz, int streams, int size) {
  const int stream = min((int)MY_STREAM, streams - 1), index = stream * size + MY_UNIT;
  const size_t at = (size_t)stream * 4 * size + MY_UNIT;
  const float i = gates[at], f = gates[at + size], o = gates[at + 2 * size];
  const float g = gates[at + 3 * size], cell = c[index], before = c_before[index];
  const float direct = dy[index], later = dc[index], went_on = cont[stream];
  const float goes_on = next_cont ? next_cont[stream] : 1.f;
  float carried[1] = {PRODUCT && next_cont ? 0.f : dh_in[index]};
#if PRODUCT
  if (next_cont) add_products(narrow_next_dz, w_h, streams, size, 4 * size, carried);
#endif
  if (MY_STREAM >= streams) return;
  const float dh = direct + carried[0] * goes_on, squashed = tanhf(cell);
  const float dcell = later + dh * o * (1 - squashed * squashed), dbefore = dcell * went_on * f;
  const float out[4] = {dcell * g * i * (1 - i), dbefore * before * (1 - f),
                        dh * squashed * o * (1 - o), dcell * i * (1 - g * g)};
  UNROLLED for (int gate = 0; gate < 4; ++gate) {
    dz[at + gate * size] = out[gate];
    if (PRODUCT) narrow_dz[at + gate * size] = out[gate];
  }
  dc[index] = dbefore;
}
#endif
