// YOLOv5's decoding of one map: (n, anchors * columns, h, w) to (n, anchors * h * w, columns).
#pragma once

#include <cuda_runtime_api.h>

constexpr int maxAnchors = 8;

struct Settings {
    float stride;
    int count;
    float anchors[2 * maxAnchors];  // the width and height of each, in pixels
};

cudaError_t decode(float const* map, float* rows, int batch, int channels, int height, int width,
                   Settings const& settings, cudaStream_t stream);
