package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// BenchmarkOverhead times our own code, over a stand-in driver whose calls cost
// next to nothing. It needs no GPU; bench/ has the figures from a real one.
func BenchmarkOverhead(b *testing.B) {
	b.Setenv("GPUSINK_LIBCUDA", fakecuda.Build(b, fakecuda.Options{}))
	ctx := b.Context()
	for _, mode := range []struct {
		name   string
		option cuda.DeviceOption
	}{{"blame", cuda.DeviceOption{}}, {"noblame", cuda.NoBlame()}} {
		dev, err := cuda.Open(0, mode.option)
		require.NoError(b, err)
		mod, err := dev.LoadModule(ctx, kernels.PTX)
		require.NoError(b, err)
		saxpy, err := mod.Kernel("saxpy")
		require.NoError(b, err)
		noop, err := mod.Kernel("noop")
		require.NoError(b, err)
		s, err := dev.NewStream()
		require.NoError(b, err)
		x, y := cuda.Upload(s, ramp(1)), cuda.Upload(s, ramp(1))
		run := func(name string, op func() error) {
			b.Run(mode.name+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := op(); err != nil {
						b.Fatal(err)
					}
				}
				require.NoError(b, s.Sync(ctx))
			})
		}
		run("noop", func() error { s.Launch(noop, one); return nil })
		run("saxpy", func() error {
			s.Launch(saxpy, one, cuda.Value(int32(1)), cuda.Value(float32(2)), x.In(), y.InOut())
			return nil
		})
		run("run", func() error { s.Run("library", func(cuda.Native) error { return nil }); return nil })
		run("sync", func() error { s.Launch(noop, one); return s.Sync(ctx) })
		run("alloc", func() error {
			if err := cuda.AllocOn[byte](s, 64).Close(); err != nil {
				return err
			}
			return s.Sync(ctx)
		})
		require.NoError(b, dev.Close())
	}
}
