package faulty

import (
	"runtime"

	"github.com/gpusink/gpusink/cuda"
)

func launch(dev *cuda.Device, k *cuda.Kernel) {
	runtime.SetFinalizer(k, func(*cuda.Kernel) { k.Name() })
	s, _ := dev.NewStream()
	s.Launch(k, cuda.Grid1D(1, 1))
}
