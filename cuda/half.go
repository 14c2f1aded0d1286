package cuda

import (
	"fmt"
	"math"
)

// Float16 is a __half. It is a struct so that no constant can pass for its bits, and this package does no arithmetic on it.
type Float16 struct{ Bits uint16 }

// BFloat16 is a __nv_bfloat16, whose bits are the upper half of a float32's.
type BFloat16 struct{ Bits uint16 }

const (
	halfSign     = 0x8000
	halfInfinity = 0x7c00
	halfNaN      = 0x7e00
	// A float32 has so many more bits of fraction than a half, and an exponent that is so much larger.
	halfDropped = 13
	halfRebias  = (127 - 15) << 23
)

// shiftToEven drops the n lowest bits, and rounds to the nearest, or at a tie to the even one.
func shiftToEven(bits uint32, n int) uint16 { return uint16((bits + 1<<(n-1) - 1 + bits>>n&1) >> n) }

// ToFloat16 rounds to the nearest Float16, or at a tie to the even one. What is too large becomes an infinity.
func ToFloat16(f float32) Float16 {
	sign, size := uint16(math.Float32bits(f)>>16)&halfSign, math.Abs(float64(f))
	switch {
	case math.IsNaN(size):
		return Float16{sign | halfNaN}
	case size >= 1<<16:
		return Float16{sign | halfInfinity}
	case size < 0x1p-14: // These are the multiples of the smallest one.
		return Float16{sign | uint16(math.RoundToEven(size*0x1p24))}
	}
	return Float16{sign | shiftToEven(math.Float32bits(float32(size))-halfRebias, halfDropped)}
}

// Float32 is exact.
func (h Float16) Float32() float32 {
	sign, size := uint32(h.Bits&halfSign)<<16, uint32(h.Bits&^halfSign)
	switch size & halfInfinity {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(size)*0x1p-24))
	case halfInfinity:
		return math.Float32frombits(sign | 0xff<<23 | size<<halfDropped)
	}
	return math.Float32frombits(sign | (size<<halfDropped + halfRebias))
}

// ToBFloat16 rounds as [ToFloat16] does.
func ToBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BFloat16{uint16(bits>>16) | 0x40} // The bits that made it a NaN may all be dropped.
	}
	return BFloat16{shiftToEven(bits, 16)}
}

// Float32 is exact.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h.Bits) << 16) }

func (h Float16) String() string  { return fmt.Sprint(h.Float32()) }
func (h BFloat16) String() string { return fmt.Sprint(h.Float32()) }
