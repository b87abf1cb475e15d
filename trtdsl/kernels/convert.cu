// Another type, and (n, rows, columns) as (n, columns, rows).
#if HAS_HALVES
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

__global__ void convert(const FROM* x, TO* result, int n, int rows, int columns) {
  Index at = thread_index(), area = (Index)rows * columns, within = at % area;
  if (at < n * area) result[at] = (TO)(float)x[at - within + within % rows * columns + within / rows];
}
