// Makes a batch of images from bytes. Reference: data/batch.py, whose very bits these give.
// Writes:   overwrites (N, C, H, W) floats. Launch: a thread for each pixel, or as stated; feeding.py.

#if defined(KERNEL_resample)
INLINE int rounded(int sum, int bits) {
  return min(max((sum + (1 << (bits - 1))) >> bits, 0), 255);
}

// Reference: Resampling, and `resample` in data/resize.py, which describes the taps.
// A thread computes TOGETHER channels. DISTORT is `distort` of data/augmentation.py, or nothing.
// A negative `shift` asks for Pillow's arithmetic: weights of 22 bits, and bytes after each axis.
KERNEL resample(const u8* __restrict__ packed, const long long* __restrict__ layouts,
                const int* __restrict__ rows, int row_taps, const int* __restrict__ columns,
                int column_taps, const float* __restrict__ distortions,
                const float* __restrict__ fill, int fill_is_image,
                const float* __restrict__ backdrop, int padding, float* __restrict__ out,
                int images, int channels, int height, int width) {
  const u32 index = thread_index(), groups = channels / TOGETHER;
  const u32 line = index / width, plane = line / height, image = plane / groups;
  if (image >= images) return;
  const int x = index % width, y = line % height, first_channel = plane % groups * TOGETHER;
  const long long* layout = layouts + 7 * image;
  const int last_row = layout[1] - 1, last_column = layout[2] - 1, shift = layout[6];
  const int row_stride = layout[3], column_stride = layout[4], channel_stride = layout[5];
  const u8* part = packed + layout[0] + first_channel * channel_stride;
  const int* down = rows + (size_t)(image * height + y) * (1 + row_taps);
  const int* across = columns + (size_t)(image * width + x) * (1 + column_taps);

  int totals[TOGETHER] = {};
  bool is_inside = false;
  for (int i = 0; i < row_taps; ++i) {
    if (!down[1 + i]) continue;
    const u8* row = part + min(max(down[0] + i, 0), last_row) * row_stride;
    int mixed[TOGETHER] = {};
    for (int j = 0; j < column_taps; ++j) {
      const u8* pixel = row + min(max(across[0] + j, 0), last_column) * column_stride;
      const int weight = across[1 + j];
      is_inside |= weight != 0;
      UNROLLED for (int c = 0; c < TOGETHER; ++c) mixed[c] += pixel[c * channel_stride] * weight;
    }
    UNROLLED for (int c = 0; c < TOGETHER; ++c)
      totals[c] += shift < 0 ? rounded(mixed[c], 22) * down[1 + i]
                             : (mixed[c] >> 4) * down[1 + i] >> shift;
  }
  float values[TOGETHER];
  UNROLLED for (int c = 0; c < TOGETHER; ++c)
    values[c] = rounded(totals[c], shift < 0 ? 22 : 18 - shift);
  [[maybe_unused]] const float* amounts = distortions + 8 * image;
  DISTORT
  const bool is_padding = down[0] == padding || across[0] == padding;
  UNROLLED for (int c = 0; c < TOGETHER; ++c) {
    const int channel = first_channel + c, at = (channel * height + y) * width + x;
    out[(size_t)image * channels * height * width + at] =
        is_padding  ? fill[fill_is_image ? at : channel]
        : is_inside ? values[c]
                    : backdrop[channel];
  }
}
#endif

#if defined(KERNEL_rotate)
// ROTATE is `rotate` of data/augmentation.py. The margins of `pixels` cover all that it reads.
KERNEL rotate(const float* __restrict__ pixels, const float* __restrict__ turns,
              float* __restrict__ out, int count, int channels, int height, int width,
              int out_height, int out_width) {
  const u32 index = thread_index();
  if (index >= count) return;
  const u32 line = index / out_width, number = line / out_height;
  const float* plane = pixels + (size_t)number * height * width;
  const float* turn = turns + 2 * (number / channels);
  const float center_row = (height - 1) / 2.f, center_column = (width - 1) / 2.f;
  const float y = line % out_height - (out_height - 1) / 2.f;
  const float x = index % out_width - (out_width - 1) / 2.f;
  ROTATE
}
#endif

#if defined(KERNEL_transform)
// Reference: RawImages. `mean` is null, one value a channel, or an image. The channels of
// horizontal flow are range(flow_start, flow_stop, flow_step).
// `lanes` threads share one of the `lines` of `out`, since finding a line costs more than a pixel.
KERNEL transform(const T* __restrict__ pixels, const int* __restrict__ windows,
                 const float* __restrict__ mean, int mean_height, int mean_width, float scale,
                 float* __restrict__ out, int lines, int lanes, int channels, int height, int width,
                 int out_height, int out_width, int flow_start, int flow_stop, int flow_step) {
  const u32 index = thread_index(), line = index / lanes, plane = line / out_height;
  if (line >= lines) return;
  const int* window = windows + 5 * (plane / channels);
  const int c = plane % channels, y = line % out_height;
  const bool mirrors = window[4], is_image = mean_height * mean_width > 1;
  const bool inverts = mirrors && c >= flow_start && c < flow_stop && (c - flow_start) % flow_step == 0;
  pixels += ((size_t)plane * height + window[0] + y) * width + window[1];
  const int first = is_image ? (c * mean_height + window[2] + y) * mean_width + window[3] : c;
  out += (size_t)line * out_width;
  _Pragma("unroll 4") for (int to = index % lanes; to < out_width; to += lanes) {
    const int x = mirrors ? out_width - 1 - to : to;
    const float value = inverts ? 255 - pixels[x] : pixels[x];
    out[to] = (value - (mean ? mean[first + is_image * x] : 0.f)) * scale;
  }
}
#endif
