// A toy language model. It uses integers, so that a CPU can check every answer exactly.
// Each kernel runs as one block, and has no loop. README.md says how to build decode.ptx.
#include "gpusink.cuh"

// These match model.go.
enum { kVocabulary = 50000, kWidth = 256, kMostTokens = 256, kPageTokens = 16 };

struct Sequence {
  int position, prompt;
  int pages[kMostTokens / kPageTokens];
  int tokens[kMostTokens];
};

static __device__ unsigned scramble(unsigned x) { return (x ^ x >> 15) * 2654435761u; }

static __device__ unsigned *row(unsigned *pool, const Sequence *s, int position) {
  return pool + ((size_t)s->pages[position / kPageTokens] * kPageTokens + position % kPageTokens) * kWidth;
}

extern "C" {

__global__ void embed(gpusink::Check check, const Sequence *s, const unsigned *table, unsigned *out) {
  int token = s->tokens[s->position];
  // A bad token reads row 0, so that the kernels behind this one still find sound values.
  if (!GPUSINK_CHECK(check, token >= 0 && token < kVocabulary, "token %d is outside a vocabulary of %d", token, (int)kVocabulary)) token = 0;
  out[threadIdx.x] = scramble(table[token] + threadIdx.x);
}

// attend stores this token's state in the sequence's pages, and adds two earlier ones to it.
__global__ void attend(const Sequence *s, unsigned *pool, unsigned *state) {
  int at = s->position, i = threadIdx.x;
  row(pool, s, at)[i] = state[i];
  if (at > 0) state[i] += row(pool, s, at - 1)[i] + row(pool, s, at / 2)[i];
}

__global__ void mix(const unsigned *in, unsigned *out, unsigned layer) {
  out[threadIdx.x] = scramble(in[threadIdx.x] + 3 * in[(threadIdx.x + 1) % kWidth] + layer);
}

// pick runs as one thread. It moves on, and chooses the next token once the prompt is used up.
__global__ void pick(const unsigned *state, Sequence *s) {
  if (++s->position >= s->prompt) s->tokens[s->position] = state[0] % kVocabulary;
}
}
