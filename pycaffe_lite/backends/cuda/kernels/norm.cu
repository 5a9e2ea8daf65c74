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

// Adds up `partial` in a block of 8 channels x up to 128 threads. True in the one that has the totals.
template <typename E>
INLINE bool total_sums(const E* partial, int parts, int channels, int c, double (&total)[2]) {
  __shared__ double warps[2][32][8];
  total[0] = total[1] = 0;
  for (int first = threadIdx.y; first < parts; first += 8 * blockDim.y) {
    E held[16];  // a branch around each load would make them wait in turn
    UNROLLED for (int i = 0; i < 16; ++i) {
      const int part = min(first + i / 2 * (int)blockDim.y, parts - 1);
      held[i] = partial[(part * 2 + i % 2) * channels + min(c, channels - 1)];
    }
    UNROLLED for (int i = 0; i < 16; ++i) total[i % 2] += first + i / 2 * blockDim.y < parts ? held[i] : 0;
  }
  auto add_up_warp = [&] {
    UNROLLED for (int i = 0; i < 4; ++i) total[i % 2] += __shfl_xor_sync(~0u, total[i % 2], 8 << i / 2);
  };
  add_up_warp();
  if (threadIdx.y % 4 == 0) UNROLLED for (int i = 0; i < 2; ++i) warps[i][threadIdx.y / 4][threadIdx.x] = total[i];
  __syncthreads();
  if (threadIdx.y >= 4) return false;
  total[0] = total[1] = 0;
  UNROLLED for (int i = 0; i < 16; ++i)
    if (const int warp = threadIdx.y + i / 2 * 4; warp < blockDim.y / 4) total[i % 2] += warps[i % 2][warp][threadIdx.x];
  add_up_warp();
  return !threadIdx.y && c < channels;
}

INLINE float value_or(const float* values, int c, float otherwise) { return values ? values[c] : otherwise; }

INLINE void fill_table(float* table, int channels, int c, float mean, float inverse_std,
                       float gamma, float beta) {
  const float gain = gamma * inverse_std;
  table[c] = gain;
  table[channels + c] = beta - mean * gain;
  table[2 * channels + c] = mean;
  table[3 * channels + c] = inverse_std;
}

// Moments are taken about this guess at the mean, so that a large mean costs no digits.
template <int N, typename E>
INLINE void pivot(float (&centre)[N], const E* x, int rows, int channels, int c) {
  UNROLLED for (int i = 0; i < 4; ++i) {
    const Pack<E, N> row = load<N>(x + ((size_t)rows * (2 * i + 1) / 8 + rows / 61) * channels + c);
    UNROLLED for (int j = 0; j < N; ++j) centre[j] = (i ? centre[j] : 0.f) + row.at[j] / 4;
  }
}

#if defined(KERNEL_sum_moments)
KERNEL __launch_bounds__(THREADS, 4)
sum_moments(const T* x, float* partial, int rows, int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  float sums[2][V] = {};
  if (channel < channels) {
    float centre[V];
    pivot(centre, x, rows, channels, channel);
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
// `x` is null if the sums are a convolution's, which are taken about 0.
KERNEL __launch_bounds__(4 * THREADS, 1)
batch_table(const SUM* partial, int parts, const T* x, int rows, int channels, float eps,
            float fraction, const float* keep, float* means, float* variances, float* weight,
            const float* gamma, const float* beta, float* table) {
  await_earlier_kernels();
  // All is read before the sums, so that the waits for memory overlap.
  const int c = blockIdx.x * 8 + threadIdx.x, safe = min(c, channels - 1);
  float centre[1] = {};
  const float scale = value_or(gamma, safe, 1), shift = value_or(beta, safe, 0);
  const float old_mean = means[safe], old_variance = variances[safe];
  const float old = value_or(keep, 0, fraction), old_weight = value_or(weight, 0, 0);
  if (x) pivot(centre, x, rows, channels, safe);
  double total[2];
  if (!total_sums(partial, parts, channels, c, total)) return;
  const double offset = total[0] / rows, spread = total[1] / rows - offset * offset;
  const float mean = centre[0] + offset, variance = spread < 0 ? 0 : spread;
  fill_table(table, channels, c, mean, 1 / sqrtf(variance + eps), scale, shift);
  const float fresh = weight ? 1 : 1 - old;
  const float correction = weight || keep ? (float)rows / max(rows - 1, 1) : 1.f;
  means[c] = old * old_mean + fresh * mean;
  variances[c] = old * old_variance + fresh * variance * correction;
  if (c == 0 && weight) *weight = old * old_weight + 1;
}
#endif

#if defined(KERNEL_old_share)
// NVCaffe's first batch replaces the averages, which until then are all zero. One block.
KERNEL old_share(const float* variances, int channels, float fraction, float* keep) {
  await_earlier_kernels();
  int any = 0;
  for (int c = threadIdx.x; c < channels; c += blockDim.x) any |= variances[c] != 0;
  any = __syncthreads_or(any);
  if (threadIdx.x == 0) *keep = any ? fraction : 0.f;
}
#endif

#if defined(KERNEL_stored_table)
KERNEL stored_table(const float* means, const float* variances, const float* weight, float eps,
                    const float* gamma, const float* beta, float* table, int channels) {
  await_earlier_kernels();
  const int c = thread_index();
  if (c >= channels) return;
  const float factor = !weight ? 1.f : *weight == 0 ? 0.f : 1 / *weight;
  const float mean = means ? means[c] * factor : 0.f;
  const float inverse_std = means ? 1 / sqrtf(variances[c] * factor + eps) : 1.f;
  fill_table(table, channels, c, mean, inverse_std, value_or(gamma, c, 1), value_or(beta, c, 0));
}
#endif

#if defined(KERNEL_normalise)
// y = relu(gain * x + shift + z). Bit i of mask[row, channel / V] tells if that sum was positive.
// y may be x, and either may be a slice. Unless it LEAKS, `slope` is 0, or 1 for no ReLU.
KERNEL __launch_bounds__(THREADS, 4)
normalise(const T* x, int x_pitch, const float* table, const T* z, float slope, T* y, int y_pitch,
          u8* mask, int rows, int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  float gain[V], shift[V];
  load_floats(gain, table, channel, 1), load_floats(shift, table, channels + channel);
  const float least = slope ? -INFINITE : 0.f;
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
        out[i] = LEAKS && sum < 0 ? slope * sum : larger(sum, least);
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
sum_gradients(TERM_PARAMETERS, const u8* mask, const T* y, int y_pitch, float slope, const T* x,
              const float* table, T* g, int g_pitch, float* partial, int rows, int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  float sums[2][V] = {};
  if (channel < channels) {
    float mean[V];
    load_floats(mean, HAS_X ? table : nullptr, 2 * channels + channel);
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
KERNEL __launch_bounds__(4 * THREADS, 1)
finish_gradients(const float* partial, int parts, int rows, int channels, const float* table,
                 const float* scale, float* gamma_diff, float* beta_diff, float* pull) {
  await_earlier_kernels();
  const int c = blockIdx.x * 8 + threadIdx.x, safe = min(c, channels - 1);
  const float old_gamma = value_or(gamma_diff, safe, 0), old_beta = value_or(beta_diff, safe, 0);
  const float gain = value_or(table, safe, 1), inverse_std = value_or(table, 3 * channels + safe, 1);
  const float unscale = value_or(scale, 1, 1);
  double total[2];
  if (!total_sums(partial, parts, channels, c, total)) return;
  if (beta_diff) beta_diff[c] = old_beta + total[0] * unscale;
  if (gamma_diff) gamma_diff[c] = old_gamma + total[1] * inverse_std * unscale;
  if (!pull) return;
  pull[c] = -gain * total[1] * inverse_std * inverse_std / rows;
  pull[channels + c] = -gain * total[0] / rows;
}
#endif

#if defined(KERNEL_input_gradient)
// dx = gain * g, and with BATCH statistics also pull[0] * (x - mean) + pull[1].
KERNEL __launch_bounds__(THREADS, 3)
input_gradient(const T* dy, int pitch, const u8* mask, float slope, const T* x, const float* table,
               const float* pull, T* dx, int rows, int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  float gain[V], mean[V], tilt[V], offset[V];
  load_floats(gain, table, channel), load_floats(mean, table, 2 * channels + channel);
  load_floats(tilt, pull, channel), load_floats(offset, pull, channels + channel);
  // A 16-bit x has no digits for a large mean to cost, so that moves out of the loop.
  if (sizeof(T) == 2) UNROLLED for (int i = 0; i < V; ++i) offset[i] -= tilt[i] * mean[i], mean[i] = 0;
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
