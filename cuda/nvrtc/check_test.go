package nvrtc

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheCheckHeaderIsFoundByItself(t *testing.T) {
	realLibrary(t)
	const source = `#include "gpusink.cuh"
#include <gpusink.cuh>
enum Mode { fast };
extern "C" __global__ void k(gpusink::Check check, const int *p, float f, short s, bool b, size_t n) {
  GPUSINK_CHECK(check, p, "no values");
  GPUSINK_CHECK_FATAL(check, *p > 0, "%p %f %d %d %zu %d", p, f, s, b, n, fast);
}`
	for _, options := range [][]string{nil, {"-std=c++11"}, {"-std=c++17", "-G"}} {
		module := mustCompile(t, ampere, Program{Source: source, Options: options})
		assert.Equal(t, 32, module.Kernels[0].Params[0].Size)
	}
}
