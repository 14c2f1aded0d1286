package testgpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
)

// module never changes once loaded.
type module struct {
	owned
	names     []string
	functions map[string]driver.Function
	globals   map[string]*allocation
}

type function struct {
	owned
	modimage.Kernel
	module        *module
	maxShared     int
	loaded        bool
	largeClusters bool
	unlinked      bool
}

// newestPTX is the newest ISA that a driver reads, as 10*major + minor.
func newestPTX(version int) int {
	major, minor := version/1000, version%1000/10
	if major == 12 && minor >= 6 {
		minor-- // 12.6 brought no new ISA
	}
	return (major-4)*10 + minor
}

// runnable says whether targets has machine code or PTX for the device.
func runnable(targets []string) (machineCode, ptx bool) {
	for _, target := range targets {
		runs := modimage.Runs(target, capability)
		machineCode = machineCode || runs && strings.HasPrefix(target, "sm_")
		ptx = ptx || runs && strings.HasPrefix(target, "compute_")
	}
	return machineCode, ptx
}

// paramBase is where the parameters start in an sm_90 kernel's constant memory.
const paramBase = 0x210

// layOut gives PTX's parameters the offsets that the compiler would: it aligns their
// addresses, not their offsets.
func layOut(k modimage.Kernel) modimage.Kernel {
	k.Params = slices.Clone(k.Params)
	end, shift := 0, 0
	for i := range k.Params {
		p := &k.Params[i]
		if p.Align > 0 {
			shift = (paramBase+end+p.Align-1)/p.Align*p.Align - paramBase - p.Offset
		}
		p.Offset += shift
		end = p.Offset + p.Size
	}
	return k
}

// parse gives the device's part of an image, or the log and the code that refuse it.
func (d *Driver) parse(image []byte) (*modimage.Contents, string, driver.Result) {
	img, err := modimage.Parse(image)
	if err != nil {
		return nil, err.Error(), driver.InvalidImage
	}
	machineCode, ptx := runnable(img.Targets)
	newest := newestPTX(d.config.Version)
	contents, _ := img.For(capability)
	switch {
	case img.Kind == modimage.TileIR && d.config.Version >= 13020:
		return nil, "the simulated device cannot read the kernels of Tile IR", driver.NotSupported
	case img.Kind == modimage.TileIR, img.Kind == modimage.Other:
		return nil, "", driver.InvalidImage
	case !machineCode && (ptx || img.Kind == modimage.PTX) && img.PTXVersion > newest:
		log := fmt.Sprintf("unsupported .version %d.%d; current version is %d.%d", img.PTXVersion/10, img.PTXVersion%10, newest/10, newest%10)
		return nil, log, driver.UnsupportedPTXVersion
	case !ptx && img.Kind == modimage.PTX:
		return nil, fmt.Sprintf("the PTX has no .target that sm_%d can run", capability), driver.InvalidPTX
	case !ptx && !machineCode:
		return nil, "", driver.NoBinaryForGPU
	case !contents.Listed:
		return nil, "the simulated device cannot read the kernels of a compressed image", driver.NotSupported
	}
	return &contents, "", driver.Success
}

// ModuleLoad implements driver.Driver. It reads declarations and no code, so it
// accepts PTX that would not compile.
func (d *Driver) ModuleLoad(image []byte) (driver.Module, string, driver.Result) {
	img, log, refusal := d.parse(image)
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpModuleLoad)
	if r != driver.Success {
		return 0, "", r
	}
	if refusal != driver.Success {
		return 0, log, refusal
	}
	if r := dev.blockAll(); r != driver.Success {
		return 0, "", r
	}
	m := &module{owned: owned{dev}, functions: map[string]driver.Function{}, globals: map[string]*allocation{}}
	for _, g := range img.Globals {
		if g.Size < 0 || g.Size > dev.room() {
			d.unmapGlobals(m)
			return 0, "", driver.OutOfMemory
		}
		if m.globals[g.Name] == nil {
			m.globals[g.Name] = d.mapMemory(&allocation{owned: m.owned, kind: globalMemory, size: g.Size})
		}
	}
	for _, k := range img.Kernels {
		h := driver.Function(d.nextSerial())
		d.functions[h] = &function{owned: m.owned, Kernel: layOut(k), module: m, maxShared: defaultShared, unlinked: img.Unlinked[k.Name] != ""}
		m.functions[k.Name] = h
		m.names = append(m.names, k.Name)
	}
	h := driver.Module(d.nextSerial())
	d.modules[h] = m
	return h, "", driver.Success
}

func (d *Driver) unmapGlobals(m *module) {
	for _, a := range m.globals {
		d.unmap(a)
	}
}

// ModuleUnload implements driver.Driver. It waits for the device, but unlike
// the other blocking calls it lets other threads launch meanwhile.
func (d *Driver) ModuleUnload(h driver.Module) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	m, r := resolve(d, OpModuleUnload, d.modules, h)
	if r != driver.Success {
		return r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return r
	}
	delete(d.modules, h)
	for _, f := range m.functions {
		delete(d.functions, f)
	}
	r = m.dev.block()
	d.unmapGlobals(m)
	return r
}

// resolveInContext is resolve for a call that needs the handle's own context.
func resolveInContext[H ~uintptr, T interface{ owner() *device }](d *Driver, op Op, table map[H]T, h H) (v T, r driver.Result) {
	dev, r := d.current(op)
	if r != driver.Success {
		return v, r
	}
	if v, r = resolve(d, op, table, h); r != driver.Success {
		return v, r
	}
	return v, d.sameDevice(op, "module", v.owner(), dev)
}

// ModuleGetFunction implements driver.Driver.
func (d *Driver) ModuleGetFunction(h driver.Module, name string) (driver.Function, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m, r := resolveInContext(d, OpModuleGetFunction, d.modules, h)
	if r != driver.Success {
		return 0, r
	}
	f, ok := m.functions[name]
	if !ok {
		return 0, driver.NotFound
	}
	fn := d.functions[f]
	if fn.unlinked {
		fn.unlinked = false // Hardware refuses it only once, though it can never run.
		return 0, driver.InvalidImage
	}
	if !fn.loaded {
		fn.loaded = true
		d.barrier(m.dev)
	}
	return f, driver.Success
}

// barrier is the effect of loading a kernel lazily. The call does not wait, but later
// work on every stream waits for the work that is queued now.
func (d *Driver) barrier(dev *device) {
	var ends []*mark
	for s := range dev.busy {
		end := new(mark)
		s.push(&work{then: end.reach})
		ends = append(ends, end)
	}
	for _, s := range d.streams {
		for _, end := range ends {
			if s.dev == dev && !end.reached {
				s.push(&work{after: end})
			}
		}
	}
}

// ModuleGetGlobal implements driver.Driver.
func (d *Driver) ModuleGetGlobal(h driver.Module, name string) (driver.Ptr, int64, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m, r := resolveInContext(d, OpModuleGetGlobal, d.modules, h)
	if r != driver.Success {
		return 0, 0, r
	}
	a := m.globals[name]
	if a == nil {
		return 0, 0, driver.NotFound
	}
	return a.base, a.size, driver.Success
}

// ModuleFunctionNames implements driver.Driver.
func (d *Driver) ModuleFunctionNames(h driver.Module) ([]string, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m, r := resolveInContext(d, OpModuleFunctionNames, d.modules, h)
	if r != driver.Success {
		return nil, r
	}
	return slices.Clone(m.names), driver.Success
}

// FuncGetParamInfo implements driver.Driver.
func (d *Driver) FuncGetParamInfo(h driver.Function, index int) (offset, bytes int, r driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, r := resolveInContext(d, OpFuncGetParamInfo, d.functions, h)
	if r != driver.Success {
		return 0, 0, r
	}
	if index < 0 || index >= len(f.Params) {
		return 0, 0, d.invalid("cuFuncGetParamInfo", "paramIndex %d outside of kernel parameter count %d", index, len(f.Params))
	}
	return f.Params[index].Offset, f.Params[index].Size, driver.Success
}

// FuncGetAttribute implements driver.Driver. No kernel has static shared memory.
func (d *Driver) FuncGetAttribute(h driver.Function, a driver.FuncAttribute) (int, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, r := resolveInContext(d, OpFuncGetAttribute, d.functions, h)
	if r != driver.Success {
		return 0, r
	}
	switch a {
	case driver.FuncMaxThreadsPerBlock:
		return maxThreads, driver.Success
	case driver.FuncSharedSizeBytes, driver.FuncRegisters:
		return 0, driver.Success
	case driver.FuncMaxDynamicSharedSize:
		return f.maxShared, driver.Success
	}
	return 0, driver.InvalidValue
}

// FuncSetAttribute implements driver.Driver.
func (d *Driver) FuncSetAttribute(h driver.Function, a driver.FuncAttribute, value int) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, r := resolveInContext(d, OpFuncSetAttribute, d.functions, h)
	if r != driver.Success {
		return r
	}
	if a == driver.FuncLargeClusters {
		f.largeClusters = value != 0
		return driver.Success
	}
	if a != driver.FuncMaxDynamicSharedSize || value < 0 || value > optInShared {
		return driver.InvalidValue
	}
	f.maxShared = value
	return driver.Success
}
