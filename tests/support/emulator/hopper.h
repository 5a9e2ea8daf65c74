// Hopper's barriers, copy engine and warp-group products, as the PTX manual describes them.
// Each is done by the time that it has been started.
extern "C" void abort();

static char* shared_start;
template <int BYTES> inline unsigned char* shared_memory() {
  static_assert(BYTES <= 227 << 10);
  alignas(1024) static char bytes[BYTES];
  return (unsigned char*)(shared_start = bytes);
}
inline char* swizzled_place(unsigned address, unsigned row) {
  return shared_start + (address ^ (address >> 7) % (row / 16) << 4);
}

struct Barrier { int bytes; unsigned char phase, left, arrivals; };
inline Barrier* barrier_at(unsigned address) { return (Barrier*)(shared_start + address); }
inline void count_off(unsigned address, int arrivals, int bytes) {
  Barrier& barrier = *barrier_at(address);
  if (barrier.left < arrivals) abort();
  barrier.left -= arrivals, barrier.bytes -= bytes;
  if (!barrier.left && !barrier.bytes) barrier.phase ^= 1, barrier.left = barrier.arrivals;
}

struct EmulatedMap {
  const char* address;
  int item, rounds, row, pixels, pitch, images, channels, height, width, first[2], last[2], stride[2];
};
// Returns the bytes that it has written.
inline int tma_im2col(unsigned target, const void* map, int channel, int left, int top, int image,
                      int across, int down) {
  const EmulatedMap& m = *(const EmulatedMap*)map;
  for (int pixel = 0; pixel < m.pixels; ++pixel) {
    const int h = top + down, w = left + across;
    const bool inside = image < m.images && h >= 0 && h < m.height && w >= 0 && w < m.width;
    for (int i = 0; i < m.row / m.item; ++i) {
      unsigned bits = 0;
      const size_t cell = (((size_t)image * m.height + h) * m.width + w) * m.pitch + channel + i;
      if (inside && channel + i < m.channels) memcpy(&bits, m.address + cell * m.item, m.item);
      if (m.rounds) bits = bits + 0x1000 & ~0x1fff;
      memcpy(swizzled_place(target + pixel * m.row + i * m.item, m.row), &bits, m.item);
    }
    if ((left += m.stride[1]) < m.width + m.last[1]) continue;
    left = m.first[1];
    if ((top += m.stride[0]) >= m.height + m.last[0]) top = m.first[0], ++image;
  }
  return m.pixels * m.row;
}

template <typename E> inline void read_row(float* values, unsigned long long matrix, int line) {
  const unsigned row = 256 >> (matrix >> 62), between = (matrix >> 32 & 0x3fff) * 16;
  const unsigned start = (matrix & 0x3fff) * 16 + line / 8 * between + line % 8 * row;
  for (int k = 0; k < 32 / sizeof(E); ++k) {
    values[k] = *(const E*)swizzled_place(start + k * sizeof(E), row);
    if (sizeof(E) == 4) values[k] = __uint_as_float(__float_as_uint(values[k]) & ~0x1fff);
  }
}
// The left operand is the matrix `a`, or else in the warp's `registers`.
template <typename E, int COLUMNS>
inline void wgmma(float* sums, unsigned long long a, const unsigned* registers, unsigned long long b) {
  float left[2][16], right[16];
  const int line = my_thread % 32 / 4;
  if constexpr (sizeof(E) == 2) if (registers) {
    struct Fragments { unsigned a[4]; };
    const Fragments* lanes = from_warp(*(const Fragments*)registers);
    for (int i = 0; i < 32; ++i)
      left[i / 16][i % 16] = half_of<E>(lanes[4 * line + i % 8 / 2].a[i % 16 / 8 * 2 + i / 16], i % 2);
  }
  for (int half = 0; half < 2 && !registers; ++half)
    read_row<E>(left[half], a, my_thread % 128 / 32 * 16 + half * 8 + line);
  for (int i = 0; i < COLUMNS / 4; ++i) {
    read_row<E>(right, b, i / 2 * 8 + my_thread % 4 * 2 + i % 2);
    for (int half = 0; half < 2; ++half)
      for (int k = 0; k < 32 / sizeof(E); ++k) sums[i / 2 * 4 + half * 2 + i % 2] += left[half][k] * right[k];
  }
}
