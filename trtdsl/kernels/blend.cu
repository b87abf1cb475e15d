// Adds a tile's result, resized from `made` to the tile's size, at its place in the total. `shares`
// has its weights along the three axes, one after another.
__global__ void blend(const float*, const float* y, const int* place, const float* shares,
                      float* total, int channels, int depth, int height, int width, int tile_depth,
                      int tile_height, int tile_width, int made_depth, int made_height,
                      int made_width) {
  auto [slice, row, column] = pixel();
  int k = place[1] + slice, j = place[2] + row, i = place[3] + column;
  if (row >= tile_height || column >= tile_width || k >= depth || j >= height || i >= width) return;
  float share = shares[slice] * shares[tile_depth + row] * shares[tile_depth + tile_height + column];
  Tap slices = tap(slice, made_depth, tile_depth), rows = tap(row, made_height, tile_height),
      columns = tap(column, made_width, tile_width);
  for (Index c = 0; c < channels; ++c) {
    float value = linear(slices, [&](int z) {
      const float* plane = y + (c * made_depth + z) * made_height * made_width;
      return bilinear(rows, columns, [&](int a, int b) { return plane[(Index)a * made_width + b]; });
    });
    total[((((Index)place[0] * channels + c) * depth + k) * height + j) * width + i] += share * value;
  }
}
