package cuda_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

func TestHalvesAreRoundedToTheNearest(t *testing.T) {
	for _, c := range []struct {
		one, infinity uint16
		smallest      float32
		round         func(float32) uint16
		value         func(uint16) float32
	}{
		{0x3c00, 0x7c00, 0x1p-24, func(f float32) uint16 { return cuda.ToFloat16(f).Bits }, func(b uint16) float32 { return cuda.Float16{Bits: b}.Float32() }},
		{0x3f80, 0x7f80, 0x1p-133, func(f float32) uint16 { return cuda.ToBFloat16(f).Bits }, func(b uint16) float32 { return cuda.BFloat16{Bits: b}.Float32() }},
	} {
		infinity := float32(math.Inf(1))
		assert.Equal(t, []float32{1, c.smallest, infinity}, []float32{c.value(c.one), c.value(1), c.value(c.infinity)})
		for bits := range c.infinity {
			f := c.value(bits)
			step := c.value(bits+1) - f
			if bits+1 == c.infinity {
				step = f - c.value(bits-1)
			}
			tie := f + step/2
			got := [...]uint16{c.round(f), c.round(-f), c.round(math.Nextafter32(tie, 0)), c.round(tie), c.round(math.Nextafter32(tie, infinity))}
			require.Equal(t, [...]uint16{bits, bits | 0x8000, bits, bits + bits&1, bits + 1}, got)
			require.Equal(t, math.Float32bits(-f), math.Float32bits(c.value(bits|0x8000)))
		}
		assert.Equal(t, []uint16{c.infinity, c.infinity}, []uint16{c.round(math.MaxFloat32), c.round(infinity)})
		for _, nan := range []uint32{0x7f800001, 0xffffffff} {
			assert.True(t, math.IsNaN(float64(c.value(c.round(math.Float32frombits(nan))))))
		}
	}
	assert.Equal(t, "1.5 -2", fmt.Sprint(cuda.ToFloat16(1.5), cuda.ToBFloat16(-2)))
}
