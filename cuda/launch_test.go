package cuda_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// bothPaths runs a test whose launches are plain, and again with an argument that
// sends them down the general path.
func bothPaths(t *testing.T, test func(r *rig, scale func(x, y cuda.Arg, a float32, n int32))) {
	for name, general := range map[string]bool{"plain": false, "general": true} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				var extra []cuda.Arg
				if general {
					extra = append(extra, cuda.Indirect(cuda.Upload(r.s, ramp(1)).In()))
				}
				test(r, func(x, y cuda.Arg, a float32, n int32) {
					r.s.Launch(r.kernel("scale"), cuda.Grid1D(int(n), 32), append([]cuda.Arg{x, y, cuda.Value(a), cuda.Value(n)}, extra...)...)
				})
			})
		})
	}
}

func TestALaunchOnPartsUsesTheirOwnBytesAndMarks(t *testing.T) {
	bothPaths(t, func(r *rig, scale func(x, y cuda.Arg, a float32, n int32)) {
		b := cuda.Upload(r.s, []float32{1, 2, 3, 4, 5, 6})
		parts := must(b.Split(2, 2, 2))(r)
		r.spoil(r.s, parts[0])
		require.Error(r, r.s.Sync(r.ctx))

		scale(parts[1].In(), parts[2].Out(), 10, 2)
		assert.Equal(r, []float32{30, 40}, download(r, r.s, parts[2]))
		scale(parts[0].In(), parts[2].Out(), 10, 2)
		is[*cuda.MarkedError](r, tryDownload(r, r.s, parts[2]))
		assert.Equal(r, []float32{3, 4}, download(r, r.s, parts[1]))
	})
}

func TestUnfinishedWorkDoesNotKeepAClosedBufferUsable(t *testing.T) {
	bothPaths(t, func(r *rig, scale func(x, y cuda.Arg, a float32, n int32)) {
		x, early, late := cuda.Upload(r.s, []float32{1, 2}), cuda.AllocOn[float32](r.s, 2), cuda.AllocOn[float32](r.s, 2)
		view := must(x.Slice(0, 2))(r)
		scale(x.In(), early.Out(), 1, 2) // loads the kernel, which would wait for the hold
		release := r.hold(r.s)
		scale(x.In(), early.Out(), 3, 2)
		require.NoError(r, x.Close())
		scale(view.In(), late.Out(), 3, 2)
		release()
		is[*cuda.ClosedError](r, r.s.Sync(r.ctx))
		assert.Equal(r, []float32{3, 6}, download(r, r.s, early))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, late))
	})
}

// echo launches a kernel that copies its parameter, a T, to a buffer.
func echo[T any](r *rig) {
	size := raw.Size[T]()
	name := fmt.Sprint("echo", size)
	var ptx strings.Builder
	fmt.Fprintf(&ptx, ".version 7.0\n.target sm_75\n.address_size 64\n"+
		".visible .entry %s(.param .align 1 .b8 v[%d], .param .u64 out)\n"+
		"{\n.reg .b16 byte;\n.reg .b64 p;\nld.param.u64 p, [out];\n", name, size)
	for i := range size {
		fmt.Fprintf(&ptx, "ld.param.u8 byte, [v+%d];\nst.u8 [p+%[1]d], byte;\n", i)
	}
	ptx.WriteString("ret;\n}\n")
	if r.sim != nil {
		r.sim.Register(name, func(c *testgpu.Call) { testgpu.Slice[T](c, 1, 1)[0] = testgpu.Arg[T](c, 0) })
	}
	k := must(must(r.dev.LoadModule(r.ctx, []byte(ptx.String())))(r).Kernel(name))(r)

	// The Args are stored first, so each must have a copy of its own.
	values, args := make([]T, 3), []cuda.Arg(nil)
	for i := range raw.Bytes(values) {
		raw.Bytes(values)[i] = byte(i + 1)
	}
	for _, v := range values {
		args = append(args, cuda.Value(v))
	}
	out := cuda.AllocOn[T](r.s, 1)
	for i, arg := range args {
		r.s.Launch(k, one, arg, out.Out())
		assert.Equal(r, values[i:i+1], download(r, r.s, out))
	}
}

func TestValuesOfEverySizeReachTheKernel(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, test := range []func(*rig){
			echo[uint8], echo[uint16], echo[[3]byte], echo[uint32], echo[[7]byte], echo[uint64],
			echo[[9]byte], echo[[64]byte], echo[[65]byte],
		} {
			test(r)
		}
	})
}

func TestAModuleClosedUnderItsLaunchesIsKeptUntilTheyEnd(t *testing.T) {
	inBothModes(t, func(r *rig) {
		mod := must(r.dev.LoadModule(r.ctx, kernels.PTX))(r)
		noop := must(mod.Kernel("noop"))(r)
		for range 8 { // so that the launch below finds room and a marker
			r.s.Launch(noop, one)
		}
		require.NoError(r, r.dev.Sync(r.ctx))
		release := r.hold(r.s)
		modules := func() int {
			return len(slices.DeleteFunc(r.dev.Live(), func(i finalizer.Info) bool { return i.Kind != "module" }))
		}
		r.s.Launch(noop, one)
		require.NoError(r, mod.Close())
		assert.Equal(r, 2, modules())
		r.s.Launch(noop, one)
		release()
		is[*cuda.ClosedError](r, r.dev.Sync(r.ctx))
		assert.Equal(r, 1, modules())
	})
}
