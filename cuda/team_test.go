package cuda_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// ring gives each of n blocks the number of the next one in its group.
func ring(n, group int) []int32 {
	next := make([]int32, n)
	for i := range next {
		next[i] = int32(i/group*group + (i+1)%group)
	}
	return next
}

func (r *rig) teamKernel(name string) *cuda.Kernel {
	if r.sim != nil {
		r.sim.Register("grid_ring", func(c *testgpu.Call) {
			if c.Team.Cooperative == 0 {
				c.Fail(driver.LaunchFailed)
			}
			n := int(c.Grid[0])
			copy(testgpu.Slice[int32](c, 1, n), ring(n, n))
		})
		r.sim.Register("cluster_ring", func(c *testgpu.Call) {
			n := int(c.Grid[0])
			copy(testgpu.Slice[int32](c, 0, n), ring(n, max(1, c.Team.ClusterBlocks())))
		})
	} else if major, _ := r.dev.ComputeCapability(); major < 9 {
		r.Skip("the kernels need compute capability 9.0")
	}
	return must(must(r.dev.LoadModule(r.ctx, samples.TeamPTX))(r).Kernel(name))(r)
}

func team(blocks, cluster int, cooperative bool) cuda.Grid {
	g := cuda.Grid1D(blocks*128, 128)
	if g.Cooperative = cooperative; cluster != 0 {
		g.Cluster = cuda.Dim{X: cluster, Y: 1, Z: 1}
	}
	return g
}

func atEveryLevel(t *testing.T, test func(*rig)) {
	for _, level := range []cuda.GuardLevel{cuda.GuardOff, cuda.GuardOn, cuda.GuardFull} {
		t.Run(level.String(), func(t *testing.T) { everywhere(t, test, cuda.Guard(level)) })
	}
}

func (r *rig) ints(n int) *cuda.Buffer[int32] { return cuda.AllocOn[int32](r.s, n) }

func TestTheLargestCooperativeGridRunsAndOneMoreIsRefused(t *testing.T) {
	atEveryLevel(t, func(r *rig) {
		k := r.teamKernel("grid_ring")
		for _, cluster := range []int{0, 2} {
			most := must(k.Resident(team(1, cluster, true)))(r)
			require.GreaterOrEqual(r, most, must(r.dev.Attribute(cuda.MultiprocessorCount))(r))
			numbers, out := r.ints(most), r.ints(most)
			launch := func(s *cuda.Stream) { s.Launch(k, team(most, cluster, true), numbers.Out(), out.Out()) }
			launch(r.s)
			assert.Equal(r, ring(most, most), download(r, r.s, out))
			out.Fill(r.s, 0)
			r.s.Replay(r.capture(launch))
			assert.Equal(r, ring(most, most), download(r, r.s, out))

			tooMany := func(s *cuda.Stream) error {
				s.Launch(k, team(most+max(cluster, 1), cluster, true), numbers.Out(), out.Out())
				return nil
			}
			refusal := fmt.Sprintf("the device holds at most %d such blocks", most)
			assert.ErrorContains(r, second(r.dev.Capture(r.ctx, tooMany)), refusal)
			_ = tooMany(r.s)
			err := tryDownload(r, r.s, out)
			is[*cuda.MarkedError](r, err)
			assert.ErrorContains(r, err, refusal)
		}
	})
}

func TestClustersReachEachOthersSharedMemory(t *testing.T) {
	atEveryLevel(t, func(r *rig) {
		k, out := r.teamKernel("cluster_ring"), r.ints(64)
		for _, cluster := range []int{4, 0, 8, 16} { // The launch with none must not inherit the one before it.
			launch := func(s *cuda.Stream) { s.Launch(k, team(64, cluster, false), out.Out()) }
			launch(r.s)
			assert.Equal(r, ring(64, max(cluster, 1)), download(r, r.s, out))
			out.Fill(r.s, 0)
			r.s.Replay(r.capture(launch))
			assert.Equal(r, ring(64, max(cluster, 1)), download(r, r.s, out))
		}
	})
}

func TestABadClusterIsRefused(t *testing.T) {
	everywhere(t, func(r *rig) {
		k, out := r.teamKernel("cluster_ring"), r.ints(64)
		for cluster, want := range map[cuda.Dim]string{
			{X: 2}:              "the cluster is 2x0x0 blocks: each dimension must be at least 1",
			{X: -2, Y: 1, Z: 1}: "each dimension must be at least 1",
			{X: 3, Y: 1, Z: 1}:  "the grid is 64x1x1 blocks, which is not a whole number of clusters of 3x1x1",
			{X: 32, Y: 1, Z: 1}: "the cluster has 32 blocks, which the device cannot run at once; 8 always fit",
		} {
			g := team(64, 0, false)
			g.Cluster = cluster
			r.s.Launch(k, g, out.Out())
			err := tryDownload(r, r.s, out)
			is[*cuda.MarkedError](r, err)
			assert.ErrorContains(r, err, want)
		}
		assert.ErrorContains(r, second(k.Resident(cuda.Grid1D(1, 4096))), "the block is 4096x1x1 threads")
	})
}

func TestAGridSyncThatIsNotCooperativeGetsAHint(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		r.s.Launch(r.teamKernel("grid_ring"), team(4, 0, false), r.ints(4).Out(), r.ints(4).Out())
		err := r.s.Sync(r.ctx)
		is[*cuda.PoisonedError](r, err)
		assert.ErrorContains(r, err, "grid.sync() without Grid.Cooperative")
	})
}

func TestAnOldDriverSaysThatItHasNoTeams(t *testing.T) {
	r := simulated(t, testgpu.Config{Without: []driver.Feature{driver.Teams}})
	r.s.Launch(r.kernel("noop"), team(2, 0, true))
	err := r.s.Sync(r.ctx)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "a cooperative launch or a cluster needs a driver")
}

func TestTheBindingPassesATeam(t *testing.T) {
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		r := unwrapped(t)
		k := r.kernel("noop")
		most := must(k.Resident(team(1, 2, true)))(r)
		assert.Equal(t, 8, most)
		assert.Equal(t, most, must(k.Resident(team(1, 0, true)))(r))
		r.s.Launch(k, team(most, 2, true))
		r.sync(r.s)
	})
}
