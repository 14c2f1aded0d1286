package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/gpusink/gpusink/cuda"
)

// status is a cublasStatus_t other than success.
type status struct {
	call string
	code int32
	name string
}

func (s *status) Error() string { return fmt.Sprintf("%s: %s (%d)", s.call, s.name, s.code) }

// library is the part of cuBLAS that is used here. Handles, streams and device
// addresses are uintptr; the scalars are in host memory.
type library struct {
	create     func(handle *uintptr) int32
	destroy    func(handle uintptr) int32
	setStream  func(handle, stream uintptr) int32
	statusName func(code int32) string
	sgemm      func(handle uintptr, transA, transB, m, n, k int32, alpha *float32,
		a uintptr, lda int32, b uintptr, ldb int32, beta *float32, c uintptr, ldc int32) int32
}

// load binds the first of the named libraries that is there.
func load(names ...string) (*library, error) {
	var errs []error
	for _, name := range names {
		symbol, err := openLibrary(name)
		if err == nil {
			return bind(symbol)
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("load cuBLAS: %w", errors.Join(errs...))
}

func bind(symbol func(name string) (uintptr, error)) (*library, error) {
	l := new(library)
	for name, function := range map[string]any{
		"cublasCreate_v2":     &l.create,
		"cublasDestroy_v2":    &l.destroy,
		"cublasSetStream_v2":  &l.setStream,
		"cublasGetStatusName": &l.statusName,
		"cublasSgemm_v2":      &l.sgemm,
	} {
		addr, err := symbol(name)
		if err != nil {
			return nil, fmt.Errorf("bind %s: %w", name, err)
		}
		purego.RegisterFunc(function, addr)
	}
	return l, nil
}

func (l *library) check(call string, code int32) error {
	if code == 0 {
		return nil
	}
	return &status{call, code, l.statusName(code)}
}

// blas is a cuBLAS handle. The device destroys it, after the work that uses it.
type blas struct {
	lib  *library
	held *cuda.Handle

	mu     sync.Mutex // a handle has one stream at a time
	handle uintptr
}

func newBLAS(lib *library, dev *cuda.Device) (*blas, error) {
	var handle uintptr
	err := dev.Do(func(cuda.Native) error { return lib.check("cublasCreate", lib.create(&handle)) })
	if err != nil {
		return nil, err
	}
	destroy := func() error { return lib.check("cublasDestroy", lib.destroy(handle)) }
	held, err := dev.Attach(destroy, cuda.Label("cuBLAS"))
	if err != nil {
		return nil, errors.Join(err, dev.Do(func(cuda.Native) error { return destroy() }))
	}
	return &blas{lib: lib, held: held, handle: handle}, nil
}

// matrix is stored column by column, each stride elements after the last.
type matrix struct {
	rows, columns, stride int32
	data                  *cuda.Buffer[float32]
}

// multiply queues c = a × b. Like a launch it returns no error: a bad status marks c
// and comes back at the next synchronization point.
func (h *blas) multiply(s *cuda.Stream, a, b, c matrix) {
	const untransposed = 0
	s.With(cuda.CallerSkip(1)).Run("sgemm", func(n cuda.Native) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if err := h.lib.check("cublasSetStream", h.lib.setStream(h.handle, n.Stream)); err != nil {
			return err
		}
		alpha, beta := float32(1), float32(0)
		return h.lib.check("cublasSgemm", h.lib.sgemm(h.handle, untransposed, untransposed, c.rows, c.columns, a.columns,
			&alpha, a.data.Addr(), a.stride, b.data.Addr(), b.stride, &beta, c.data.Addr(), c.stride))
	}, h.held.Use(), a.data.In(), b.data.In(), c.data.Out())
}
