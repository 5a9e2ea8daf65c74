// ROIPooling, and with SENSITIVE, PSROIPooling. Reference: layers/forks/roi_pooling.py.
// Layout:   x is [N, height, width, channels], and y is [regions, DOWN, ACROSS, outputs]. `choice`,
//           shaped like y, holds the pixel of each first maximum. `images` is the regions' first
//           column, checked. With SENSITIVE, V is 1.
// Writes:   overwrites; backward gathers. Launch: one thread for V channels; ops/regions.py.
// Edges are rounded one operation at a time, as on the host, since that decides where they fall.

template <int BINS>
struct Side {
  float start, step;
  int size;

  INLINE Side(const float* corners, float scale, int size) : size(size) {
    if (SENSITIVE) {
      start = __fmul_rn(roundf(corners[0]), scale);
      step = fmaxf(__fsub_rn(__fmul_rn(roundf(corners[2]) + 1, scale), start), 0.1f) / BINS;
    } else {
      start = roundf(corners[0] * scale);
      step = fmaxf(roundf(corners[2] * scale) - start + 1, 1) / BINS;
    }
  }
  INLINE float mark(int bin) const { return __fadd_rn(__fmul_rn(bin, step), SENSITIVE ? start : 0.f); }
  INLINE int inside(float edge) const { return fminf(fmaxf(SENSITIVE ? edge : edge + start, 0), size); }
  INLINE int first(int bin) const { return inside(floorf(mark(bin))); }
  INLINE int stop(int bin) const { return inside(ceilf(mark(bin + 1))); }
  INLINE bool has(int bin, int cell) const { return first(bin) <= cell && cell < stop(bin); }
};

#define REGION_PARAMETERS                                                                       \
  const float* __restrict__ regions, const int* __restrict__ images, int region_count, float scale, \
  int count, int height, int width, int channels
constexpr int SETS = SENSITIVE ? DOWN * ACROSS : 1;

#if defined(KERNEL_regions_forward)
KERNEL regions_forward(const T* __restrict__ x, T* __restrict__ y, int* __restrict__ choice,
                       REGION_PARAMETERS) {
  const u32 index = thread_index(), packs = channels / SETS / V, bin = index / packs % (DOWN * ACROSS);
  if (index >= count) return;
  const u32 region = index / packs / (DOWN * ACROSS);
  const Side<DOWN> down(regions + 5 * region + 2, scale, height);
  const Side<ACROSS> across(regions + 5 * region + 1, scale, width);
  const int top = down.first(bin / ACROSS), bottom = down.stop(bin / ACROSS);
  const int left = across.first(bin % ACROSS), right = across.stop(bin % ACROSS);
  x += (size_t)images[region] * height * width * channels + index % packs * V * SETS + bin % SETS;
  float out[V] = {};
  int pixels[V];
  UNROLLED for (int i = 0; i < V; ++i) pixels[i] = -1;
  for (int row = top; row < bottom; ++row)
    for (int pixel = row * width + left; pixel < row * width + right; ++pixel) {
      const Pack<T, V> cell = load<V>(x + (size_t)pixel * channels);
      UNROLLED for (int i = 0; i < V; ++i) {
        const float value = cell.at[i];
        if (SENSITIVE) out[i] += value / ((bottom - top) * (right - left));
        else if (pixels[i] < 0 || value > out[i] || value != value) out[i] = value, pixels[i] = pixel;
      }
    }
  store<V>(y + (size_t)index * V, out);
  if (choice) store<V>(choice + (size_t)index * V, pixels);
}
#endif

#if defined(KERNEL_regions_backward)
KERNEL regions_backward(const T* __restrict__ dy, const int* __restrict__ choice, T* __restrict__ dx,
                        REGION_PARAMETERS) {
  const u32 index = thread_index(), packs = channels / V, channel = index % packs * V;
  if (index >= count) return;
  const int pixel = index / packs % (height * width), row = pixel / width, column = pixel % width;
  float out[V] = {};
  for (int region = 0; region < region_count; ++region) {
    if (images[region] != index / packs / (height * width)) continue;
    const Side<DOWN> down(regions + 5 * region + 2, scale, height);
    const Side<ACROSS> across(regions + 5 * region + 1, scale, width);
    if (column < across.first(0) || column >= across.stop(ACROSS - 1)) continue;
    for (int p = 0; p < DOWN; ++p)
      for (int q = 0; q < ACROSS && down.has(p, row); ++q) {
        if (!across.has(q, column) || (p * ACROSS + q) % SETS != channel % SETS) continue;
        const size_t at = ((size_t)(region * DOWN + p) * ACROSS + q) * (channels / SETS) + channel / SETS;
        const Pack<T, V> gradient = load<V>(dy + at);
        if (SENSITIVE) {
          out[0] += gradient.at[0] / ((down.stop(p) - down.first(p)) * (across.stop(q) - across.first(q)));
          continue;
        }
        const Pack<int, V> winners = load<V>(choice + at);
        UNROLLED for (int i = 0; i < V; ++i) out[i] += winners.at[i] == pixel ? (float)gradient.at[i] : 0.f;
      }
  }
  store<V>(dx + (size_t)index * V, out);
}
#endif
