package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/samples"
)

func cooperative() cuda.Grid {
	g := blocksOf(2, 32, 0)
	g.Cooperative = true
	return g
}

func clustered() cuda.Grid {
	g := blocksOf(2, 32, 128)
	g.Cluster = g.Blocks
	return g
}

// together gives the rig the kernels of samples.TogetherSource.
func (r guardRig) together() guardRig {
	if major, _ := r.dev.ComputeCapability(); major < 9 {
		r.Skip("the sample is for sm_90")
	}
	r.mod = must(r.dev.LoadModule(r.ctx, samples.TogetherPTX))(r.rig)
	return r
}

var bugsTogether = map[string][]plantedBug{
	"grid": {
		{"grid", cooperative(), 0, 1, "block 1, thread 31 read " + pastArena, 0},
		{"gridInACall", cooperative(), 0, 1, "block 1, thread 31 read " + pastArena, 0},
	},
	"cluster": {
		{"cluster", clustered(), 0, 1, "block 1, thread 31 read " + pastArena, gpuOnly},
		{"neighbours", clustered(), 28, 29, "read 4 bytes at byte 128 of dynamic shared memory", gpuOnly | fullOnly},
	},
	"wmma": {
		{"matrixLoad", blocksOf(1, 32, 0), 0, 8, "read a range that starts at element 8 " + inArena, 0},
		{"matrixLoad", blocksOf(1, 32, 0), 0, -8, "read a range that starts at element -8 " + inArena, 0},
		{"matrixStore", blocksOf(1, 32, 0), 8, 12, "wrote a range that starts at element 0 " + inArena, 0},
		{"matrixStore", blocksOf(1, 32, 0), 8, -8, "wrote a range that starts at element -56 " + inArena, 0},
		{"matrixProduct", blocksOf(1, 32, 0), 32, 40, "read a range that starts at element 40 " + inArena, 0},
		{"matrixShared", blocksOf(1, 32, 0), 24, 32, "read a range that starts at byte 0 of shared variable", fullOnly},
	},
}

func TestPlantedBugsWhereThreadsWorkTogether(t *testing.T) {
	for name, bugs := range bugsTogether {
		t.Run(name, func(t *testing.T) {
			guarded(t, func(r guardRig) {
				r.together().catches(bugs, "together.cu", samples.TogetherSource, samples.TogetherPTX)
			})
		})
	}
}

func TestKernelsThatWorkTogetherAreSound(t *testing.T) {
	guarded(t, func(r guardRig) {
		r = r.together()
		for _, name := range []string{"grid", "gridInACall", "cluster", "matrixProduct"} {
			coverage, why := r.kernel(name).Coverage()
			assert.Equal(r, cuda.WhollyGuarded, coverage, "%s: %q", name, why)
		}
		if r.sim != nil {
			return
		}
		a, want := r.arena(r.s), make([]int32, 64)
		a.launch(r.s, r.kernel("neighbours"), clustered(), 0)
		for i := range int32(64) {
			same, opposite := i^32, i^63
			want[i] = 3*same + 3*opposite + 32 + 2*(4*(i&32)+6)
		}
		assert.Equal(r, want, download(r.rig, r.s, a.p))
	})
}

// The others would wait for a thread that left, or the driver's barrier would stay half counted.
func TestAThreadThatOthersNeedTraps(t *testing.T) {
	for _, c := range []plantedBug{
		{"gridAsserts", cooperative(), 0, 1, "block 0, thread 0 failed an assert", 0},
		{"gridTraps", cooperative(), 0, 1, "block 0, thread 0 ran a trap", 0},
		{"clusterAsserts", clustered(), 0, 1, "block 0, thread 0 failed an assert", gpuOnly},
		{"clusterStride", clustered(), 1, 64, "block 0, thread 0 read", gpuOnly},
	} {
		t.Run(c.kernel, func(t *testing.T) {
			guarded(t, func(r guardRig) {
				if c.needs&gpuOnly != 0 && r.sim != nil || r.level == cuda.GuardFull {
					r.Skip("it needs a GPU, and one level is enough")
				}
				r.together().traps(c, "together.cu", samples.TogetherSource)
			})
		})
	}
}

func TestAGuardedGridSyncThatIsNotCooperativeGetsAHint(t *testing.T) {
	guarded(t, func(r guardRig) {
		r.arena(r.s).launch(r.s, r.together().kernel("gridInACall"), blocksOf(2, 32, 0), 0)
		err := r.s.Sync(r.ctx)
		assert.ErrorIs(r, err, cuda.ErrTrap)
		assert.ErrorContains(r, err, "ran a trap, as does grid.sync() without Grid.Cooperative")
		assert.NoError(r, r.dev.Err())
		r.arena(r.s).launch(r.s, r.together().kernel("gridInACall"), cooperative(), 0)
		r.sync(r.s)
	})
}

const rowOfShared = `.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 dynamic[];
.visible .entry k(.param .u32 at) {
	.reg .b32 a, i, x, y, z;
	ld.param.u32 i, [at]; mov.u32 a, dynamic; add.s32 a, a, i;
	ld.shared.u32 x, [a]; ld.shared.u32 y, [a+4]; ld.shared.u32 z, [a+8];
	ret;
}`

// One check stands for the three loads, so the host needs the launch's size to tell which was bad.
func TestAnOverrunOfDynamicSharedMemoryNamesItsOwnByte(t *testing.T) {
	r := interpreted(t, cuda.Guard(cuda.GuardFull))
	k := must(must(r.dev.LoadModule(r.ctx, []byte(rowOfShared)))(r).Kernel("k"))(r)
	r.s.Launch(k, blocksOf(1, 1, 64), cuda.Value(int32(52)))
	r.sync(r.s)
	r.s.Launch(k, blocksOf(1, 1, 64), cuda.Value(int32(56)))
	assert.ErrorContains(t, r.s.Sync(r.ctx), "read 4 bytes at byte 64 of dynamic shared memory, which has 64 bytes")
}
