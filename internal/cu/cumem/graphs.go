package cumem

import (
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// GraphMemory is what the driver keeps for the allocations that libraries make inside graphs. It outlives those graphs.
type GraphMemory struct {
	caches *Caches
	device driver.Device
	due    atomic.Bool // A graph has gone since the trimmer last looked.
}

// Destroyed tells of the end of a graph that may have allocated.
func (g *GraphMemory) Destroyed() {
	g.due.Store(true)
	g.caches.Trimmer.Wake()
}

// exceeds needs the context bound, as does trim.
func (g *GraphMemory) exceeds(limit int64) (bool, error) {
	cu := g.caches.cu
	if cu.Driver.Info().Version < driver.GraphsVersion {
		return false, nil
	}
	bytes, r := cu.Driver.GraphMemReserved(g.device)
	if r == driver.NotSupported { // The device has no pools.
		return false, nil
	}
	return bytes > limit, cu.Check("cuDeviceGetGraphMemAttribute", r)
}

// trim frees all that no queued graph uses, if there is over the limit. A graph that is replayed later takes its share again.
func (g *GraphMemory) trim(limit int64) error {
	g.due.Store(false)
	if over, err := g.exceeds(limit); !over {
		return err
	}
	return g.caches.cu.Check("cuDeviceGraphMemTrim", g.caches.cu.Driver.GraphMemTrim(g.device))
}
