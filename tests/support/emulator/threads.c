// Runs a kernel's blocks one after another, and a block's threads as coroutines.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 17, BLOCK = MOST_THREADS / 32 };

typedef struct { unsigned x, y, z; } Three;
Three threadIdx, blockIdx, blockDim, gridDim;
unsigned my_thread;

static jmp_buf scheduler, places[MOST_THREADS];
static char made[MOST_THREADS], running[MOST_THREADS];
static void (*body)(void**);
static void** arguments;
// One for each warp, and then the block's.
static struct { unsigned alive, arrived, round; } barriers[BLOCK + 1];

void give_way(void) {
  if (!_setjmp(places[my_thread])) _longjmp(scheduler, 1);
}

static void open_if_full(int which) {
  if (barriers[which].arrived == barriers[which].alive)
    barriers[which].arrived = 0, barriers[which].round++;
}

void meet(int whole_block) {
  const int which = whole_block ? BLOCK : my_thread / 32;
  const unsigned round = barriers[which].round;
  barriers[which].arrived++;
  open_if_full(which);
  while (barriers[which].round == round) give_way();
}

static void live(void) {
  for (;; give_way()) {
    body(arguments);
    running[my_thread] = 0;
    barriers[my_thread / 32].alive--, open_if_full(my_thread / 32);
    barriers[BLOCK].alive--, open_if_full(BLOCK);
  }
}

static void resume(unsigned thread) {
  my_thread = thread;
  threadIdx = (Three){thread % blockDim.x, thread / blockDim.x % blockDim.y,
                      thread / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (made[thread]) _longjmp(places[thread], 1);
  ucontext_t start;
  made[thread] = 1;
  getcontext(&start);
  start.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
  makecontext(&start, live, 0);
  setcontext(&start);
}

void run_grid(void (*kernel)(void**), void** given, const Three* sizes) {
  body = kernel, arguments = given, gridDim = sizes[0], blockDim = sizes[1];
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        for (unsigned t = 0; t < threads; ++t)
          running[t] = 1, barriers[t / 32].alive++, barriers[BLOCK].alive++;
        while (barriers[BLOCK].alive)
          for (unsigned t = 0; t < threads; ++t)
            if (running[t]) resume(t);
      }
}
