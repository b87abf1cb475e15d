// Greedy NMS, and the way back from the canvas to the frame. One block of 1024 serves an image.
enum Head { cells, anchors, end2end };
enum Task { detect, segment, pose, obb };
constexpr int THREADS = 1024, MOST = 3840, EACH = (MOST + THREADS - 1) / THREADS, NONE = 1 << 30;

// A higher score is a higher key, and of equal scores the earlier. Scores are positive.
using Key = unsigned long long;
__device__ inline Key key_of(float score, int at) { return (Key)__float_as_uint(score) << 32 | ~(unsigned)at; }
__device__ inline int place_of(Key key) { return ~(unsigned)key; }

// Left, top, right and bottom; or the centre, the size and the angle.
struct Box { float a, b, c, d, angle; };

__device__ inline float iou(Box p, Box q) {
  float common = fmaxf(fminf(p.c, q.c) - fmaxf(p.a, q.a), 0.f) * fmaxf(fminf(p.d, q.d) - fmaxf(p.b, q.b), 0.f);
  return common / (__fmul_rn(p.c - p.a, p.d - p.b) + __fmul_rn(q.c - q.a, q.d - q.b) - common);
}

__device__ inline float prob_iou(Box p, Box q) {
  float xx = 0, yy = 0, xy = 0, dx = p.a - q.a, dy = p.b - q.b;
  auto add = [&](Box box) {
    float c = cosf(box.angle), s = sinf(box.angle), u = box.c * box.c / 12, v = box.d * box.d / 12;
    xx += u * c * c + v * s * s, yy += u * s * s + v * c * c, xy += (u - v) * c * s;
  };
  add(p), add(q);
  float spread = xx * yy - xy * xy + 1e-7f;
  float apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (4 * spread);
  float unlike = logf(spread / (4 * (p.c * p.d / 12) * (q.c * q.d / 12) + 1e-7f)) / 2;
  return 1 - sqrtf(1 - expf(-fminf(fmaxf(apart + unlike, 1e-7f), 100.f)));
}

// Puts the keys from `least` up into `keys`, in no order, and returns how many there were.
__device__ int collect(const float* scores, int size, float threshold, Key least, Key* keys) {
  __shared__ int count;
  __syncthreads();
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
#pragma unroll 8
  for (int at = threadIdx.x; at < size; at += THREADS)
    if (float score = scores[at]; score > threshold && key_of(score, at) >= least)
      if (int slot = atomicAdd(&count, 1); slot < MOST) keys[slot] = key_of(score, at);
  __syncthreads();
  return count;
}

// A key that just `wanted` reach, found a byte at a time.
__device__ Key cutoff(const float* scores, int size, float threshold, int wanted) {
  __shared__ int counts[256];
  Key found = 0;
  for (int shift = 56;; shift -= 8) {
    __syncthreads();
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 8
    for (int at = threadIdx.x; at < size; at += THREADS)
      if (float score = scores[at]; score > threshold && (key_of(score, at) ^ found) >> shift < 256)
        atomicAdd(&counts[key_of(score, at) >> shift & 255], 1);
    __syncthreads();
    int byte = 255;
    while (counts[byte] < wanted) wanted -= counts[byte--];
    found |= (Key)byte << shift;
    if (counts[byte] == wanted) return found;
  }
}

__global__ void __launch_bounds__(1024) objects(
    const float* predictions, const float* all_scores, const int* all_labels, float* scores,
    int* labels, float* boxes, int* counts, bool* complete,
#if HAS_REST
    float* rest,
#endif
    int size, int each, int columns, int rest_start, int point_size, int max_count, int candidates,
    int height, int width, int top, int left, int gain_height, int gain_width,
    float score_threshold, float iou_threshold) {
  __shared__ Key keys[MOST];
  __shared__ int kept[MOST];  // for each object: its rank, and below that its slot in `keys`
  Index n = blockIdx.x;
  predictions += n * (size / each) * columns, all_scores += n * size, all_labels += n * size;
  auto column = [&](int at, int c) {
    return predictions[HEAD == cells ? (Index)c * (size / each) + at / each : (Index)(at / each) * columns + c];
  };
  auto box_at = [&](int at) -> Box {
    float a = column(at, 0), b = column(at, 1), c = column(at, 2), d = column(at, 3);
    if (TASK == obb) return {a, b, c, d, column(at, rest_start)};
    return HEAD == end2end ? Box{a, b, c, d, 0} : Box{a - c / 2, b - d / 2, a + c / 2, b + d / 2, 0};
  };

  int count = 0, passed = 0;
  if (HEAD == end2end) {
    count = collect(all_scores, max_count, score_threshold, 0, keys);
  } else {
    int taken = passed = collect(all_scores, size, score_threshold, 0, keys);
    if (passed > candidates) {
      Key least = cutoff(all_scores, size, score_threshold, candidates);
      taken = collect(all_scores, size, score_threshold, least, keys);
    }
    Box own[EACH];
    int own_labels[EACH], ranks[EACH];
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      int slot = i * THREADS + threadIdx.x, rank = 0;
      ranks[i] = NONE;
      if (slot >= taken) continue;
      Key key = keys[slot];
      for (int other = 0; other < taken; ++other) rank += keys[other] > key;
      ranks[i] = rank << 12 | slot, kept[slot] = NONE;
      own[i] = box_at(place_of(key)), own_labels[i] = all_labels[place_of(key)];
    }
    __syncthreads();
    for (; count < min(max_count, taken); ++count) {
      int best = NONE;
#pragma unroll
      for (int i = 0; i < EACH; ++i) best = min(best, ranks[i]);
      if (best < NONE) atomicMin(&kept[count], best);
      __syncthreads();
      if (kept[count] == NONE) break;
      if (best == NONE) continue;
      int at = place_of(keys[kept[count] & 4095]), label = all_labels[at];
      Box winner = box_at(at);
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        if (ranks[i] == NONE || (BY_CLASS && own_labels[i] != label)) continue;
        float overlap = TASK == obb ? prob_iou(winner, own[i]) : iou(winner, own[i]);
        if (ranks[i] == kept[count] || overlap > iou_threshold) ranks[i] = NONE;
      }
    }
  }
  if (threadIdx.x == 0) counts[n] = count, complete[n] = passed <= candidates || count == max_count;

  float gains[] = {(float)gain_width / width, (float)gain_height / height};
  if (KEEPS_RATIO) gains[0] = gains[1] = fminf(gains[0], gains[1]);
  auto back = [&](float value, int axis, bool clips) {
    value = (value - (axis ? top : left)) / (axis ? gains[1] : gains[0]);
    return clips ? fminf(fmaxf(value, 0.f), axis ? height : width) : value;
  };
  auto place = [&](int row) { return HEAD == end2end ? row : place_of(keys[kept[row] & 4095]); };
  for (int row = threadIdx.x; row < max_count; row += THREADS) {
    Index to = n * max_count + row;
    Box box = row < count ? box_at(place(row)) : Box{};
    scores[to] = row < count ? all_scores[place(row)] : 0;
    labels[to] = row < count ? all_labels[place(row)] : 0;
    boxes[4 * to] = back(box.a, 0, CLIPS), boxes[4 * to + 1] = back(box.b, 1, CLIPS);
    boxes[4 * to + 2] = TASK == obb ? box.c / gains[0] : back(box.c, 0, CLIPS);
    boxes[4 * to + 3] = TASK == obb ? box.d / gains[1] : back(box.d, 1, CLIPS);
  }
#if HAS_REST
  int more = TASK == obb ? 1 : columns - rest_start;
  for (int at = threadIdx.x; at < max_count * more; at += THREADS) {
    int row = at / more, c = at % more;
    float value = row < count ? column(place(row), rest_start + c) : 0;
    bool is_position = TASK == pose && c % point_size < 2;
    rest[n * max_count * more + at] = is_position ? back(value, c % point_size, true) : value;
  }
#endif
}
