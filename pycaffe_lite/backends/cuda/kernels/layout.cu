// Sums, joins and changes of format. Reference: `_combine` in backends/cpu/program.py.
// Writes:   the target is overwritten. Launch: ops/layout.py.
// Cost:     memory bound; each reads its sources once and writes its target once.

#if defined(KERNEL_add_terms)
KERNEL __launch_bounds__(THREADS, 4)
add_terms(TERM_PARAMETERS, T* target, int pitch, int rows, int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  constexpr int DEPTH = TERMS > 2 ? 2 : 4;
  FOR_EACH_TILE(first, DEPTH) {
    Terms terms[DEPTH];
    FOR_EACH_ROW(d, row, first, DEPTH) LOAD_TERMS(terms[d], row, channel);
    FOR_EACH_ROW(d, row, first, DEPTH) {
      float out[V];
      UNROLLED for (int i = 0; i < V; ++i) out[i] = terms[d].sum(i);
      store<V>(target + row * pitch + channel, out);
    }
  }
}
#endif

#if defined(KERNEL_join)
// Lays up to four matrices side by side. A missing one has no channels.
KERNEL __launch_bounds__(THREADS, 4)
join(TERM_PARAMETERS, int width0, int width1, int width2, T* target, int pitch, int rows,
     int channels) {
  await_earlier_kernels();
  const int channel = MY_CHANNEL;
  if (channel >= channels) return;
  const T* part = term0;
  int at = channel, width = width0, own_pitch = pitch0;
  if (at >= width) at -= width, part = term1, width = width1, own_pitch = pitch1;
  if (at >= width) at -= width, part = term2, width = width2, own_pitch = pitch2;
  if (at >= width) at -= width, part = term3, own_pitch = pitch3;
  FOR_EACH_TILE(first, 4) {
    Pack<T, V> values[4];
    FOR_EACH_ROW(d, row, first, 4) values[d] = load<V>(part + row * own_pitch + at);
    FOR_EACH_ROW(d, row, first, 4) store<V>(target + row * pitch + channel, values[d].at);
  }
}
#endif

#if defined(KERNEL_transpose)
// Each image is a matrix [height, width] in `source` and [width, height] in `target`.
// A block of 32 x 8 threads moves one tile of 32 x 32. Unless `scale` is null, the values are
// multiplied by scale[which].
KERNEL transpose(const FROM* source, int source_pitch, TO* target, int target_pitch, int height,
                 int width, const float* scale, int which) {
  await_earlier_kernels();
  const float factor = scale ? scale[which] : 1.f;
  __shared__ float tile[32][33];
  const int across = (width + 31) / 32, down = (height + 31) / 32;
  const int left = blockIdx.x % across * 32, top = blockIdx.x / across % down * 32;
  const size_t image = blockIdx.x / across / down;
  UNROLLED for (int i = threadIdx.y; i < 32; i += 8)
    if (top + i < height && left + threadIdx.x < width)
      tile[i][threadIdx.x] = source[(image * height + top + i) * source_pitch + left + threadIdx.x];
  __syncthreads();
  UNROLLED for (int i = threadIdx.y; i < 32; i += 8)
    if (left + i < width && top + threadIdx.x < height)
      target[(image * width + left + i) * target_pitch + top + threadIdx.x] =
          factor * tile[threadIdx.x][i];
}
#endif

#if defined(KERNEL_narrow)
KERNEL narrow(const float* source, T* target, int count) {
  await_earlier_kernels();
  const size_t index = thread_index();
  if (index < count) store<V>(target + index * V, load<V>(source + index * V).at);
}
#endif
