package hardware

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// recorder notes how a test would have ended.
type recorder struct {
	testing.TB
	ended chan string
}

func (r recorder) Skip(args ...any)               { r.end("skip: " + fmt.Sprint(args...)) }
func (r recorder) Fatalf(format string, a ...any) { r.end("fail: " + fmt.Sprintf(format, a...)) }

func (r recorder) end(how string) {
	r.ended <- how
	runtime.Goexit()
}

func outcome(t *testing.T, required string) string {
	t.Setenv(requireVariable, required)
	r := recorder{t, make(chan string)}
	go func() { r.ended <- "driver: " + Driver(r).Info().Path }()
	return <-r.ended
}

func TestNoDriver(t *testing.T) {
	isolate.Run(t, func() {
		t.Setenv(libcuda.PathVariable, filepath.Join(t.TempDir(), "absent"))
		assert.Regexp(t, "^skip: no GPU: .", outcome(t, ""))
		assert.Regexp(t, "^fail: GPUSINK_REQUIRE_GPU=1, but no GPU: .", outcome(t, "1"))
	})
}

func TestNoDevices(t *testing.T) {
	isolate.Run(t, func() {
		t.Setenv(libcuda.PathVariable, fakecuda.Build(t, fakecuda.Options{Devices: -1}))
		assert.Regexp(t, "^skip: .* has no devices$", outcome(t, "0"))
	})
}

func TestOneDevice(t *testing.T) {
	isolate.Run(t, func() {
		t.Setenv(libcuda.PathVariable, fakecuda.Build(t, fakecuda.Options{}))
		assert.Regexp(t, `^driver: .*libcuda\.so\.1$`, outcome(t, "1"))
	})
}
