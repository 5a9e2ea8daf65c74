// The gradient of bilinear resizing with the corners' centres in place.
// Reference: layers/forks/interp.py.
// Layout:   x is [N, height, width, channels] and y is [N, out_height, out_width, channels]. Cell o of
//           y lies at first + min(o * step, last) in x.
// Writes:   overwrites, by gathering. Launch: one thread for V channels of a pixel; ops/resize.py.
// Cost:     memory bound in the larger map.

struct Line {
  int size, out_size, first, last;
  float step;

  INLINE float place(int o) const { return fminf(o * step, last); }
  INLINE float weight(int o, int cell) const { return fmaxf(1 - fabsf(place(o) - (cell - first)), 0); }
  // The cells of y that a cell of x may reach.
  INLINE int start(int cell) const { return step ? max((int)((cell - first - 1) / step), 0) : 0; }
  INLINE int stop(int cell) const {
    return step ? min((int)((cell - first + 1) / step) + 2, out_size) : out_size;
  }
};

#if defined(KERNEL_resize_backward)
KERNEL resize_backward(const T* dy, int pitch, T* dx, int count, int channels, Line down,
                       Line across) {
  await_earlier_kernels();
  const u32 index = thread_index(), packs = channels / V;
  if (index >= count) return;
  const u32 pixel = index / packs, line = pixel / across.size;
  const int row = line % down.size, column = pixel % across.size;
  dy += (size_t)(line / down.size) * down.out_size * across.out_size * pitch + index % packs * V;
  const int start = across.start(column), stop = across.stop(column);
  float out[V] = {};
  for (int r = down.start(row); r < down.stop(row); ++r) {
    const float share = down.weight(r, row);
    _Pragma("unroll 4") for (int c = start; share && c < stop; ++c) {
      const Pack<T, V> cell = load<V>(dy + ((size_t)r * across.out_size + c) * pitch);
      UNROLLED for (int i = 0; i < V; ++i) out[i] += share * across.weight(c, column) * cell.at[i];
    }
  }
  store<V>(dx + (size_t)index * V, out);
}
#endif
