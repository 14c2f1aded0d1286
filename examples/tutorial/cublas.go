//go:build !windows

package main

import (
	"errors"
	"fmt"

	"github.com/ebitengine/purego"

	"github.com/gpusink/gpusink/cuda"
)

func status(call string, code int32) error {
	if code != 0 {
		return fmt.Errorf("%s: status %d", call, code)
	}
	return nil
}

func openBLAS(dev *cuda.Device) (blas, error) {
	lib, err := purego.Dlopen("libcublas.so.13", purego.RTLD_NOW)
	if err != nil {
		lib, err = purego.Dlopen("libcublas.so.12", purego.RTLD_NOW)
	}
	if err != nil {
		return blas{}, fmt.Errorf("%w: %w", errNoBLAS, err)
	}
	var (
		create    func(handle *uintptr) int32
		destroy   func(handle uintptr) int32
		setStream func(handle, stream uintptr) int32
		sgemm     func(handle uintptr, transA, transB, m, n, k int32, alpha *float32,
			a uintptr, lda int32, b uintptr, ldb int32, beta *float32, c uintptr, ldc int32) int32
	)
	purego.RegisterLibFunc(&create, lib, "cublasCreate_v2")
	purego.RegisterLibFunc(&destroy, lib, "cublasDestroy_v2")
	purego.RegisterLibFunc(&setStream, lib, "cublasSetStream_v2")
	purego.RegisterLibFunc(&sgemm, lib, "cublasSgemm_v2")

	var h uintptr
	if err := dev.Do(func(cuda.Native) error { return status("cublasCreate", create(&h)) }); err != nil {
		return blas{}, err
	}
	release := func() error { return status("cublasDestroy", destroy(h)) }
	handle, err := dev.Attach(release, cuda.Label("cuBLAS"))
	if err != nil {
		return blas{}, errors.Join(err, dev.Do(func(cuda.Native) error { return release() }))
	}
	return blas{handle, func(n cuda.Native, a, b, c uintptr) error {
		if err := status("cublasSetStream", setStream(h, n.Stream)); err != nil {
			return err
		}
		one, zero := float32(1), float32(0)
		return status("cublasSgemm", sgemm(h, 0, 0, vocab, batch, width, &one, a, vocab, b, width, &zero, c, vocab))
	}}, nil
}
