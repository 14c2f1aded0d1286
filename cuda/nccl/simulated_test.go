package nccl

import (
	"encoding/binary"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const simulatedPTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry collective(.param .u64 call)\n{\nret;\n}\n"

const remoteError result = 6

// simulated is NCCL on the simulated driver, as its source has it: every call is
// finished by a thread of its own, the first collective waits for the peers before
// it launches, a kernel ends only with its peers or an abort, and a dead peer shows
// only while a kernel waits for it. An abort or a destroy ends the kernels at once, and
// then waits until every graph that captured the communicator has been destroyed.
type simulated struct {
	t   *testing.T
	sim *testgpu.Driver

	mu      sync.Mutex
	changed chan struct{}
	worlds  map[ID]*world
	ends    []*end // by handle - 1
	calls   []func(*testgpu.Call)
	groups  map[uint64]*openGroup // by thread
	graphs  map[any]*captured     // The key is a capturing stream, a graph or an executable graph.
	over    chan struct{}         // It is closed when the test has ended.
}

type openGroup struct {
	depth  int
	starts []func() result
}

type world struct {
	size, joined, connected int
	broken                  bool
	rounds                  map[int][][]float32 // each rank's input, by collective
}

type end struct {
	world         *world
	rank, ordinal int
	kernel        driver.Function
	queued        int
	connected     bool
	graphs        int         // This counts its collectives in graphs that still exist.
	gone          bool        // Its abort or destroy has returned.
	met           func() bool // whether the peers have come to its latest kernel
	state         result      // of the call in progress
	freedBy       string
	thread        sync.WaitGroup
}

// call is a collective. One in a graph is queued again by each replay.
type call struct {
	end    *end
	rounds []int // These are its places among the rank's collectives, for the runs to come.
}

func (k *call) queue() {
	k.rounds = append(k.rounds, k.end.queued)
	k.end.queued++
}

func newSimulated(t *testing.T, sim *testgpu.Driver) *simulated {
	n := &simulated{t: t, sim: sim, changed: make(chan struct{}), worlds: map[ID]*world{}, groups: map[uint64]*openGroup{}}
	n.graphs, n.over = map[any]*captured{}, make(chan struct{})
	sim.Register("collective", func(c *testgpu.Call) {
		n.mu.Lock()
		run := n.calls[testgpu.Arg[uint64](c, 0)]
		n.mu.Unlock()
		run(c)
	})
	name := "simulated " + t.Name()
	t.Setenv(libraryVariable, name)
	loaded.Lock()
	defer loaded.Unlock()
	loaded.byName = map[string]library{name: n}
	return n
}

func (n *simulated) broadcastChange() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// wait needs mu. It reports whether ready came before an abort or stop.
func (n *simulated) wait(e *end, stop <-chan struct{}, ready func() bool) bool {
	for n.broadcastChange(); e.freedBy == "" && !ready(); {
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-changed:
			n.mu.Lock()
		case <-stop:
			n.mu.Lock()
			return false
		}
	}
	return e.freedBy == ""
}

// use takes mu.
func (n *simulated) use(comm uintptr) *end {
	n.mu.Lock()
	e := n.ends[comm-1]
	assert.Empty(n.t, e.freedBy, "a call on a communicator that was freed")
	return e
}

// background needs mu.
func (n *simulated) background(e *end, ready func() bool, then func()) result {
	assert.Equal(n.t, success, e.state, "a call while another is in progress")
	e.state = inProgress
	e.thread.Go(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.wait(e, nil, ready) {
			then()
			e.state = success
		}
	})
	return inProgress
}

func (n *simulated) version() version { return 22803 }

func (n *simulated) groupStart() result {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.groups[rt.Thread()] == nil {
		n.groups[rt.Thread()] = &openGroup{}
	}
	n.groups[rt.Thread()].depth++
	return success
}

func (n *simulated) groupEnd() (r result) {
	n.mu.Lock()
	defer n.mu.Unlock()
	g := n.groups[rt.Thread()]
	if g == nil {
		return invalidUsage
	}
	if g.depth--; g.depth == 0 {
		delete(n.groups, rt.Thread())
		for _, start := range g.starts {
			r = start()
		}
	}
	return r
}

func (n *simulated) uniqueID() (id ID, r result) {
	n.mu.Lock()
	defer n.mu.Unlock()
	binary.LittleEndian.PutUint64(id[:], uint64(len(n.worlds)+1))
	n.worlds[id] = &world{rounds: map[int][][]float32{}}
	return id, success
}

func (n *simulated) join(id ID, rank, size int) (uintptr, result) {
	dev, r := n.sim.CtxGetDevice()
	assert.Equal(n.t, driver.Success, r, "the context is current")
	module, _, _ := n.sim.ModuleLoad([]byte(simulatedPTX))
	kernel, r := n.sim.ModuleGetFunction(module, "collective")
	assert.Equal(n.t, driver.Success, r)

	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.worlds[id]
	w.size, w.joined = size, w.joined+1
	e := &end{world: w, rank: rank, ordinal: int(dev), kernel: kernel}
	n.ends = append(n.ends, e)
	return uintptr(len(n.ends)), n.background(e, func() bool { return w.joined == size }, func() {})
}

func (n *simulated) shape(comm uintptr) (rank, size, ordinal int, r result) {
	e := n.use(comm)
	defer n.mu.Unlock()
	return e.rank, e.world.size, e.ordinal, success
}

func (n *simulated) asyncError(comm uintptr) result {
	e := n.use(comm)
	defer n.mu.Unlock()
	if e.state == success && e.world.broken && e.met != nil && !e.met() {
		return remoteError
	}
	return e.state
}

// collective moves float32s. combine gets each rank's, and gives this rank's result.
func (n *simulated) collective(comm, stream, dst, src uintptr, count int, combine func(all [][]float32) []float32) result {
	e := n.use(comm)
	defer n.mu.Unlock()
	w, k := e.world, &call{end: e}
	if !e.connected {
		e.connected = true
		w.connected++
	}
	if status, _ := n.sim.StreamIsCapturing(driver.Stream(stream)); status == driver.Capturing {
		n.capture(driver.Stream(stream), k)
	} else {
		k.queue()
	}
	launch := &driver.Launch{
		Function: e.kernel, Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}, Stream: driver.Stream(stream),
		Params: binary.LittleEndian.AppendUint64(nil, uint64(len(n.calls))),
	}
	n.calls = append(n.calls, func(c *testgpu.Call) {
		mine, out := slices.Clone(testgpu.At[float32](c, driver.Ptr(src), count)), testgpu.At[float32](c, driver.Ptr(dst), count)
		n.mu.Lock()
		defer n.mu.Unlock()
		round := k.rounds[0]
		if k.rounds = k.rounds[1:]; w.rounds[round] == nil {
			w.rounds[round] = make([][]float32, w.size)
		}
		all := w.rounds[round]
		if e.freedBy == "" {
			all[e.rank] = mine
		}
		e.met = func() bool { return !slices.ContainsFunc(all, func(v []float32) bool { return v == nil }) }
		if n.wait(e, c.Done(), e.met) {
			copy(out, combine(all))
		}
	})
	start := func() result {
		return n.background(e, func() bool { return w.connected == w.size }, func() { n.sim.LaunchKernel(launch) })
	}
	if g := n.groups[rt.Thread()]; g != nil {
		g.starts = append(g.starts, start)
		return success
	}
	return start()
}

func (n *simulated) allReduce(comm, stream, dst, src uintptr, count int, _ dataType, op Op) result {
	return n.collective(comm, stream, dst, src, count, func(all [][]float32) []float32 {
		sum := make([]float32, count)
		for _, values := range all {
			for i, v := range values {
				if op == Max { // The order of small integers is that of the floats with their bits.
					sum[i] = max(sum[i], v)
				} else {
					sum[i] += v
				}
			}
		}
		return sum
	})
}

func (n *simulated) broadcast(comm, stream, buffer uintptr, bytes, root int) result {
	return n.collective(comm, stream, buffer, buffer, bytes/4, func(all [][]float32) []float32 { return all[root] })
}

func (n *simulated) finalize(comm uintptr) result {
	e := n.use(comm)
	defer n.mu.Unlock()
	return n.background(e, func() bool { return true }, func() {})
}

func (n *simulated) free(comm uintptr, how string) result {
	e := n.use(comm)
	e.freedBy, e.world.broken = how, true
	n.broadcastChange()
	n.mu.Unlock()
	e.thread.Wait()
	n.awaitGraphs(e)
	return success
}

func (n *simulated) destroy(comm uintptr) result { return n.free(comm, "destroy") }
func (n *simulated) abort(comm uintptr) result   { return n.free(comm, "abort") }
func (n *simulated) lastError() string           { return "connection closed by the peer" }

// freed says how each communicator of a device ended, in the order they were made.
func (n *simulated) freed(ordinal int) (ways []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, e := range n.ends {
		if e.ordinal == ordinal {
			ways = append(ways, e.freedBy)
		}
	}
	return ways
}
