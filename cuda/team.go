package cuda

import (
	"fmt"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// clusterMajor is the first compute capability that has clusters.
const clusterMajor = 9

// hasTeam reports whether some of the blocks must run at the same time.
func (g *Grid) hasTeam() bool { return g.Cooperative || g.Cluster.X|g.Cluster.Y|g.Cluster.Z != 0 }

// Resident gives the most blocks that the device can run at once, which is the most that a cooperative
// launch may have. It goes by the grid's threads, shared memory and cluster, and ignores its Blocks.
func (k *Kernel) Resident(g Grid) (blocks int, err error) {
	if !k.valid() {
		return 0, isNil("kernel")
	}
	err = k.module.now(k.module.dev.call("count the resident blocks of kernel", settings{label: k.name}), func(*device) error {
		if g.Blocks = g.Cluster; !g.Blocks.positive() {
			g.Blocks = Dim{1, 1, 1}
		}
		if !g.fits(k) {
			return g.mistake(k)
		}
		l := &driver.Launch{Function: k.function, Grid: g.Blocks.words(), Block: g.Threads.words(), Shared: uint32(g.SharedBytes)}
		if err := k.setCluster(&g, l); err != nil {
			return err
		}
		blocks, err = k.dev.resident(l)
		return err
	})
	return blocks, err
}

// setCluster checks the grid's cluster, if it has one, and puts it in l.
func (k *Kernel) setCluster(g *Grid, l *driver.Launch) error {
	d, c, b := k.dev, g.Cluster, g.Blocks
	switch {
	case !d.drv.Supports(driver.Teams):
		return d.lacks("a cooperative launch or a cluster", driver.Teams)
	case c == Dim{}:
		return nil
	case d.major < clusterMajor:
		return &UnsupportedError{Feature: "a cluster", Needs: fmt.Sprintf("compute capability %d.0, and this device has %d.%d", clusterMajor, d.major, d.minor)}
	case !c.positive():
		return misuse("the cluster is %v blocks: each dimension must be at least 1", c)
	case b.X%c.X != 0 || b.Y%c.Y != 0 || b.Z%c.Z != 0:
		return misuse("the grid is %v blocks, which is not a whole number of clusters of %v", b, c)
	}
	l.Team.Cluster = c.words()
	if c.count() <= driver.PortableCluster {
		return nil
	}
	return d.cu.Bound(func() error {
		if err := k.setAttribute(driver.FuncLargeClusters, 1); err != nil {
			return err
		}
		most, err := d.resident(l)
		if err == nil && most == 0 {
			return misuse("the cluster has %d blocks, which the device cannot run at once; %d always fit", c.count(), driver.PortableCluster)
		}
		return err
	})
}

// setTeam refuses what cannot be resident itself, since the driver would not say how much can.
func (k *Kernel) setTeam(g *Grid, l *driver.Launch) error {
	if err := k.setCluster(g, l); err != nil || !g.Cooperative {
		return err
	}
	d, blocks := k.dev, g.Blocks.count()
	return d.cu.Bound(func() error {
		most, err := d.resident(l)
		if err == nil && blocks > most {
			return misuse("a cooperative launch runs all its blocks at once: it has %d, and the device holds at most %d such blocks; Kernel.Resident gives that number", blocks, most)
		}
		// A guarded twin may need more room only if its blocks never wait for each other, and then they can take turns.
		if err == nil && k.guard != nil && k.guard.function != k.function && !k.guard.twin.Waits() {
			l.Function = k.guard.function
			most, err = d.resident(l)
			l.Function = k.function
		}
		if blocks <= most {
			l.Team.Cooperative = 1
		}
		return err
	})
}

// resident needs the context bound.
func (d *device) resident(l *driver.Launch) (blocks int, err error) {
	if size := l.Team.ClusterBlocks(); size > 0 {
		clusters, r := d.drv.OccupancyClusters(l)
		if r == driver.InvalidClusterSize && size > driver.PortableCluster {
			return 0, nil
		}
		return clusters * size, d.cu.Check("cuOccupancyMaxActiveClusters", r)
	}
	each, r := d.drv.OccupancyBlocks(l)
	return each * d.limits.multiprocessors, d.cu.Check("cuOccupancyMaxActiveBlocksPerMultiprocessor", r)
}
