package cuda_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// BenchmarkGrowth gives the time for each item of a capture on the simulated device, which should stay level from one size to the next.
func BenchmarkGrowth(b *testing.B) {
	ctx, nothing := b.Context(), func(cuda.Native) error { return nil }
	for name, prepare := range map[string]func(dev *cuda.Device, n int) (piece func(c *cuda.Stream, i int)){
		"capture with many handles": func(dev *cuda.Device, n int) func(*cuda.Stream, int) {
			handles := make([]*cuda.Handle, n)
			for i := range handles {
				var err error
				handles[i], err = dev.Attach(func() error { return nil })
				require.NoError(b, err)
			}
			return func(c *cuda.Stream, i int) { c.Run("call", nothing, handles[i].Use()) }
		},
		"capture with many splits": func(dev *cuda.Device, n int) func(*cuda.Stream, int) {
			arena, err := cuda.Alloc[byte](ctx, dev, n+1)
			require.NoError(b, err)
			rest := arena
			return func(c *cuda.Stream, _ int) {
				parts, err := rest.Split(1, rest.Len()-1)
				require.NoError(b, err)
				parts[0].Fill(c, 1)
				c.Run("call", nothing, arena.In())
				rest = parts[1]
			}
		},
	} {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for range b.N {
					b.StopTimer()
					sim := testgpu.New(testgpu.Config{})
					dev, err := cuda.Open(0, using(sim))
					require.NoError(b, err)
					piece := prepare(dev, n)
					b.StartTimer()
					_, err = dev.Capture(ctx, func(c *cuda.Stream) error {
						for i := range n {
							piece(c, i)
						}
						return nil
					})
					b.StopTimer()
					require.NoError(b, errors.Join(err, dev.Close()))
					sim.Close()
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/item")
			})
		}
	}
}
