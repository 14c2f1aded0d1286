// Command offbyone launches the README's kernel, which writes one element too many.
// Run it with -race to see the guard's error. It needs a GPU and NVRTC.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nvrtc"
)

//go:embed fill.cu
var source string

func main() {
	ctx := context.Background()
	dev, err := cuda.Open(0)
	if err != nil {
		log.Fatal(err)
	}
	image, err := nvrtc.Compile(ctx, dev, nvrtc.Program{Name: "fill.cu", Source: source})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Join(launch(ctx, dev, image), dev.Close()))
}

func launch(ctx context.Context, dev *cuda.Device, image []byte) error {
	mod, err := dev.LoadModule(ctx, image)
	if err != nil {
		return err
	}
	fill, err := mod.Kernel("fill")
	if err != nil {
		return err
	}
	s, err := dev.NewStream(cuda.Label("main"))
	if err != nil {
		return err
	}
	y := cuda.AllocOn[float32](s, 1000, cuda.Label("y"))
	s.Launch(fill, cuda.Grid1D(1000, 256), y.Out(), cuda.Value(float32(1)), cuda.Value(int32(1000)))
	return s.Sync(ctx)
}
