package report_test

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/report"
)

func TestWording(t *testing.T) {
	for _, c := range [][2]string{
		{"0 bytes", report.Size(0)},
		{"1 byte", report.Size(1)},
		{"1023 bytes", report.Exact(1023)},
		{"1 KiB", report.Size(1024)},
		{"1.5 KiB", report.Size(1536)},
		{"8 EiB", report.Size(math.MaxInt64)},
		{"1099511627776 bytes (1 TiB)", report.Exact(1 << 40)},
		{"buffer", report.Named("buffer", "")},
		{`buffer "a\nb"`, report.Named("buffer", "a\nb")},
		{"1 kernel", report.Count(1, "kernel")},
		{"0 kernels", report.Count(0, "kernel")},
	} {
		assert.Equal(t, c[0], c[1])
	}
}

func TestLinesFoldRepeatsInOrderOfFirstAppearance(t *testing.T) {
	errs := []error{io.EOF, (*fs.PathError)(nil), errors.New("EOF")}
	assert.Equal(t, []string{"> EOF (2 times)", "> <nil>"}, report.Lines("> ", errs))
}

func TestSplitUndoesOnlyOurJoin(t *testing.T) {
	foreign := errors.Join(io.EOF, fs.ErrClosed)
	for _, errs := range [][]error{nil, {io.EOF}, {foreign}, {io.EOF, foreign}} {
		assert.Equal(t, errs, report.Split(report.Join(errs)))
	}
	assert.Same(t, io.EOF, report.Join([]error{io.EOF}))
	assert.ErrorIs(t, report.Join([]error{io.EOF, fs.ErrClosed}), fs.ErrClosed)
}

func TestErrorsLogAsGroups(t *testing.T) {
	logged := func(err error) string { return slog.AnyValue(err).Resolve().String() }
	assert.Equal(t, "[msg=a]", logged(report.New("a")))
	assert.Equal(t, "[msg=read: EOF]", logged(report.Errorf("read: %w", io.EOF)))
	assert.Equal(t, "[msg=EOF (2 times) errors=[0=EOF 1=EOF]]", logged(report.Join([]error{io.EOF, io.EOF})))
	assert.Equal(t, "[msg=EOF n=0]", report.Log(io.EOF, slog.String("empty", ""), slog.Int("n", 0)).String())
	assert.Contains(t, logged(report.Call(func() error { panic(1) })), "report_test.go", "a panic's stack")
}

func TestErrorfWrapsEveryCause(t *testing.T) {
	err := report.Errorf("%w: %w", io.EOF, fs.ErrClosed)
	assert.ErrorIs(t, err, io.EOF)
	assert.ErrorIs(t, err, fs.ErrClosed)
}

func TestGuardReportsEveryEndOnce(t *testing.T) {
	for want, fn := range map[string]func() error{
		"^EOF$":         func() error { return io.EOF },
		"^panic: EOF$":  func() error { panic(io.EOF) },
		"^panic: .*nil": func() error { panic(nil) },
		"Goexit":        func() error { runtime.Goexit(); return nil },
	} {
		calls, returned := 0, false
		var wg sync.WaitGroup
		wg.Go(func() {
			report.Guard(fn, func(err error, exiting bool) {
				calls++
				assert.Regexp(t, want, err)
				assert.Equal(t, want == "Goexit", exiting)
			})
			returned = true
		})
		wg.Wait()
		assert.Equal(t, 1, calls, want)
		assert.Equal(t, want != "Goexit", returned, want)
	}
}

func TestCallUnwrapsAPanicAndOtherwiseDoesNotAllocate(t *testing.T) {
	assert.ErrorIs(t, report.Call(func() error { panic(io.EOF) }), io.EOF)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = report.Call(func() error { return nil }) }))
}
