package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// perMultiprocessor takes it that a kernel has few registers.
func perMultiprocessor(l *driver.Launch) int {
	warps := (int(l.Block[0]*l.Block[1]*l.Block[2]) + 31) / 32
	return min(residentBlocks, residentThreads/32/max(warps, 1), residentShared/(int(l.Shared)+blockShared))
}

func (f *function) takesCluster(l *driver.Launch) bool {
	for i, n := range l.Team.Cluster {
		if n == 0 || l.Grid[i]%n != 0 {
			return false
		}
	}
	size := l.Team.ClusterBlocks()
	return size <= driver.PortableCluster || f.largeClusters && size <= largestCluster
}

func (f *function) checkTeam(l *driver.Launch) driver.Result {
	switch {
	case l.Team == driver.Team{}:
	case !f.dev.d.has[driver.Teams]:
		return driver.NotSupported
	case l.Team.Cluster != [3]uint32{} && !f.takesCluster(l):
		return driver.InvalidClusterSize
	case l.Team.Cooperative != 0 && int(l.Grid[0])*int(l.Grid[1])*int(l.Grid[2]) > perMultiprocessor(l)*multiprocessors:
		return driver.CooperativeTooLarge
	}
	return driver.Success
}

// OccupancyBlocks implements driver.Driver.
func (d *Driver) OccupancyBlocks(l *driver.Launch) (int, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := resolveInContext(d, OpOccupancyBlocks, d.functions, l.Function); r != driver.Success {
		return 0, r
	}
	return perMultiprocessor(l), driver.Success
}

// OccupancyClusters implements driver.Driver. Hardware holds a few less, since a cluster cannot span its groups of multiprocessors.
func (d *Driver) OccupancyClusters(l *driver.Launch) (int, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, r := resolveInContext(d, OpOccupancyClusters, d.functions, l.Function)
	if r != driver.Success {
		return 0, r
	}
	if !f.takesCluster(l) {
		return 0, driver.InvalidClusterSize
	}
	return perMultiprocessor(l) * multiprocessors / l.Team.ClusterBlocks(), driver.Success
}
