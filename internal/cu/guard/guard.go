// Package guard rewrites PTX so that each access is checked against the buffer that its pointer
// came from. docs/guard.md says what is checked.
//
// The module's own code stays as it is. Each kernel gains a twin with one more parameter, a table
// of bounds that [Kernel.Fill] writes for each launch. A thread of the twin skips a bad access,
// remembers it in a register and goes on, since a branch at each access would cost far more. Before
// it ends or waits for other threads it writes a [Record].
package guard

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// Level is how much is checked.
type Level uint8

// The levels.
const (
	Off Level = iota
	On
	Full
)

var levelNames = []string{Off: "off", On: "on", Full: "full"}

func (l Level) String() string {
	if int(l) >= len(levelNames) {
		return fmt.Sprintf("level %d", uint8(l))
	}
	return levelNames[l]
}

// ParseLevel reads a level's name.
func ParseLevel(name string) (level Level, ok bool) {
	i := slices.Index(levelNames, name)
	return Level(max(i, 0)), i >= 0
}

// Every name that is added to a module has this in it.
const mark = "$$"

const twinSuffix = mark + "guarded"

// IsTwin reports whether a kernel's name is one that Rewrite made.
func IsTwin(name string) bool { return strings.HasSuffix(name, twinSuffix) }

// Program is a rewritten module.
type Program struct {
	Kernels []*Kernel
	// Recursive says that functions may call themselves. Their twins need up to StackFactor times the stack.
	Recursive bool

	level     Level
	simulated bool
	source    *ptx.Module
	twins     []*twin
	sites     []Site

	variables map[string]*ptx.Variable
	functions map[string]*twin // Device functions that the module defines, also under their aliases.
	declared  map[string]bool  // The names of all device functions, wherever they are defined.
	pointedTo *twin            // A stand-in that calls each function whose address is taken.
	opcodes   map[string]*opcode
	copies    map[string]string
	traits    traits // What any function has.
}

// StackFactor allows for what a twin keeps across a call: the table's address, and an anchor for each pointer.
const StackFactor = 3

// TableAlign is the alignment of the table among the arguments.
const TableAlign = cellBytes

// Kernel is what became of one kernel.
type Kernel struct {
	Name string
	// Twin names the kernel to launch in its place, with TableBytes more of arguments. It is empty
	// if nothing in the kernel is checked.
	Twin       string
	TableBytes int
	// Unchecked says what is left out, as in "tex is not checked".
	Unchecked []string
	// Roots are the words of the arguments that addresses are computed from.
	Roots []Root
	// MostRegisters, if it is not 0, bounds the twin's registers in later results of Program.Text.
	MostRegisters int

	program *Program
	traits  traits
	cells   []cell
	head    [firstCell * cellBytes]byte // Every table starts so, but for what depends on its launch.
}

// Coverage is how much of a kernel is checked.
type Coverage uint8

// The coverages.
const (
	Unguarded Coverage = iota
	Partly
	Wholly
)

func (c Coverage) String() string {
	return [...]string{"not guarded", "partly guarded", "wholly guarded"}[min(c, Wholly)]
}

// Coverage is Wholly also for a kernel that has nothing to check.
func (k *Kernel) Coverage() Coverage {
	switch {
	case len(k.Unchecked) == 0:
		return Wholly
	case k.Twin != "":
		return Partly
	}
	return Unguarded
}

// Root is the 8 bytes at an offset in a parameter.
type Root struct {
	Param, Offset int
	Used          bool // The table has its bounds. Other roots need no binding.
	Pointer       bool // The word is surely a pointer, and not a number that is added to one.
	Signals       bool // The kernel sets a flag or frees a lock through it.
}

// Searches reports whether the kernel follows pointers that it has loaded.
func (k *Kernel) Searches() bool { return k.traits&searches != 0 }

// Waits reports whether the kernel may wait for its other blocks, which must then run at once.
func (k *Kernel) Waits() bool { return k.traits&waits != 0 && k.traits&loops != 0 }

// SyncsGrid reports whether the kernel may call grid.sync(), which traps unless the launch is cooperative.
func (k *Kernel) SyncsGrid() bool { return k.traits&gridWide != 0 }

// traits are what a function does. They pass to its callers.
type traits uint16

const (
	checks traits = 1 << iota
	searches
	calls
	asserts
	loops
	freeLoops // Some loop has no barrier in it.
	warpGroups
	gridWide // It has the address of the driver's workspace, where grid.sync() keeps its barrier.
	waits
	// No thread may leave early, since others would wait for it in a way that cannot be watched.
	collective
	// Not even going on is safe, since a thread may then miss a barrier that counts on it.
	countedBarrier
	// Nor is it in a recursion, which a skipped load can make deeper than the stack.
	recurses
	// Addresses may be good that no launch can name, such as those in another block's shared memory.
	unnameable
)

// twin is the rewritten form of a function.
type twin struct {
	*ptx.Function
	kernel    *Kernel
	body      []byte
	traits    traits
	unchecked []string
	callers   []*twin
	callees   int
}

// mostUnchecked bounds a kernel's list, and so the time to gather it.
const mostUnchecked = 8

func (t *twin) leaves(what string) (isNew bool) {
	if isNew = len(t.unchecked) < mostUnchecked && !slices.Contains(t.unchecked, what); isNew {
		t.unchecked = append(t.unchecked, what)
	}
	return isNew
}

// mostText bounds the time and the memory of a rewrite, which nothing can interrupt.
const mostText = 128 << 20

// Rewrite guards normalized PTX at On or Full. An error says why none of it can be guarded.
func Rewrite(text string, level Level) (*Program, error) {
	if len(text) > mostText {
		return nil, fmt.Errorf("the PTX has over %d MiB", mostText>>20)
	}
	source, err := ptx.Parse(text)
	if err != nil {
		return nil, lost(text, err)
	}
	if source.AddressSize != 64 {
		return nil, errors.New("the PTX does not have 64-bit addresses")
	}
	p := &Program{
		level: level, source: source, pointedTo: new(twin), copies: map[string]string{}, opcodes: map[string]*opcode{},
		variables: map[string]*ptx.Variable{}, functions: map[string]*twin{}, declared: map[string]bool{},
	}
	if err := p.list(); err != nil {
		return nil, err
	}
	f := function{program: p, line: 1, passages: map[passage][]byte{}}
	for _, t := range p.twins {
		if err := f.rewrite(t); err != nil {
			return nil, lost(text, err)
		}
	}
	if len(p.sites) >= mostSites {
		return nil, fmt.Errorf("the PTX has over %d accesses", mostSites)
	}
	if len(p.pointedTo.callers) > 0 && len(p.pointedTo.unchecked) > 0 {
		return nil, errors.New(p.pointedTo.unchecked[0])
	}
	p.spread()
	p.findRecursion()
	for _, t := range p.twins {
		if t.kernel != nil {
			p.finish(t)
		}
	}
	return p, nil
}

func lost(text string, err error) error {
	if at := new(*ptx.Error); errors.As(err, at) {
		return fmt.Errorf("%w, on line %d", err, 1+strings.Count(text[:(*at).Offset], "\n"))
	}
	return err
}

var errMarked = errors.New("the PTX has a name with " + mark + " in it, as guarded PTX does")

// list gathers the names that functions can use.
func (p *Program) list() error {
	for i := range p.source.Functions {
		f := &p.source.Functions[i]
		if strings.Contains(f.Name, mark) {
			return errMarked
		}
		if p.declared[f.Name] = !f.Kernel; !f.Defined {
			continue
		}
		t := &twin{Function: f}
		if p.twins = append(p.twins, t); f.Kernel {
			t.kernel = &Kernel{Name: strings.Clone(f.Name), program: p}
			p.Kernels = append(p.Kernels, t.kernel)
		} else {
			p.functions[f.Name] = t
		}
	}
	for alias, name := range p.source.Aliases {
		p.functions[alias] = p.functions[name]
	}
	for i := range p.source.Variables {
		v := &p.source.Variables[i]
		if strings.Contains(v.Name, mark) {
			return errMarked
		}
		p.variables[v.Name] = v
		for name := range ptx.Names(v.Value) {
			p.pointTo(name)
		}
	}
	return nil
}

// pointTo hears of each name whose address is taken.
func (p *Program) pointTo(name string) {
	if t := p.functions[name]; t != nil {
		t.callers = append(t.callers, p.pointedTo)
	} else if p.declared[name] {
		p.pointedTo.leaves(fmt.Sprintf("the PTX may call %s through a pointer, and does not define it", name))
	}
}

// spread passes each function's traits on to its callers. A function can change only a few times.
func (p *Program) spread() {
	for changed := slices.Clone(p.twins); len(changed) > 0; {
		t := changed[0]
		changed = changed[1:]
		for _, caller := range t.callers {
			grew := t.traits&^caller.traits != 0
			caller.traits |= t.traits
			for _, what := range t.unchecked {
				grew = caller.leaves(what) || grew
			}
			if grew {
				changed = append(changed, caller)
			}
		}
	}
}

// findRecursion takes away functions that call none that is left. Those that remain lead to a cycle.
func (p *Program) findRecursion() {
	all := append(slices.Clone(p.twins), p.pointedTo)
	for _, t := range all {
		for _, caller := range t.callers {
			caller.callees++
		}
	}
	leaves := slices.DeleteFunc(slices.Clone(all), func(t *twin) bool { return t.callees > 0 })
	for i := 0; i < len(leaves); i++ {
		for _, caller := range leaves[i].callers {
			if caller.callees--; caller.callees == 0 {
				leaves = append(leaves, caller)
			}
		}
	}
	for _, t := range all {
		if t.callees > 0 {
			t.traits, p.Recursive = t.traits|recurses, true
		}
	}
}

// The room for parameters grew with PTX 8.1, for sm_70 on.
const (
	oldParamBytes = 4096
	newParamBytes = 32764
)

// finish decides whether a kernel gets its twin.
func (p *Program) finish(t *twin) {
	k := t.kernel
	// A pointer into the device's heap may have been stored by another kernel.
	if k.traits = t.traits; p.declared["malloc"] {
		k.traits |= unnameable
	}
	k.Unchecked = t.unchecked
	k.layOut()
	switch room := paramBytes(t); {
	case t.traits&checks == 0:
	case room > newParamBytes, room > oldParamBytes && p.source.Arch() < 70:
		k.Unchecked = []string{"its parameters leave no room for the bounds"}
	default:
		k.Twin = k.Name + twinSuffix
	}
}

func paramBytes(t *twin) (bytes int64) {
	for _, v := range t.Params {
		bytes = roundUp(bytes, max(1, min(v.Align, newParamBytes))) + min(v.Size, newParamBytes)
	}
	return roundUp(bytes, cellBytes) + int64(t.kernel.TableBytes)
}

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }

// Source is the module as it was given.
func (p *Program) Source() string { return p.source.Text }

// Forget drops all but what launches need. Text cannot be called afterwards.
func (p *Program) Forget() { *p = Program{Kernels: p.Kernels, level: p.level, sites: p.sites} }
