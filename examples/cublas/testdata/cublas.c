// A stand-in for cuBLAS, to go with the fake driver, whose device memory is the C heap.
#include <stdlib.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7 };

typedef struct { void *stream; } context;

int cublasCreate_v2(context **handle) {
  *handle = calloc(1, sizeof **handle);
  return SUCCESS;
}

int cublasDestroy_v2(context *handle) {
  free(handle);
  return SUCCESS;
}

int cublasSetStream_v2(context *handle, void *stream) {
  handle->stream = stream;
  return SUCCESS;
}

const char *cublasGetStatusName(int status) {
  return status == INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "CUBLAS_STATUS_NOT_INITIALIZED";
}

int cublasSgemm_v2(context *handle, int trans_a, int trans_b, int m, int n, int k, const float *alpha,
                   const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
  if (!handle->stream) return NOT_INITIALIZED;
  if (trans_a || trans_b || lda < m || ldb < k || ldc < m || *beta != 0) return INVALID_VALUE;
  for (int column = 0; column < n; column++) {
    for (int row = 0; row < m; row++) {
      float sum = 0;
      for (int i = 0; i < k; i++) sum += a[i * lda + row] * b[column * ldb + i];
      c[column * ldc + row] = *alpha * sum;
    }
  }
  return SUCCESS;
}
