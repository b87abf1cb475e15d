using Index = long long;
using Byte = unsigned char;

__device__ inline Index thread_index() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

struct Pixel { Index n; int y, x; };

__device__ inline Pixel pixel() {
  return {blockIdx.z, int(blockIdx.y * blockDim.y + threadIdx.y),
          int(blockIdx.x * blockDim.x + threadIdx.x)};
}

// Two neighbours along an axis, and the share of the second.
struct Tap { int first, second; float share; };

__device__ inline Tap tap_at(float place, int size) {
  place = fminf(fmaxf(place, 0.f), size - 1.f);
  int first = (int)place;
  return {first, min(first + 1, size - 1), place - first};
}

// A linear resize without align_corners. The product is rounded by itself, as in the plain forms.
__device__ inline Tap tap(int at, int from, int to) {
  return tap_at(__fmul_rn(at + 0.5f, (float)from / to) - 0.5f, from);
}

template <class Read>
__device__ inline float linear(Tap tap, Read read) {
  float first = read(tap.first);
  return tap.share == 0.f ? first : first + (read(tap.second) - first) * tap.share;
}

template <class Read>
__device__ inline float bilinear(Tap rows, Tap columns, Read read) {
  return linear(rows, [&](int y) { return linear(columns, [&](int x) { return read(y, x); }); });
}
