// The BatchNorm, Scale, Eltwise, ReLU chain. Reference: backends/cpu/norm.py.
// Layout:   feature maps are [rows, channels]. `table` is [4, channels]: gain, shift, mean, 1 / std.
//           `partial` is [gridDim.y of the kernel that wrote it, 2, channels].
// Writes:   param diffs and running statistics are added to; all else is overwritten.
// Launch:   ops/norm.py.
// Cost:     memory bound. Training reads x twice going forward, and x and dy twice going back.
//           The first pass of each pair runs from the last row to the first: it starts on what its
//           producer has just left in the L2 cache, and ends on what the second pass starts with.

#if defined(V)
// Adds up each thread's 2 x V sums over the block's rows, and stores the block's row of `partial`.
INLINE void store_sums(const float (&sums)[2][V], float* partial, int channels) {
  __shared__ float all[2][THREADS * V];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * V;
  UNROLLED for (int i = 0; i < V; ++i) {
    all[0][thread * V + i] = sums[0][i];
    all[1][thread * V + i] = sums[1][i];
  }
  __syncthreads();
  for (int job = thread; job < 2 * width; job += blockDim.x * blockDim.y) {
    const int which = job / width, column = job % width, channel = blockIdx.x * width + column;
    float total = 0;
    for (int y = 0; y < blockDim.y; ++y) total += all[which][y * width + column];
    if (channel < channels) partial[(blockIdx.y * 2 + which) * channels + channel] = total;
  }
}
#endif

// Adds up `partial` in a block of 8 channels x 32 threads. True in the one that has the totals.
template <typename E>
INLINE bool total_sums(const E* partial, int parts, int channels, int c, double (&total)[2]) {
  __shared__ double all[2][32][8];
  double sums[2] = {0, 0};
  if (c < channels) {
    _Pragma("unroll 8") for (int part = threadIdx.y; part < parts; part += 32) {
      sums[0] += partial[part * 2 * channels + c];
      sums[1] += partial[(part * 2 + 1) * channels + c];
    }
  }
  all[0][threadIdx.y][threadIdx.x] = sums[0];
  all[1][threadIdx.y][threadIdx.x] = sums[1];
  __syncthreads();
  if (threadIdx.y || c >= channels) return false;
  total[0] = total[1] = 0;
  UNROLLED for (int y = 0; y < 32; ++y) {
    total[0] += all[0][y][threadIdx.x];
    total[1] += all[1][y][threadIdx.x];
  }
  return true;
}

INLINE void fill_table(float* table, int channels, int c, float mean, float inverse_std,
                       const float* gamma, const float* beta) {
  const float gain = gamma ? gamma[c] * inverse_std : inverse_std;
  table[c] = gain;
  table[channels + c] = (beta ? beta[c] : 0.f) - mean * gain;
  table[2 * channels + c] = mean;
  table[3 * channels + c] = inverse_std;
}

// Moments are taken about this guess at the mean, so that a large mean costs no digits.
template <typename E>
INLINE float pivot(const E* x, int rows, int channels, int c) {
  float sum = 0;
  UNROLLED for (int i = 1; i < 8; i += 2) sum += x[((size_t)rows * i / 8 + rows / 61) * channels + c];
  return sum / 4;
}

#if defined(KERNEL_sum_moments)
KERNEL __launch_bounds__(THREADS, 4)
sum_moments(const T* __restrict__ x, float* __restrict__ partial, int rows, int channels) {
  const int channel = MY_CHANNEL;
  float sums[2][V] = {};
  if (channel < channels) {
    float centre[V];
    UNROLLED for (int i = 0; i < V; ++i) centre[i] = pivot(x, rows, channels, channel + i);
    FOR_EACH_TILE(first, 4) {
      Pack<T, V> xs[4];
      FOR_EACH_ROW(d, row, first, 4) xs[d] = load<V>(x + (rows - 1 - row) * channels + channel);
      FOR_EACH_ROW(d, row, first, 4) {
        UNROLLED for (int i = 0; i < V; ++i) {
          const float centred = xs[d].at[i] - centre[i];
          sums[0][i] += centred;
          sums[1][i] += centred * centred;
        }
      }
    }
  }
  store_sums(sums, partial, channels);
}
#endif

#if defined(KERNEL_batch_table)
// Reference: `Statistics.remember`. `weight` is null unless the stored values are decaying sums,
// and `keep` unless they are NVCaffe's averages, whose old share it holds.
// `x` is null if the sums are a convolution's, which are doubles about 0.
KERNEL batch_table(const SUM* partial, int parts, const T* x, int rows, int channels, float eps,
                   float fraction, const float* keep, float* means, float* variances, float* weight,
                   const float* gamma, const float* beta, float* table) {
  const int c = blockIdx.x * 8 + threadIdx.x;
  const float centre = x && c < channels ? pivot(x, rows, channels, c) : 0.f;
  double total[2];
  if (!total_sums(partial, parts, channels, c, total)) return;
  const double offset = total[0] / rows, spread = total[1] / rows - offset * offset;
  const float mean = centre + offset, variance = spread < 0 ? 0 : spread;
  fill_table(table, channels, c, mean, 1 / sqrtf(variance + eps), gamma, beta);
  const float old = keep ? *keep : fraction, fresh = weight ? 1 : 1 - old;
  const float correction = weight || keep ? (float)rows / max(rows - 1, 1) : 1.f;
  means[c] = old * means[c] + fresh * mean;
  variances[c] = old * variances[c] + fresh * variance * correction;
  if (c == 0 && weight) *weight = old * *weight + 1;
}
#endif

#if defined(KERNEL_old_share)
// NVCaffe's first batch replaces the averages, which until then are all zero. One block.
KERNEL old_share(const float* variances, int channels, float fraction, float* keep) {
  int any = 0;
  for (int c = threadIdx.x; c < channels; c += blockDim.x) any |= variances[c] != 0;
  any = __syncthreads_or(any);
  if (threadIdx.x == 0) *keep = any ? fraction : 0.f;
}
#endif

#if defined(KERNEL_stored_table)
KERNEL stored_table(const float* means, const float* variances, const float* weight, float eps,
                    const float* gamma, const float* beta, float* table, int channels) {
  const int c = thread_index();
  if (c >= channels) return;
  const float factor = !weight ? 1.f : *weight == 0 ? 0.f : 1 / *weight;
  const float mean = means ? means[c] * factor : 0.f;
  const float inverse_std = means ? 1 / sqrtf(variances[c] * factor + eps) : 1.f;
  fill_table(table, channels, c, mean, inverse_std, gamma, beta);
}
#endif

#if defined(KERNEL_normalise)
// y = relu(gain * x + shift + z). Bit i of mask[row, channel / V] tells if that sum was positive.
// y may be x, and either may be a slice. With SLOPES, each channel has its own.
KERNEL __launch_bounds__(THREADS, 4)
normalise(const T* x, int x_pitch, const float* __restrict__ table, const T* __restrict__ z,
          float slope, const float* __restrict__ slopes, T* y, int y_pitch,
          u8* __restrict__ mask, int rows, int channels) {
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  float gain[V], shift[V];
  UNROLLED for (int i = 0; i < V; ++i) {
    gain[i] = table ? table[channel + i] : 1.f;
    shift[i] = table ? table[channels + channel + i] : 0.f;
  }
  constexpr int DEPTH = RESIDUAL ? 2 : 4;
  FOR_EACH_TILE(first, DEPTH) {
    Pack<T, V> xs[DEPTH], zs[DEPTH];
    FOR_EACH_ROW(d, row, first, DEPTH) {
      xs[d] = load<V>(x + row * x_pitch + channel);
      if (RESIDUAL) zs[d] = load<V>(z + row * channels + channel);
    }
    FOR_EACH_ROW(d, row, first, DEPTH) {
      float out[V];
      u32 bits = 0;
      UNROLLED for (int i = 0; i < V; ++i) {
        float sum = gain[i] * xs[d].at[i] + shift[i];
        if (RESIDUAL) sum += zs[d].at[i];
        bits |= (sum > 0) << i;
        if (SLOPES) slope = slopes[channel + i];
        out[i] = sum < 0 ? (slope == 0 ? 0.f : slope * sum) : sum;  // a slope of 1 is no ReLU
      }
      store<V>(y + row * y_pitch + channel, out);
      if (mask) mask[(row * channels + channel) / V] = bits;
    }
  }
}
#endif

#if defined(KERNEL_sum_gradients)
// g = the terms' sum, through the ReLU (GATE 1: by `mask`; 2: by the sign of `y`). Stores g if
// asked to, and sums g and, with HAS_X, g * (x - mean).
KERNEL __launch_bounds__(THREADS, 4)
sum_gradients(TERM_PARAMETERS, const u8* __restrict__ mask, const T* __restrict__ y, int y_pitch,
              float slope, const T* __restrict__ x, const float* __restrict__ table,
              T* __restrict__ g, int g_pitch, float* __restrict__ partial, int rows, int channels) {
  const int channel = MY_CHANNEL;
  float sums[2][V] = {};
  if (channel < channels) {
    float mean[V];
    UNROLLED for (int i = 0; i < V; ++i) mean[i] = HAS_X ? table[2 * channels + channel + i] : 0.f;
    constexpr int DEPTH = TERMS > 1 ? 1 : 2;
    FOR_EACH_TILE(first, DEPTH) {
      Terms dy[DEPTH];
      Pack<T, V> xs[DEPTH], ys[DEPTH];
      u32 bits[DEPTH];
      FOR_EACH_ROW(d, from_end, first, DEPTH) {
        const size_t row = rows - 1 - from_end, at = row * channels + channel;
        LOAD_TERMS(dy[d], row, channel);
        if (GATE == 1) bits[d] = mask[at / V];
        if (GATE == 2) ys[d] = load<V>(y + row * y_pitch + channel);
        if (HAS_X) xs[d] = load<V>(x + at);
      }
      FOR_EACH_ROW(d, from_end, first, DEPTH) {
        float out[V];
        UNROLLED for (int i = 0; i < V; ++i) {
          const bool open = GATE == 1 ? bits[d] >> i & 1 : GATE == 2 ? ys[d].at[i] > 0.f : true;
          out[i] = dy[d].sum(i) * (open ? 1.f : slope);
          sums[0][i] += out[i];
          if (HAS_X) sums[1][i] += out[i] * (xs[d].at[i] - mean[i]);
        }
        if (g) store<V>(g + (rows - 1 - from_end) * g_pitch + channel, out);
      }
    }
  }
  if (partial) store_sums(sums, partial, channels);
}
#endif

#if defined(KERNEL_finish_gradients)
// Adds to the params' diffs, and gives `input_gradient` its two rows of `pull`.
KERNEL finish_gradients(const float* partial, int parts, int rows, int channels, const float* table,
                        const float* scale, float* gamma_diff, float* beta_diff, float* pull) {
  const int c = blockIdx.x * 8 + threadIdx.x;
  double total[2];
  if (!total_sums(partial, parts, channels, c, total)) return;
  const double unscale = scale ? scale[1] : 1;
  if (beta_diff) beta_diff[c] += total[0] * unscale;
  if (!table) return;
  const double gain = table[c], inverse_std = table[3 * channels + c];
  if (gamma_diff) gamma_diff[c] += total[1] * inverse_std * unscale;
  if (!pull) return;
  pull[c] = -gain * total[1] * inverse_std * inverse_std / rows;
  pull[channels + c] = -gain * total[0] / rows;
}
#endif

#if defined(KERNEL_input_gradient)
// dx = gain * g, and with BATCH statistics also pull[0] * (x - mean) + pull[1].
KERNEL __launch_bounds__(THREADS, 3)
input_gradient(const T* __restrict__ dy, int pitch, const u8* __restrict__ mask, float slope,
               const T* __restrict__ x, const float* __restrict__ table,
               const float* __restrict__ pull, T* __restrict__ dx, int rows, int channels) {
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  float gain[V], mean[V], tilt[V], offset[V];
  UNROLLED for (int i = 0; i < V; ++i) {
    gain[i] = table[channel + i];
    mean[i] = table[2 * channels + channel + i];
    tilt[i] = BATCH ? pull[channel + i] : 0.f;
    offset[i] = BATCH ? pull[channels + channel + i] : 0.f;
  }
  FOR_EACH_TILE(first, 2) {
    Pack<T, V> dys[2], xs[2];
    u32 bits[2];
    FOR_EACH_ROW(d, row, first, 2) {
      dys[d] = load<V>(dy + row * pitch + channel);
      bits[d] = mask ? mask[(row * channels + channel) / V] : ~0u;
      if (BATCH) xs[d] = load<V>(x + row * channels + channel);
    }
    FOR_EACH_ROW(d, row, first, 2) {
      float out[V];
      UNROLLED for (int i = 0; i < V; ++i) {
        out[i] = gain[i] * dys[d].at[i] * (bits[d] >> i & 1 ? 1.f : slope);
        if (BATCH) out[i] += tilt[i] * (xs[d].at[i] - mean[i]) + offset[i];
      }
      store<V>(dx + row * channels + channel, out);
    }
  }
}
#endif
