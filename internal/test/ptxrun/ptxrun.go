// Package ptxrun runs PTX on the simulated device, so that guarded kernels can be tested with no GPU.
// It knows the integer instructions of the guard's samples and of what the guard adds, and panics at
// any other. Threads take turns one by one, so it knows nothing of warps.
package ptxrun

import (
	"encoding/binary"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/ptx"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// Driver is a simulated device that runs the kernels' own code.
type Driver struct{ *testgpu.Driver }

// Info says that the device is real, since it needs no Go function for a kernel.
func (d Driver) Info() driver.Info {
	info := d.Driver.Info()
	info.Simulated = false
	return info
}

// ModuleLoad makes this module's code that of every kernel with one of its names.
func (d Driver) ModuleLoad(image []byte) (driver.Module, string, driver.Result) {
	source, err := ptx.Parse(strings.TrimRight(string(image), "\x00"))
	if err != nil {
		return d.Driver.ModuleLoad(image)
	}
	m := &module{functions: map[string]*function{}, symbols: map[string]uint64{}, variables: make([]byte, workspaceBytes)}
	for i := range source.Functions {
		if f := &source.Functions[i]; f.Defined {
			m.functions[f.Name] = m.read(source, f)
		}
	}
	for i := range source.Variables {
		m.place(&source.Variables[i])
	}
	for _, f := range m.all {
		if f.Kernel {
			d.Register(f.Name, func(c *testgpu.Call) { m.launch(c, f) })
		}
	}
	return d.Driver.ModuleLoad(image)
}

// The generic addresses of what is not in the simulated device's memory start at these.
const (
	sharedWindow = (iota + 1) << 32
	localWindow
	paramWindow
	variableWindow
	codeWindow
	windowsEnd
)

// Static shared memory follows what the system reserves, and dynamic shared memory follows that.
const (
	staticShared  = 1 << 10
	dynamicShared = 8 << 10
)

// The driver's workspace for grid.sync() lies before a module's variables.
const workspaceBytes = 16

var le = binary.LittleEndian

type module struct {
	all       []*function
	functions map[string]*function
	symbols   map[string]uint64 // Each one's address in its own space.
	variables []byte
	sharedEnd int
}

type function struct {
	*ptx.Function
	code   []instruction
	labels map[string]int
	locals []ptx.Variable
}

type instruction struct {
	ptx.Statement
	name  string
	parts []string
}

func (m *module) read(source *ptx.Module, declared *ptx.Function) *function {
	f := &function{Function: declared, labels: map[string]int{}}
	m.symbols[f.Name], m.all = codeWindow+uint64(len(m.all)), append(m.all, f)
	err := source.Body(declared, func(s *ptx.Statement) {
		switch parts := strings.Split(s.Op, "."); s.Kind {
		case ptx.Instruction:
			f.code = append(f.code, instruction{*s, parts[0], parts[1:]})
		case ptx.Label:
			f.labels[s.Op] = len(f.code)
		case ptx.Declaration:
			for i, v := range s.Variables {
				switch v.Space {
				case ".local":
					f.locals = append(f.locals, v)
				case ".shared":
					m.place(&s.Variables[i])
				}
			}
		}
	})
	if err != nil {
		panic(err)
	}
	return f
}

func (m *module) place(v *ptx.Variable) {
	room := int(v.Size+15) &^ 15
	switch _, placed := m.symbols[v.Name]; {
	case placed:
	case v.Space == ".shared" && v.Extern:
		m.symbols[v.Name] = dynamicShared
	case v.Space == ".shared":
		m.symbols[v.Name], m.sharedEnd = uint64(staticShared+m.sharedEnd), m.sharedEnd+room
	default:
		at, size := len(m.variables), int(ptx.TypeSize(v.Type))
		m.symbols[v.Name], m.variables = variableWindow+uint64(at), append(m.variables, make([]byte, room)...)
		for i, item := range ptx.Items(v.Value) {
			item = strings.TrimSpace(item)
			n, _ := ptx.Integer(item)
			store(m.variables[at+i*size:][:size], uint64(n)+m.symbols[item])
		}
	}
}

func store(to []byte, value uint64) { copy(to, le.AppendUint64(nil, value)) }

func load(from []byte) uint64 {
	var word [8]byte
	copy(word[:], from)
	return le.Uint64(word[:])
}

type block struct {
	*module
	call    *testgpu.Call
	params  []byte
	index   uint32
	shared  []byte
	threads []*thread
}

// stepsInATurn lets threads that wait for each other take turns.
const stepsInATurn = 100

// launch runs all blocks at once. Grids and blocks have one dimension.
func (m *module) launch(c *testgpu.Call, kernel *function) {
	params, places := c.Params()
	var blocks []*block
	for index := range c.Grid[0] {
		b := &block{module: m, call: c, params: params, index: index, shared: make([]byte, dynamicShared+c.Shared)}
		for i := range c.Block[0] {
			t := &thread{block: b, index: i}
			t.enter(kernel)
			for j, p := range kernel.Params {
				t.symbols[p.Name] = uint64(places[j].Offset)
			}
			b.threads = append(b.threads, t)
		}
		blocks = append(blocks, b)
	}
	for running := true; running; {
		running = false
		for _, b := range blocks {
			running = b.turn() || running
		}
	}
}

// turn reports whether any thread is left. A barrier waits for all of those.
func (b *block) turn() (running bool) {
	allWait := true
	for _, t := range b.threads {
		for range stepsInATurn {
			if t.frame == nil || t.waits {
				break
			}
			t.step()
		}
		running, allWait = running || t.frame != nil, allWait && (t.frame == nil || t.waits)
	}
	for _, t := range b.threads {
		t.waits = t.waits && !allWait
	}
	return running
}
