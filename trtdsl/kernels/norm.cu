// Instance or group norm of a channels-last map in FP16, in three kernels. Each thread keeps to the
// same channels, 8 at a time. The sums are of the distance from a pivot, so a large mean cancels nothing.
#include <cuda_fp16.h>

struct alignas(16) Eight { __half at[8]; };
// The channels come round again after LANES threads.
constexpr int THREADS = 256 / LANES * LANES, WIDTH = CHANNELS / GROUPS;

__device__ inline float pivot(const __half* x, Index n, int pixels, int centre, int channel) {
  return x[(n * pixels + centre) * CHANNELS + channel / WIDTH * WIDTH];
}

// A block takes `chunk` pixels. The result is (n, chunks, 2, channels).
__global__ void norm_sums(const __half* x, float* sums, int pixels, int centre, int chunk) {
  __shared__ float shared[2][THREADS * 8];
  Index n = blockIdx.y, start = (Index)blockIdx.x * chunk;
  const Eight* own = (const Eight*)(x + (n * pixels + start) * CHANNELS);
  int count = min(chunk, int(pixels - start)) * CHANNELS / 8;
  float pivots[8], first[8] = {}, second[8] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i)
    pivots[i] = pivot(x, n, pixels, centre, (threadIdx.x * 8 + i) % CHANNELS);
#pragma unroll 4
  for (int at = threadIdx.x; at < count; at += THREADS) {
    Eight values = own[at];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float distance = (float)values.at[i] - pivots[i];
      first[i] += distance, second[i] += distance * distance;
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i)
    shared[0][threadIdx.x * 8 + i] = first[i], shared[1][threadIdx.x * 8 + i] = second[i];
  __syncthreads();
  for (int at = threadIdx.x; at < 2 * CHANNELS; at += THREADS) {
    float sum = 0;
    for (int i = at % CHANNELS; i < THREADS * 8; i += CHANNELS) sum += shared[at / CHANNELS][i];
    sums[(n * gridDim.x + blockIdx.x) * 2 * CHANNELS + at] = sum;
  }
}

// A block of 128 takes a group. `affine` is the weights, then the biases, and so is the result.
__global__ void norm_factors(const __half* x, const float* sums, const float* affine, float* factors,
                             int pixels, int centre, int chunks, float eps) {
  __shared__ float first[128], second[128];
  Index n = blockIdx.y;
  int own = threadIdx.x, start = blockIdx.x * WIDTH;
  float a = 0, b = 0;
#pragma unroll 4
  for (int at = own; at < chunks * WIDTH; at += 128) {
    const float* row = sums + (n * chunks + at / WIDTH) * 2 * CHANNELS + start + at % WIDTH;
    a += row[0], b += row[CHANNELS];
  }
  first[own] = a, second[own] = b;
  for (int half = 64; __syncthreads(), half; half /= 2)
    if (own < half) first[own] += first[own + half], second[own] += second[own + half];
  float count = (float)pixels * WIDTH, mean = first[0] / count;
  float inverse = rsqrtf(fmaxf(second[0] / count - mean * mean, 0.f) + eps);
  for (int c = start + own; c < start + WIDTH; c += 128) {
    float scale = factors[n * 2 * CHANNELS + c] = affine[c] * inverse;
    factors[(n * 2 + 1) * CHANNELS + c] =
        affine[CHANNELS + c] - (mean + pivot(x, n, pixels, centre, c)) * scale;
  }
}

// Backwards through each chunk, whose end is still in the cache. `slopes` are those below zero.
__global__ void norm_apply(const __half* x, const float* factors, const float* slopes,
#if ADDS
                           const __half* other,
#endif
                           __half* y, int pixels, int chunk) {
  Index n = blockIdx.y, start = (Index)blockIdx.x * chunk;
  Index base = (n * pixels + start) * CHANNELS / 8;
  int count = min(chunk, int(pixels - start)) * CHANNELS / 8;
  float scales[8], shifts[8], own_slopes[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    int channel = ((LANES - 1 - threadIdx.x % LANES) * 8 + i) % CHANNELS;
    scales[i] = factors[n * 2 * CHANNELS + channel];
    shifts[i] = factors[(n * 2 + 1) * CHANNELS + channel];
    own_slopes[i] = slopes[channel];
  }
  constexpr int AHEAD = 4;
  for (int last = count - 1 - threadIdx.x; last >= 0; last -= AHEAD * THREADS) {
    Eight values[AHEAD], added[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) {
      if (last < k * THREADS) break;
      values[k] = ((const Eight*)x)[base + last - k * THREADS];
#if ADDS
      added[k] = ((const Eight*)other)[base + last - k * THREADS];
#endif
    }
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) {
      if (last < k * THREADS) break;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float value = (float)values[k].at[i] * scales[i] + shifts[i];
        if (ADDS) value += (float)added[k].at[i];
        values[k].at[i] = value < 0 ? value * own_slopes[i] : value;
      }
      ((Eight*)y)[base + last - k * THREADS] = values[k];
    }
  }
}
