// A model's maps (n, channels, made) to a mask or an image. They are stretched to the size `whole`,
// or else centred on it, with their border repeated. The part `wanted` of that is resized.
__global__ void dense(const float* maps, RESULT* result, int channels, int made_height,
                      int made_width, int whole_height, int whole_width, int wanted_height,
                      int wanted_width, int height, int width, float threshold, float scale0,
                      float scale1, float scale2, float shift0, float shift1, float shift2) {
  auto [n, row, column] = pixel();
  if (row >= height || column >= width) return;
  auto in_made = [](int at, int made, int whole) {
    if (IS_STRETCHED) return tap(at, made, whole);
    int nearest = min(max(at - (whole - made) / 2, 0), made - 1);
    return Tap{nearest, nearest, 0.f};
  };
  Tap rows = tap(row, wanted_height, height), columns = tap(column, wanted_width, width);
  const float* own = maps + n * channels * made_height * made_width;
  auto value = [&](int c) {
    const float* map = own + (Index)c * made_height * made_width;
    return bilinear(rows, columns, [&](int y, int x) {
      return bilinear(in_made(y, made_height, whole_height), in_made(x, made_width, whole_width),
                      [&](int i, int j) { return map[(Index)i * made_width + j]; });
    });
  };

  Index at = (n * height + row) * width + column;
  if (IS_IMAGE) {
    float scales[] = {scale0, scale1, scale2}, shifts[] = {shift0, shift1, shift2};
#pragma unroll
    for (int c = 0; c < 3; ++c)
      if (c < channels)
        result[at * channels + c] = rintf(fminf(fmaxf(value(c) * scales[c] + shifts[c], 0.f), 255.f));
    return;
  }
  float best = value(0);
  int label = channels == 1 && best > threshold;
  for (int c = 1; c < channels; ++c)
    if (float score = value(c); score > best) best = score, label = c;
  result[at] = label;
}
