// A sparse matrix times a vector
//
// Write y = A x, where A is the CSR matrix of values, indices and indptr. A row may be empty, or
// far longer than a warp.
//
// Launch: one warp for each row.
//
// Budget: global memory may move 2 times the bytes of the arrays. No atomics. The lanes may be
// idle for half of the time.
//
// Read: chapter 13.
//
// [hint] The vector has no columns to share out, so let the lanes take neighboring entries.
// [hint] Each lane then has a part of the sum. Add the parts with shuffles.

extern "C" __global__ void spmv(const float* values, const int* indices, const int* indptr,
                                const float* x, float* y) {
  // [solution]
  const int row = blockIdx.x, end = indptr[row + 1];
  float sum = 0;
  for (int entry = indptr[row] + threadIdx.x; entry < end; entry += 32) {
    sum += values[entry] * x[indices[entry]];
  }
  for (int flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(0xffffffff, sum, flip);
  if (threadIdx.x == 0) y[row] = sum;
  // [stub] // Your code goes here.
  // [/solution]
}
