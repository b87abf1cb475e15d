// A frame as a decoder leaves it, to three bytes for each pixel, turned as its EXIF code says.
enum Form { rgb, bgr, grey, nv12, i420 };

__device__ inline Byte rounded(int value) { return min(max((value + 32768) >> 16, 0), 255); }

// height and width are those of the frame as it is stored.
__global__ void upright(const Byte* frames, Byte* result, int height, int width, int black,
                        int gain, int red_v, int green_u, int green_v, int blue_u) {
  auto [n, row, column] = pixel();
  int rows = SWAPS_AXES ? width : height, columns = SWAPS_AXES ? height : width;
  if (row >= rows || column >= columns) return;
  int y = SWAPS_AXES ? column : row, x = SWAPS_AXES ? row : column;
  if (FLIPS_ROWS) y = height - 1 - y;
  if (FLIPS_COLUMNS) x = width - 1 - x;

  Index area = (Index)height * width, at = (Index)y * width + x;
  Byte red, green, blue;
  if (FORM == grey) {
    red = green = blue = frames[n * area + at];
  } else if (FORM == rgb || FORM == bgr) {
    const Byte* own = frames + (n * area + at) * 3;
    red = own[FORM == bgr ? 2 : 0], green = own[1], blue = own[FORM == bgr ? 0 : 2];
  } else {
    const Byte* luma = frames + n * area * 3 / 2;
    Index cell = (Index)(y / 2) * (width / 2) + x / 2;
    int u = luma[area + (FORM == nv12 ? 2 * cell : cell)] - 128;
    int v = luma[area + (FORM == nv12 ? 2 * cell + 1 : area / 4 + cell)] - 128;
    int light = max(luma[at] - black, 0) * gain;
    red = rounded(light + red_v * v);
    green = rounded(light + green_u * u + green_v * v);
    blue = rounded(light + blue_u * u);
  }
  Byte* own = result + (n * area + (Index)row * columns + column) * 3;
  own[0] = TO_BGR ? blue : red, own[1] = green, own[2] = TO_BGR ? red : blue;
}
