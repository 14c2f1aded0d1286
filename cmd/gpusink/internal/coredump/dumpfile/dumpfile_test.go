package dumpfile

import (
	"bytes"
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
)

func dim(t *rapid.T, least uint32, most coredump.Dim) coredump.Dim {
	draw := func(most uint32) uint32 { return rapid.Uint32Range(least, most).Draw(t, "side") }
	return coredump.Dim{X: draw(most.X), Y: draw(most.Y), Z: draw(most.Z)}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := Fault{
			Exception: rapid.SampledFrom([]coredump.Exception{coredump.IllegalAddress, coredump.MisalignedAddress, coredump.Assert, coredump.Trap}).Draw(t, "exception"),
			Device:    coredump.Device{Ordinal: rapid.IntRange(0, 7).Draw(t, "ordinal"), Name: "Simulated"},
			Kernel:    rapid.StringMatching(`\w{1,300}`).Draw(t, "kernel"),
			Grid:      dim(t, 1, coredump.Dim{X: 1 << 30, Y: 9, Z: 9}), Block: dim(t, 1, coredump.Dim{X: 64, Y: 4, Z: 4}),
			BlockIndex: dim(t, 0, coredump.Dim{X: 1 << 30, Y: 9, Z: 9}), Params: []byte{},
		}
		if rapid.Bool().Draw(t, "lines") {
			f.Source = coredump.Source{File: "model/k.cu", Line: rapid.IntRange(1, 1<<20).Draw(t, "line")}
		}
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 5000), 0, 5).Draw(t, "sizes") {
			f.Layout = append(f.Layout, coredump.Param{Offset: len(f.Params), Size: size})
			f.Params = append(f.Params, bytes.Repeat([]byte{byte(size)}, size)...)
		}
		thread := dim(t, 0, coredump.Dim{X: f.Block.X - 1, Y: f.Block.Y - 1, Z: f.Block.Z - 1})
		warp := int(thread.X+f.Block.X*thread.Y+f.Block.X*f.Block.Y*thread.Z) / 32
		if rapid.Bool().Draw(t, "one thread") {
			f.Thread = &thread
		} else {
			f.Warp = warp
		}
		hasPC := f.Exception != coredump.Assert && f.Exception != coredump.Trap
		f.Ended = hasPC && rapid.Bool().Draw(t, "ended")

		offset := uint64(faultOffset)
		want := coredump.Fault{
			Exception: f.Exception, Device: f.Device, Kernel: f.Kernel, Offset: &offset, Source: f.Source, NoLineInfo: f.Source.Line == 0,
		}
		if !f.Ended {
			want.Launch = &coredump.Launch{Device: f.Device, Kernel: f.Kernel, Grid: f.Grid, Block: f.Block, Params: f.Params, Layout: f.Layout}
			want.Block, want.Warp, want.Thread, want.Warps = &f.BlockIndex, &warp, f.Thread, 1
			if alone := int(f.Block.X*f.Block.Y*f.Block.Z) == warp*32+1; alone && !hasPC {
				want.Thread = &thread
			}
		}

		data := Bytes(f)
		dump, err := coredump.Read(bytes.NewReader(data), int64(len(data)))
		require.NoError(t, err)
		require.Equal(t, []coredump.Fault{want}, dump.Faults)
		_, err = elf.NewFile(bytes.NewReader(data))
		require.NoError(t, err)
	})
}
