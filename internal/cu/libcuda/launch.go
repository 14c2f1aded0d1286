package libcuda

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

func (l *library) LaunchKernel(k *driver.Launch) driver.Result {
	p := &k.Frame.Calls
	pointers, extra := uintptr(0), uintptr(0)
	switch {
	case k.Team.Cooperative == 0 && (k.Placed || len(k.Starts) == 0):
		extra = asBuffer(k)
	case len(k.Starts) > 0:
		pointers = asPointers(k)
	}
	if k.Team == (driver.Team{}) {
		p[dl.PairFirst], p[1], p[2], p[3], p[4] = l.launchKernel, uintptr(k.Function), uintptr(k.Grid[0]), uintptr(k.Grid[1]), uintptr(k.Grid[2])
		p[5], p[6], p[7] = uintptr(k.Block[0]), uintptr(k.Block[1]), uintptr(k.Block[2])
		p[8], p[9], p[10], p[11] = uintptr(k.Shared), uintptr(k.Stream), pointers, extra
	} else if l.launchKernelEx != 0 {
		p[dl.PairFirst], p[1], p[2], p[3], p[4] = l.launchKernelEx, asConfig(k), uintptr(k.Function), pointers, extra
	} else {
		return driver.NotSupported
	}
	p[dl.PairSecond], p[13], p[14] = 0, uintptr(k.Then), uintptr(k.Stream)
	if k.Then != 0 {
		p[dl.PairSecond] = l.eventRecord
	}
	launched, recorded := dl.CallPair(p)
	k.Recorded = driver.Result(recorded)
	return driver.Result(launched)
}

func (l *library) OccupancyBlocks(k *driver.Launch) (int, driver.Result) {
	return getInt(l.occupancyMaxActiveBlocks, uintptr(k.Function), uintptr(k.Block[0]*k.Block[1]*k.Block[2]), uintptr(k.Shared))
}

func (l *library) OccupancyClusters(k *driver.Launch) (int, driver.Result) {
	defer runtime.KeepAlive(k)
	return getInt(l.occupancyMaxActiveClusters, uintptr(k.Function), asConfig(k))
}

// asConfig gives the launch's shape as a CUlaunchConfig.
func asConfig(k *driver.Launch) uintptr {
	c := &raw.Slice[launchConfig](raw.BytesOf(&k.Frame.Config))[0]
	*c = launchConfig{grid: k.Grid, block: k.Block, shared: k.Shared, stream: uintptr(k.Stream), attributes: dl.Address(&c.list)}
	if k.Team.Cooperative != 0 {
		c.list[c.count] = launchAttribute{id: launchCooperative, value: [3]uint32{1}}
		c.count++
	}
	if k.Team.ClusterBlocks() > 0 {
		c.list[c.count] = launchAttribute{id: launchCluster, value: k.Team.Cluster}
		c.count++
	}
	return dl.Address(c)
}

// asBuffer gives the arguments as cuLaunchKernel's extra, which spares a pointer to each.
func asBuffer(k *driver.Launch) uintptr {
	extra := &k.Frame.Extra
	size := dl.Address(&extra[5])
	params := size // Any good address will do for no bytes.
	if len(k.Params) > 0 {
		params = dl.Address(&k.Params[0])
	}
	extra[0], extra[1], extra[2], extra[3] = launchParamPointer, params, launchParamSize, size
	extra[4], extra[5] = launchParamEnd, uintptr(len(k.Params))
	return dl.Address(&extra[0])
}

// asPointers gives the arguments as cuLaunchKernel's kernelParams.
func asPointers(k *driver.Launch) uintptr {
	k.Frame.Pointers = k.Frame.Pointers[:0]
	for _, start := range k.Starts {
		k.Frame.Pointers = append(k.Frame.Pointers, dl.Address(&k.Params[start]))
	}
	return dl.Address(&k.Frame.Pointers[0])
}
