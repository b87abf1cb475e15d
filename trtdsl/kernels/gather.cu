// Tiles of x (n, channels, depth, height, width), with zeros beyond its ends. A row of `places` is
// an item and the three starts.
__global__ void gather(const float* x, const int* places, float* tiles, int channels, int depth,
                       int height, int width, int tile_depth, int tile_height, int tile_width) {
  auto [plane, row, column] = pixel();
  if (row >= tile_height || column >= tile_width) return;
  Index tile = plane / tile_depth;
  const int* place = places + 4 * tile;
  int slice = plane % tile_depth, k = place[1] + slice, j = place[2] + row, i = place[3] + column;
  for (Index c = 0; c < channels; ++c)
    tiles[(((tile * channels + c) * tile_depth + slice) * tile_height + row) * tile_width + column] =
        k < depth && j < height && i < width
            ? x[((((Index)place[0] * channels + c) * depth + k) * height + j) * width + i]
            : 0.f;
}
