// Command cublas runs a cuBLAS SGEMM on a gpusink stream and buffers, with no cgo.
// It checks the product against the CPU, and then shows a bad status coming back.
// It needs a GPU, and cuBLAS 12 or 13 on the loader's path.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gpusink/gpusink/cuda"
)

// The product is m × n. No two sizes are alike, so that a mixed-up argument shows.
const m, n, k = 96, 64, 80

func main() {
	if err := run(context.Background(), os.Stdout, libraryNames...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, libraries ...string) (err error) {
	dev, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Shutdown(ctx)) }() // also destroys the cuBLAS handle
	lib, err := load(libraries...)
	if err != nil {
		return err
	}
	h, err := newBLAS(lib, dev)
	if err != nil {
		return err
	}
	s, err := dev.NewStream(cuda.Label("blas"))
	if err != nil {
		return err
	}

	a, b, c, want := operands(s)
	got := make([]float32, len(want))
	h.multiply(s, a, b, c)
	if err := c.data.Download(ctx, s, got); err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return errors.New("the product differs from the CPU's")
	}
	report := fmt.Sprintf("SGEMM of %dx%d by %dx%d on %s: the same as on the CPU\n", m, k, k, n, dev.Name())

	a.stride = m - 1 // cuBLAS refuses columns that overlap
	h.multiply(s, a, b, c)
	synced, read := s.Sync(ctx), c.data.Download(ctx, s, got)
	if synced == nil || read == nil {
		return errors.New("the bad stride was not reported")
	}
	_, err = fmt.Fprintf(out, "%s\nWith a bad stride, Sync returns:\n%v\n\nand reading the output:\n%v\n", report, synced, read)
	return err
}

// operands uploads two matrices, makes room for their product and works it out on
// the CPU. The elements are small integers, so the order of the sums cannot matter.
func operands(s *cuda.Stream) (a, b, c matrix, product []float32) {
	as, bs, product := make([]float32, m*k), make([]float32, k*n), make([]float32, m*n)
	for i := range as {
		as[i] = float32(i%13 - 6)
	}
	for i := range bs {
		bs[i] = float32(i%17 - 8)
	}
	for column := range n {
		for i := range k {
			for row := range m {
				product[column*m+row] += as[i*m+row] * bs[column*k+i]
			}
		}
	}
	return matrix{m, k, m, cuda.Upload(s, as, cuda.Label("a"))},
		matrix{k, n, k, cuda.Upload(s, bs, cuda.Label("b"))},
		matrix{m, n, m, cuda.AllocOn[float32](s, m*n, cuda.Label("c"))}, product
}
