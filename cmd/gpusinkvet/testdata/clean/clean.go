package clean

import (
	"context"

	"github.com/gpusink/gpusink/cuda"
)

func launch(ctx context.Context, dev *cuda.Device, k *cuda.Kernel) error {
	s, err := dev.NewStream()
	if err != nil {
		return err
	}
	s.Launch(k, cuda.Grid1D(1, 1))
	return s.Sync(ctx)
}
