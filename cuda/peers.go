package cuda

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream"
)

// peers is the devices of this process that are open on one context. They stall together and die together.
type peers struct {
	key     peersKey
	ordinal int
	fate    stream.Fate

	// allPeers.mu guards these two.
	holders int       // holders counts the devices, with those that are still being opened.
	devices []*device // A change makes a new slice.

	gate     wait.Gate    // The gate is shut while one of our calls may be stalling the driver.
	captures atomic.Int32 // So many captures are in progress.
	releases foreignReleases
	stack    grownStack
}

type peersKey struct {
	drv     driver.Driver
	context driver.Context
}

var allPeers struct {
	mu   sync.Mutex
	of   map[peersKey]*peers
	dead []*peers
}

// holdPeers must be matched by a call of leave.
func holdPeers(d *device) *peers {
	key := peersKey{d.drv, d.cu.Handle}
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	if allPeers.of == nil {
		allPeers.of = map[peersKey]*peers{}
	}
	if allPeers.of[key] == nil {
		allPeers.of[key] = &peers{key: key, ordinal: d.ordinal}
	}
	allPeers.of[key].holders++
	return allPeers.of[key]
}

func (p *peers) add(d *device) {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	p.devices = append(slices.Clone(p.devices), d)
}

func (p *peers) leave(d *device) {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	p.devices = slices.DeleteFunc(slices.Clone(p.devices), func(other *device) bool { return other == d })
	p.holders--
	if p.holders == 0 {
		delete(allPeers.of, p.key)
	}
	// A real GPU stays dead for the life of the process, so a later Open is told of the same suspects.
	if d.inner != nil && d.inner.Err() != nil && !d.drv.Info().Simulated && !slices.Contains(allPeers.dead, p) {
		allPeers.dead = append(allPeers.dead, p)
	}
}

// knownFate gives the fate of the devices that are open on d's GPU, or have died there, or nil.
func (d *device) knownFate() *stream.Fate {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	for _, p := range slices.AppendSeq(slices.Clone(allPeers.dead), maps.Values(allPeers.of)) {
		if p.key.drv == d.drv && p.ordinal == d.ordinal {
			return &p.fate
		}
	}
	return nil
}

func (p *peers) list() []*device {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	return p.devices
}
