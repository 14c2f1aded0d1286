package cuda

import (
	"cmp"
	"os"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/report"
)

// GuardLevel is how closely kernels are checked. A bad access is not made, and fails its launch with a
// [*GuardError]. docs/guard.md says what each level checks and costs.
type GuardLevel int

// The levels. The default is GPUSINK_GUARD, or else GuardFull in a -race build and GuardOff in any other.
const (
	// GuardOff loads a module as it is.
	GuardOff GuardLevel = iota + 1
	// GuardOn checks global memory, asserts and traps. It is meant for production.
	GuardOn
	// GuardFull also checks shared and local memory and what a launch does not name, finds the
	// offset, and fills fresh memory and Out buffers with NaNs. It is meant for tests.
	GuardFull
)

func (l GuardLevel) inner() guard.Level { return guard.Level(l - GuardOff) }

// String gives the level as GPUSINK_GUARD has it.
func (l GuardLevel) String() string { return l.inner().String() }

func (l GuardLevel) check() error {
	if l < GuardOff || l > GuardFull {
		return misuse("the guard's level is %d, which is not GuardOff, GuardOn or GuardFull", int(l))
	}
	return nil
}

// Guard sets the level of the device's memory, and of its modules, whatever GPUSINK_GUARD says.
func Guard(level GuardLevel) DeviceOption {
	return deviceOption(func(c *setup.Device) {
		inner := level.inner()
		c.Guard, c.Err = &inner, cmp.Or(c.Err, level.check())
	})
}

// GuardModule sets the level of one module, in [Device.LoadModule]. Other calls ignore it.
func GuardModule(level GuardLevel) Option { return Option{guard: &level} }

func guardLevel(c *setup.Device) (guard.Level, error) {
	name := os.Getenv("GPUSINK_GUARD")
	level, known := guard.ParseLevel(name)
	switch {
	case name != "" && !known:
		return 0, report.Errorf("GPUSINK_GUARD is %.40q, but must be off, on or full", name)
	case c.Guard != nil:
		return *c.Guard, nil
	case name == "":
		return defaultGuard, nil
	}
	return level, nil
}

// Coverage is how much of a kernel is guarded.
type Coverage int

// The coverages.
const (
	NotGuarded Coverage = iota
	PartlyGuarded
	WhollyGuarded
)

// String gives words such as "partly guarded".
func (c Coverage) String() string { return guard.Coverage(c).String() }

// Coverage says how much of the kernel is guarded at its module's level, and why the rest is not.
func (k *Kernel) Coverage() (c Coverage, why []string) {
	if !k.valid() {
		return NotGuarded, []string{"the kernel is nil"}
	}
	m := &k.module.guard
	if rewritten := m.kernels[k.name]; rewritten != nil {
		return Coverage(rewritten.Coverage()), slices.Clone(rewritten.Unchecked)
	}
	return NotGuarded, []string{m.why}
}

// Guard is the level that the module was loaded at. [Kernel.Coverage] says what came of it.
func (m *Module) Guard() GuardLevel {
	if m == nil {
		return GuardOff
	}
	return GuardLevel(m.guard.level) + GuardOff
}

// moduleGuard is what the guard has made of a module.
type moduleGuard struct {
	level   guard.Level
	program *guard.Program
	kernels map[string]*guard.Kernel
	why     string // The reason that a kernel is not among them.
}

// rewrite prepares a module. If it cannot be guarded, it is loaded as it is.
func (d *device) rewrite(image *modimage.Image, code *contents, how settings) (g moduleGuard, err error) {
	g = moduleGuard{level: d.guard, why: "the guard is off"}
	if how.guard != nil {
		if err := how.guard.check(); err != nil {
			return g, err
		}
		g.level = how.guard.inner()
	}
	if g.level == guard.Off {
		return g, nil
	}
	text, why := image.PTX(d.arch())
	if why == nil && !d.drv.Info().Simulated {
		g.program, why = guard.Rewrite(text, g.level)
	}
	if why != nil {
		g.why = why.Error()
		return g, nil
	}
	g.kernels = map[string]*guard.Kernel{}
	if g.program != nil {
		for _, k := range g.program.Kernels {
			g.kernels[k.Name] = k
		}
		return g, nil
	}
	for _, k := range code.Kernels {
		sizes := make([]int, len(k.Params))
		for i, p := range k.Params {
			sizes[i] = p.Size
		}
		g.kernels[k.Name] = guard.Simulate(k.Name, sizes, g.level)
	}
	return g, nil
}

// load loads the guarded module, if there is one and the driver takes it.
func (g *moduleGuard) load(d *device, image *modimage.Image, code *contents, held *loaded) (done bool, err error) {
	if g.program == nil {
		return false, nil
	}
	defer g.program.Forget()
	for again := true; again; {
		handle, log, r := d.drv.ModuleLoad(append([]byte(g.program.Text()), 0))
		if r != driver.Success {
			if !refusesCode(r) && r != driver.JITCompilerNotFound && r != driver.JITCompilationDisabled {
				return false, d.explainLoad(image, log, r)
			}
			g.kernels, g.why = nil, report.Errorf("the driver does not take its guarded PTX (%v): %.200q", r, log).Error()
			return false, nil
		}
		held.handle = handle
		if again, err = g.fit(d, held); again || err != nil {
			d.caches.Modules.Add(handle)
			clear(held.refused)
		}
		if err != nil {
			return false, err
		}
	}
	if g.program.Recursive {
		if err := d.growStack(); err != nil {
			g.kernels, g.why = nil, "there is no room for the stack of its guarded recursion: "+err.Error()
		}
	}
	if image.Kind != modimage.PTX { // What was loaded is the PTX, which may list more than the image did.
		if source, err := modimage.Parse([]byte(g.program.Source())); err == nil {
			*code = d.contentsOf(source)
		}
	}
	return true, nil
}

// A block of 1,024 threads has 64 registers for each, and with 32 all that can run at once do.
const (
	registersOfLargestBlock  = 64
	registersOfFullOccupancy = 32
	registerStep             = 8
)

// fit sees that each twin can run wherever its kernel can. It reports whether it has bounded some
// twin's registers, so that the module has to be compiled again.
func (g *moduleGuard) fit(d *device, held *loaded) (again bool, err error) {
	for _, k := range g.program.Kernels {
		if k.Twin == "" {
			continue
		}
		plain, r := footprintOf(d, held, k.Name)
		var twin footprint
		if r == driver.Success {
			twin, r = footprintOf(d, held, k.Twin)
		}
		if r != driver.Success && r != driver.NotFound && !refusesCode(r) {
			return false, report.Errorf("kernel %q: %w", k.Name, d.cu.Check("cuModuleGetFunction", r))
		}
		// Blocks that wait for each other must all run at once.
		most := (plain.registers + registerStep - 1) / registerStep * registerStep
		if k.Waits() {
			most = max(most, registersOfFullOccupancy)
		} else {
			most = max(most, registersOfLargestBlock)
		}
		switch fits := twin.threads >= plain.threads && (!k.Waits() || twin.registers <= most); {
		case fits && r == driver.Success && twin.shared <= plain.shared:
		case !fits && r == driver.Success && k.MostRegisters == 0:
			k.MostRegisters, again = most, true
		default:
			k.Twin, k.Unchecked = "", []string{"its guarded form does not fit where it does"}
		}
	}
	return again, nil
}

type footprint struct{ threads, registers, shared int }

func footprintOf(d *device, held *loaded, name string) (f footprint, r driver.Result) {
	function, r := held.function(d.drv, name)
	for attribute, value := range map[driver.FuncAttribute]*int{
		driver.FuncMaxThreadsPerBlock: &f.threads, driver.FuncRegisters: &f.registers, driver.FuncSharedSizeBytes: &f.shared,
	} {
		if r == driver.Success {
			*value, r = d.drv.FuncGetAttribute(function, attribute)
		}
	}
	return f, r
}

// grownStack is a context's stack limit as the guard has raised it.
type grownStack struct {
	mu    sync.Mutex
	was   int64
	users map[*device]bool
}

// growStack lets guarded functions call themselves as deeply as plain ones. The driver has no limit for one
// kernel or launch, and raises the same limit by itself for any kernel with a large frame.
func (d *device) growStack() error {
	g := &d.peers.stack
	g.mu.Lock()
	defer g.mu.Unlock()
	bytes, r := d.drv.StackLimit()
	if r != driver.Success {
		return d.cu.Check("cuCtxGetLimit", r)
	}
	if bytes != guard.StackFactor*g.was {
		if r := d.drv.SetStackLimit(guard.StackFactor * bytes); r != driver.Success {
			return d.cu.Check("cuCtxSetLimit", r)
		}
		g.was = bytes
	}
	if g.users == nil {
		g.users = map[*device]bool{}
	}
	g.users[d] = true
	return nil
}

// restoreStack puts the limit back once no device needs it, unless something else has set it since.
func (d *device) restoreStack() error {
	g := &d.peers.stack
	g.mu.Lock()
	defer g.mu.Unlock()
	used := g.users[d]
	if delete(g.users, d); !used || len(g.users) > 0 {
		return nil
	}
	was := g.was
	g.was = 0
	bytes, r := d.drv.StackLimit()
	if r != driver.Success || bytes != guard.StackFactor*was {
		return d.cu.Check("cuCtxGetLimit", r)
	}
	return d.cu.Check("cuCtxSetLimit", d.drv.SetStackLimit(was))
}
