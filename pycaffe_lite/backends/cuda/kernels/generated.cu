// The frame of every generated kernel. generate.py gives the defines. Reference: the layers' own code.
// Layout:   the elements are `rows` x `packs`. A thread keeps one pack of V elements and walks down
//           the rows, so what depends on the pack alone, such as a channel's scale, is worked out
//           once. Sizes, strides and settings are all in `numbers`: other ones need no new kernel.
// Writes:   BODY stores elements, and adds to SUMS reductions along the rows. FINISH stores a block's
//           share of each as row blockIdx.y of its target.

struct Numbers {
  u32 at[COUNT];
};

#define INTEGER(i) ((int)numbers.at[i])
#define REAL(i) __uint_as_float(numbers.at[i])
#define QUOTIENT(n, i) ((int)((__umulhi(n, numbers.at[i]) + (u32)(n)) >> numbers.at[i + 1]))
#define EACH_LANE UNROLLED for (int i = 0; i < V; ++i)
#define EACH_TOTAL UNROLLED for (int i = 0; i < TOTALS; ++i)

struct Thread {
  int pack, line, lines, apart;  // `apart` is the distance to the thread of the next line
  bool is_real;
};

template <typename Combine>
INLINE void store_total(const Thread& me, float (&sums)[V], float* target, int packs, Combine combine) {
  constexpr int TOTALS = ALONG_ROWS ? 1 : V;
  __shared__ float all[TOTALS][THREADS];
  UNROLLED for (int i = TOTALS; i < V; ++i) sums[0] = combine(sums[0], sums[i]);
  __syncthreads();
  EACH_TOTAL all[i][threadIdx.x] = sums[i];
  for (int step = THREADS / 2; step; step /= 2) {
    if (step >= me.lines) continue;
    __syncthreads();
    if (me.line < step && me.line + step < me.lines)
      EACH_TOTAL all[i][threadIdx.x] = sums[i] = combine(sums[i], all[i][threadIdx.x + step * me.apart]);
  }
  if (me.is_real && !me.line) EACH_TOTAL target[(blockIdx.y * packs + me.pack) * TOTALS + i] = sums[i];
}

#if defined(KERNEL_generated)
// A block has `lanes` packs. With ALONG_ROWS, neighbouring threads take neighbouring rows, and the
// V elements are a row's, so they add up to one total.
KERNEL __launch_bounds__(THREADS)
generated(PARAMETERS, int rows, int packs, int lanes, Numbers numbers) {
  let_later_kernels_start();  // to start early itself, it would have to give up __restrict__
  const int lines = blockDim.x / lanes, thread = threadIdx.x;
  const int pack = blockIdx.x * lanes + (ALONG_ROWS ? thread / lines : thread % lanes);
  const Thread me = {pack, ALONG_ROWS ? thread % lines : thread / lanes, lines,
                     ALONG_ROWS ? 1 : lanes, pack < packs};
  START
  if (me.is_real) {
    _Pragma("unroll 2")
    for (u32 next = blockIdx.y * lines + me.line; next < rows; next += gridDim.y * lines) {
      const int row = next;
      BODY
    }
  }
  FINISH
}
#endif
