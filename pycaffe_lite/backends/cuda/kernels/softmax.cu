// Softmax and its loss over contiguous rows. Reference: layers/softmax.py and softmax_loss.py.
// Layout:   x, p and dx are float32 [rows, classes]. Labels are checked, and -1 if ignored.
// Writes:   overwrites. Launch: ops/softmax.py.

#if defined(KERNEL_softmax_rows)
// One block a row. `smoothed` may be null. It gets log(sum(exp(x))) - smoothing * mean(x), which
// is the part of the row's smoothed loss that does not depend on the label.
KERNEL softmax_rows(const float* x, float* p, int classes, float smoothing, float* smoothed) {
  await_earlier_kernels();
  __shared__ float warps[THREADS / 32];
  x += (size_t)blockIdx.x * classes;
  p += (size_t)blockIdx.x * classes;
  float largest = -INFINITE, sum = 0;
  for (int c = threadIdx.x; c < classes; c += THREADS) largest = fmaxf(largest, x[c]);
  UNROLLED for (int step = 16; step; step /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = largest;
  __syncthreads();
  UNROLLED for (int i = 0; i < THREADS / 32; ++i) largest = fmaxf(largest, warps[i]);
  for (int c = threadIdx.x; c < classes; c += THREADS) sum += expf(x[c] - largest);
  sum = block_sum(sum);
  for (int c = threadIdx.x; c < classes; c += THREADS) p[c] = expf(x[c] - largest) / sum;
  if (!smoothed) return;
  float total = 0;
  for (int c = threadIdx.x; c < classes; c += THREADS) total += x[c];
  total = block_sum(total);
  if (threadIdx.x == 0) smoothed[blockIdx.x] = largest + logf(sum) - smoothing * total / classes;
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
