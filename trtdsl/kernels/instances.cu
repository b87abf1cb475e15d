// Each object's mask in a window of the frame: its mix of the prototypes, which cover the canvas.
__global__ void instances(const float* prototypes, const float* objects, bool* masks, int count,
                          int cells_down, int cells_across, int window_height, int window_width,
                          int height, int width, int canvas_height, int canvas_width,
                          int inner_height, int inner_width, int top, int left) {
  auto [n, row, column] = pixel();
  if (row >= window_height || column >= window_width) return;
  const float* own = objects + n * (2 + count);  // the window's top and left, and then the weights
  auto in_cells = [](float at, int frame, int inner, int margin, int canvas, int cells) {
    return tap_at(((at + 0.5f) * inner / frame + margin) * cells / canvas - 0.5f, cells);
  };
  Tap rows = in_cells(own[0] + row, height, inner_height, top, canvas_height, cells_down);
  Tap columns = in_cells(own[1] + column, width, inner_width, left, canvas_width, cells_across);
  float logit = bilinear(rows, columns, [&](int y, int x) {
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < count; ++i)
      sum += own[2 + i] * prototypes[(i * cells_down + y) * cells_across + x];
    return sum;
  });
  masks[(n * window_height + row) * window_width + column] = logit > 0;
}
