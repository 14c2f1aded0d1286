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
  GPUSINK_CHECK(check, p, "%p %p %p %c", (void *)"text", (unsigned char *)p, (volatile signed char *)p, 'c');
  GPUSINK_CHECK_FATAL(check, *p > 0, "%p %f %d %d %zu %d", p, f, s, b, n, fast);
}`
	for _, options := range [][]string{nil, {"-std=c++11"}, {"-std=c++17", "-G"}} {
		module := mustCompile(t, ampere, Program{Source: source, Options: options})
		assert.Equal(t, 32, module.Kernels[0].Params[0].Size)
	}
}

func TestACheckRefusesAString(t *testing.T) {
	realLibrary(t)
	for _, value := range []string{`"text"`, `L"text"`, "name", "(const char *)name", "array"} {
		for _, options := range [][]string{{"-std=c++03"}, {"-std=c++17"}} {
			source := `#include "gpusink.cuh"
__global__ void k(gpusink::Check check, char *name) { char array[2] = {}; GPUSINK_CHECK(check, array[0], "%s", ` + value + `); }`
			err := mustFail[*CompileError](t, ampere, Program{Source: source, Options: options}, "nvrtc-compile-error")
			assert.ErrorContains(t, err, "a_check_takes_no_strings", value)
		}
	}
}
