// One step of an LSTM's cell, between the products with W_h. Reference: layers/lstm.py.
// Layout:   gates and dz are [streams, 4, size] in the order i, f, o, g; cont is [streams]; the
//           rest are [streams, size]. The `next_` arguments are null at the last step.
// Writes:   forward turns `gates` from z into the activations; backward updates `dc` in place.
// Launch:   one thread a unit; ops/lstm.py. Cost: the launch, since a step's arrays are tiny.

#if defined(KERNEL_lstm_forward)
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

KERNEL lstm_forward(float* gates, const float* cont, const float* c_before, float* c, float* h,
                    const float* next_cont, float* next_h_in, int count, int size) {
  const int index = thread_index(), stream = index / size;
  if (index >= count) return;
  float* z = gates + (size_t)stream * 4 * size + index % size;
  const float i = sigmoid(z[0]), f = sigmoid(z[size]), o = sigmoid(z[2 * size]);
  const float g = tanhf(z[3 * size]);
  const float cell = cont[stream] * f * c_before[index] + i * g, out = o * tanhf(cell);
  z[0] = i, z[size] = f, z[2 * size] = o, z[3 * size] = g;
  c[index] = cell;
  h[index] = out;
  if (next_cont) next_h_in[index] = next_cont[stream] * out;
}
#endif

#if defined(KERNEL_lstm_backward)
// `dh_in` is the gradient at the next step's cont * h, or at the last step that at h itself.
KERNEL lstm_backward(const float* gates, const float* cont, const float* c_before, const float* c,
                     const float* dy, const float* next_cont, const float* dh_in, float* dc,
                     float* dz, int count, int size) {
  const int index = thread_index(), stream = index / size;
  if (index >= count) return;
  const size_t at = (size_t)stream * 4 * size + index % size;
  const float i = gates[at], f = gates[at + size], o = gates[at + 2 * size];
  const float g = gates[at + 3 * size], squashed = tanhf(c[index]), before = c_before[index];
  const float dh = dy[index] + dh_in[index] * (next_cont ? next_cont[stream] : 1.f);
  const float dcell = dc[index] + dh * o * (1 - squashed * squashed);
  const float dbefore = dcell * cont[stream] * f;
  dz[at] = dcell * g * i * (1 - i);
  dz[at + size] = dbefore * before * (1 - f);
  dz[at + 2 * size] = dh * squashed * o * (1 - o);
  dz[at + 3 * size] = dcell * i * (1 - g * g);
  dc[index] = dbefore;
}
#endif
