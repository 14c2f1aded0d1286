// Command tutorial is the program that docs/tutorial.md builds: a model that counts.
// It needs a GPU, NVRTC, and cuBLAS 12 or 13 on the loader's path. Its test needs none of them.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nvrtc"
)

//go:embed model.cu
var source string

var errNoBLAS = errors.New("cuBLAS 12 or 13 could not be loaded")

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dev, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Shutdown(ctx)) }()
	image, err := nvrtc.Compile(ctx, dev, nvrtc.Program{Name: "model.cu", Source: source})
	if err != nil {
		return err
	}
	b, err := openBLAS(dev)
	if err != nil {
		return err
	}
	m, err := newModel(ctx, dev, image, b)
	if err != nil {
		return err
	}
	return show(ctx, out, m)
}

// show decodes a good batch, a bad one, and the good one again.
func show(ctx context.Context, out io.Writer, m *model) error {
	for _, prompts := range [][]int32{{0, 7, 14}, {0, 99, 14}, {0, 7, 14}} {
		tokens, err := m.decode(ctx, prompts, 5)
		switch {
		case err == nil:
			_, err = fmt.Fprintln(out, prompts, "->", tokens)
		case errors.As(err, new(*cuda.CheckError)):
			_, err = fmt.Fprintln(out, prompts, "->", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
