// A score and a label for each box, by its best class; or with MULTI_LABEL for each of its classes.
enum Head { cells, anchors, end2end };

__global__ void score(const float* predictions, float* scores, int* labels, int boxes, int columns,
                      int classes) {
  int each = MULTI_LABEL ? classes : 1;
  Index n = blockIdx.y, at = thread_index();
  if (at >= (Index)boxes * each) return;
  Index box = at / each;
  const float* own = predictions + n * boxes * columns + (HEAD == cells ? box : box * columns);
  auto column = [&](int c) { return own[HEAD == cells ? (Index)c * boxes : c]; };

  constexpr int start = HEAD == anchors ? 5 : 4;
  int label = at % each;
  float best = column(start + label);
  if (HEAD == end2end) {
    label = column(5);
  } else if (!MULTI_LABEL) {
#pragma unroll 16
    for (int c = 1; c < classes; ++c)
      if (float value = column(start + c); value > best) best = value, label = c;
  }
  scores[n * boxes * each + at] = HEAD == anchors ? best * column(4) : best;
  labels[n * boxes * each + at] = label;
}
