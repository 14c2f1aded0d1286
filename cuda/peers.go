package cuda

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/stream"
)

// peers is the devices of this process that are open on one context. They stall together and die together.
type peers struct {
	key  peersKey
	fate stream.Fate

	// allPeers.mu guards these two.
	holders int       // This counts the devices, with those that are still being opened.
	devices []*device // A change makes a new slice.

	stalls   atomic.Int32 // This counts our calls in the driver that may be stalling it.
	captures atomic.Int32 // This counts the captures in progress.
	freeing  atomic.Bool  // It is set while free is held for writing.
	free     sync.RWMutex
}

type peersKey struct {
	drv     driver.Driver
	context driver.Context
}

var allPeers struct {
	mu sync.Mutex
	of map[peersKey]*peers
}

// holdPeers must be matched by a call of leave.
func holdPeers(key peersKey) *peers {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	if allPeers.of == nil {
		allPeers.of = map[peersKey]*peers{}
	}
	if allPeers.of[key] == nil {
		allPeers.of[key] = &peers{key: key}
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
	if p.holders--; p.holders == 0 {
		delete(allPeers.of, p.key)
	}
}

func (p *peers) list() []*device {
	allPeers.mu.Lock()
	defer allPeers.mu.Unlock()
	return p.devices
}
