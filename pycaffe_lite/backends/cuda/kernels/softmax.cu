// Softmax and its loss over contiguous rows. Reference: layers/softmax.py and softmax_loss.py.
// Layout:   x, p and dx are float32 [rows, classes]. Labels are checked, and -1 if ignored.
// Writes:   overwrites. Launch: ops/softmax.py.

#if defined(GROUP)
// GROUP threads share a row: a whole block, or a power of two up to a warp. Every thread must call
// this, so those past the last row do that one again, and store nothing.
template <typename Combine>
INLINE float over_row(float x, Combine combine) {
  UNROLLED for (int step = GROUP < 32 ? GROUP / 2 : 16; step; step /= 2) x = combine(x, __shfl_xor_sync(~0u, x, step));
  if (GROUP <= 32) return x;
  __shared__ float warps[THREADS / 32];
  __syncthreads();
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
  __syncthreads();
  x = warps[0];
  UNROLLED for (int i = 1; i < THREADS / 32; ++i) x = combine(x, warps[i]);
  return x;
}
INLINE float row_sum(float x) { return over_row(x, [](float a, float b) { return a + b; }); }
#define EACH_CLASS(c) for (int c = threadIdx.x % GROUP; c < classes; c += GROUP)
#endif

#if defined(KERNEL_softmax_rows)
// `smoothed` may be null. It gets log(sum(exp(x))) - smoothing * mean(x), which is the part of the
// row's smoothed loss that does not depend on the label.
KERNEL softmax_rows(const float* x, float* p, int rows, int classes, float smoothing, float* smoothed) {
  await_earlier_kernels();
  const size_t wanted = thread_index() / GROUP, row = wanted < rows ? wanted : rows - 1;
  x += row * classes, p += row * classes;
  float largest = -INFINITE, sum = 0, total = 0;
  EACH_CLASS(c) largest = fmaxf(largest, x[c]), total += x[c];
  largest = over_row(largest, [](float a, float b) { return fmaxf(a, b); });
  EACH_CLASS(c) sum += expf(x[c] - largest);
  sum = row_sum(sum);
  if (smoothed) total = row_sum(total);
  if (wanted >= rows) return;
  EACH_CLASS(c) p[c] = expf(x[c] - largest) / sum;
  if (smoothed && threadIdx.x % GROUP == 0) smoothed[row] = largest + logf(sum) - smoothing * total / classes;
}
#endif

#if defined(KERNEL_softmax_rows_backward)
KERNEL softmax_rows_backward(const float* p, const float* dp, float* dx, int rows, int classes) {
  await_earlier_kernels();
  const size_t wanted = thread_index() / GROUP, row = wanted < rows ? wanted : rows - 1;
  p += row * classes, dp += row * classes, dx += row * classes;
  float sum = 0;
  EACH_CLASS(c) sum += p[c] * dp[c];
  sum = row_sum(sum);
  if (wanted < rows) EACH_CLASS(c) dx[c] = p[c] * (dp[c] - sum);
}
#endif

#if defined(KERNEL_log_loss)
// One block. A `fixed_divisor` of 0 means the number of labels that are not ignored.
KERNEL log_loss(const float* p, const int* labels, int rows, int classes, float fixed_divisor,
                float* loss, float* divisor, const float* x, float smoothing,
                const float* smoothed) {
  await_earlier_kernels();
  float sum = 0, valid = 0;
  _Pragma("unroll 4") for (int row = threadIdx.x; row < rows; row += THREADS) {
    if (labels[row] < 0) continue;
    const size_t at = (size_t)row * classes + labels[row];
    const float chance = p[at], least = 1.17549435e-38f;
    if (smoothed) sum += smoothed[row] - (1 - smoothing) * x[at];
    else sum -= logf(chance < least ? least : chance);
    valid += 1;
  }
  sum = block_sum(sum);
  valid = block_sum(valid);
  if (threadIdx.x) return;
  *divisor = fixed_divisor ? fixed_divisor : fmaxf(valid, 1.f);
  *loss = sum / *divisor;
}
#endif

#if defined(KERNEL_log_loss_backward)
KERNEL log_loss_backward(const float* p, const int* labels, const float* weight,
                         const float* divisor, float* dx, int count, int classes, float smoothing) {
  await_earlier_kernels();
  const u32 index = thread_index();
  if (index >= count) return;
  const int label = labels[index / classes];
  const float target = (1 - smoothing) * (index % classes == label) + smoothing / classes;
  dx[index] = label < 0 ? 0.f : (p[index] - target) * (*weight / *divisor);
}
#endif
