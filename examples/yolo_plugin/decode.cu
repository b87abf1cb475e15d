#include "decode.h"

namespace {

__global__ void decodeKernel(float const* map, float* rows, size_t size, int columns, int height,
                             int width, Settings settings) {
    size_t const at = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (at >= size) return;
    int const cells = height * width, column = at % columns, cell = at / columns % cells;
    size_t const plane = at / columns / cells;  // of an image and an anchor
    float value = 1 / (1 + expf(-map[(plane * columns + column) * cells + cell]));
    if (column < 2) {
        value = (2 * value - 0.5f + (column ? cell / width : cell % width)) * settings.stride;
    } else if (column < 4) {
        value = 4 * value * value * settings.anchors[plane % settings.count * 2 + column - 2];
    }
    rows[at] = value;
}

}  // namespace

cudaError_t decode(float const* map, float* rows, int batch, int channels, int height, int width,
                   Settings const& settings, cudaStream_t stream) {
    size_t const size = size_t{1} * batch * channels * height * width;
    decodeKernel<<<(size + 255) / 256, 256, 0, stream>>>(map, rows, size, channels / settings.count,
                                                         height, width, settings);
    return cudaGetLastError();
}
