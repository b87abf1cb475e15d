// Frames (n, height, width, 3) to a model's input. The frame is resized to `inner`, at (top, left)
// on a canvas of the grey `fill`. That is normalised, and padded with zeros to the size `fed`.
enum Filter { plain, fixed_point, antialiased_square };

// OpenCV's weights have 11 bits. It keeps 7 fractional bits of each row and 2 of each product.
template <class Read>
__device__ float as_opencv(Tap rows, Tap columns, Read read) {
  float down = rintf(rows.share * 2048) / 2048;
  columns.share = rintf(columns.share * 2048) / 2048;
  auto part = [&](int y, float weight) {
    float row = linear(columns, [&](int x) { return read(y, x); });
    return floorf(floorf(row * 128) * weight / 32);
  };
  return floorf((part(rows.first, 1 - down) + part(rows.second, down) + 2) / 4);
}

// A triangle that widens as the image shrinks.
template <class Read>
__device__ float antialiased(int at, int from, int to, Read read) {
  float scale = (float)from / to, reach = fmaxf(scale, 1.f), centre = scale * (at + 0.5f);
  float sum = 0, total = 0;
  int end = min(int(centre + reach + 0.5f), from);
  for (int i = max(int(centre - reach + 0.5f), 0); i < end; ++i) {
    float weight = fmaxf(1 - fabsf(i + 0.5f - centre) / reach, 0.f);
    sum += weight * read(i), total += weight;
  }
  return sum / total;
}

__global__ void prepare(const Byte* frames, float* result, int height, int width, int fed_height,
                        int fed_width, int canvas_height, int canvas_width, int inner_height,
                        int inner_width, int top, int left, float fill, float scale0, float scale1,
                        float scale2, float shift0, float shift1, float shift2) {
  auto [n, row, column] = pixel();
  if (row >= fed_height || column >= fed_width) return;
  int down = row - top, across = column - left;
  float colours[3] = {fill, fill, fill};
  if (down >= 0 && down < inner_height && across >= 0 && across < inner_width) {
    Tap rows = tap(down, height, inner_height), columns = tap(across, width, inner_width);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const Byte* plane = frames + n * height * width * 3 + (IS_BGR ? 2 - c : c);
      auto read = [&](int y, int x) -> float { return plane[((Index)y * width + x) * 3]; };
      if (FILTER == antialiased_square) {
        int side = min(height, width);
        colours[c] = antialiased(down, side, inner_height, [&](int y) {
          return antialiased(across, side, inner_width, [&](int x) {
            return read(y + (height - side) / 2, x + (width - side) / 2);
          });
        });
      } else {
        colours[c] = FILTER == plain ? bilinear(rows, columns, read) : as_opencv(rows, columns, read);
      }
    }
  }
  if (CHANNELS == 1) colours[0] = 0.299f * colours[0] + 0.587f * colours[1] + 0.114f * colours[2];
  float scales[] = {scale0, scale1, scale2}, shifts[] = {shift0, shift1, shift2};
  bool is_padding = row >= canvas_height || column >= canvas_width;
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c)
    result[((n * CHANNELS + c) * fed_height + row) * fed_width + column] =
        is_padding ? 0.f : colours[c] * scales[c] + shifts[c];
}
