package cuda

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Module is compiled code on a device. It is released by Close or after collection,
// and in either case only after the work that uses it.
type Module struct {
	dev   *Device
	label string
	code  contents
	guard moduleGuard
	held  *loaded

	mu      sync.Mutex
	kernels map[string]*Kernel
	globals map[string]*global
}

type loaded struct {
	releaser
	handle driver.Module

	mu      sync.Mutex
	refused map[string]driver.Result
}

// function asks the driver for a kernel. The driver refuses a kernel's code only the first time,
// and then hands out a function that cannot run, so the refusal is kept.
func (l *loaded) function(drv driver.Driver, name string) (driver.Function, driver.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r, refused := l.refused[name]; refused {
		return 0, r
	}
	f, r := drv.ModuleGetFunction(l.handle, name)
	if refusesCode(r) {
		l.refused[name] = r
	}
	return f, r
}

// global is shared by every Buffer on one variable, so that they share its mark.
type global struct {
	data *stream.Data
	held allocation
}

// LoadModule loads PTX, a cubin, a fatbin or whatever else the driver reads, of up to
// 1 GiB. An image that does not load gives a [*ModuleError] that says why. Its kernels
// are guarded at the device's level, or at that of [GuardModule].
//
// The driver makes a load wait for the device's running kernels, and stalls other
// threads' launches meanwhile, so load modules early. If ctx ends first, the load
// goes on and its module is discarded.
func (dev *Device) LoadModule(ctx context.Context, image []byte, options ...Option) (*Module, error) {
	how := settings{}.with(options)
	c := dev.call("load module", how)
	m := &Module{dev: dev, label: how.label, held: &loaded{refused: map[string]driver.Result{}}, kernels: map[string]*Kernel{}, globals: map[string]*global{}}
	err := dev.holding(c, func(d *device) (err error) {
		if ctx == nil {
			return isNil("context")
		}
		checked, err := modimage.Parse(image)
		if err != nil {
			return explainImage(err)
		}
		held, code := m.held, d.contentsOf(checked)
		guarded, err := d.rewrite(checked, &code, how)
		if err != nil {
			return err
		}
		err = d.stalling(ctx, func() error {
			done, err := guarded.load(d, checked, &code, held)
			if err == nil && !done {
				err = d.loadAsItIs(checked, held)
			}
			if err != nil {
				return err
			}
			err = d.preload(&code, held)
			if err == nil {
				err = d.loadWriter()
			}
			if err == nil && code.MayPrint {
				err = d.expectPrinting()
			}
			if err != nil {
				d.caches.Modules.Add(held.handle)
			}
			return err
		}, func(err error) {
			if err == nil {
				d.caches.Modules.Add(held.handle)
			}
			d.inner.Record(c.fail(err))
		})
		if err != nil {
			return err
		}
		m.code, m.guard = code, guarded
		held.release, held.hostOnly = func() error { d.caches.Modules.Add(held.handle); return nil }, true
		return attach(&held.releaser, d, d.frees, m, finalizer.Options{Op: "unload", Kind: "module", Label: how.label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *device) loadAsItIs(image *modimage.Image, held *loaded) error {
	handle, log, r := d.drv.ModuleLoad(image.Bytes)
	if held.handle = handle; r != driver.Success {
		return d.explainLoad(image, log, r)
	}
	return nil
}

// mostPreloaded bounds the time and memory spent on kernels that may never be used.
const mostPreloaded = 256

// preload loads a module's kernels now, while the device is idle anyway. The driver
// would load each when it is first asked for, and later work on every stream would
// then wait for the kernels that were running at that moment.
func (d *device) preload(code *contents, module *loaded) error {
	if len(code.Kernels) > mostPreloaded {
		return nil
	}
	for _, k := range code.Kernels {
		if code.Unlinked[k.Name] != "" {
			continue
		}
		// What is wrong with one kernel is told to whoever asks for it.
		if _, r := module.function(d.drv, k.Name); r != driver.Success && r != driver.NotFound && !refusesCode(r) {
			return report.Errorf("kernel %q: %w", k.Name, d.cu.Check("cuModuleGetFunction", r))
		}
	}
	return nil
}

func (m *Module) name() string { return report.Named("module", m.label) }

func (m *Module) device() *Device {
	if m == nil {
		return nil
	}
	return m.dev
}

// now is Device.now with the module held too.
func (m *Module) now(c call, fn func(*device) error) error {
	if m == nil || m.dev == nil {
		return c.fail(isNil("module"))
	}
	defer runtime.KeepAlive(m)
	return m.dev.now(c, func(d *device) error {
		if !m.held.resource.Retain() {
			return &ClosedError{What: m.name()}
		}
		defer m.held.resource.Release()
		return fn(d)
	})
}

// plainName is false for a name that C would cut short or refuse.
func plainName(name string) bool { return name != "" && !strings.ContainsRune(name, 0) }

// Raw is the CUmodule, or 0 once the module or its device is closed. It keeps nothing alive.
func (m *Module) Raw() uintptr {
	if m == nil || m.held == nil || !m.held.isOpen() {
		return 0
	}
	return uintptr(m.held.handle)
}

// KernelNames lists the module's kernels for its device, sorted.
func (m *Module) KernelNames() (names []string, err error) {
	err = m.now(m.device().call("list kernels", settings{}), func(d *device) (err error) {
		names, err = m.kernelNames(d)
		return err
	})
	return names, err
}

func (m *Module) kernelNames(d *device) (names []string, err error) {
	switch {
	case m.code.exact:
		for _, k := range m.code.Kernels {
			names = append(names, k.Name)
		}
	case d.drv.Supports(driver.FunctionNames):
		var r driver.Result
		names, r = d.drv.ModuleFunctionNames(m.held.handle)
		names, err = slices.DeleteFunc(names, guard.IsTwin), d.cu.Check("cuModuleEnumerateFunctions", r)
	case m.code.Listed:
		// These are the kernels for other devices, so the driver is asked about each.
		for _, k := range m.code.Kernels {
			if _, r := m.held.function(d.drv, k.Name); r == driver.Success || refusesCode(r) {
				names = append(names, k.Name)
			} else if r != driver.NotFound {
				return nil, d.cu.Check("cuModuleGetFunction", r)
			}
		}
	default:
		err = d.lacks("listing the kernels of a compressed fatbin", driver.FunctionNames)
	}
	slices.Sort(names)
	return names, err
}

// Global gives a module's __device__ or __constant__ variable as a buffer, which
// keeps the module alive. Name it with [Indirect] in the launches that use it, so
// that it is ordered and marked. Closing it releases nothing.
func Global[T any](m *Module, name string) (*Buffer[T], error) {
	b := new(Buffer[T])
	err := m.now(m.device().call("find global", settings{label: name}), func(d *device) error {
		size, err := sizeOf[T](1)
		if err != nil {
			return err
		}
		g, err := m.global(d, name)
		if err != nil {
			return err
		}
		if g.held.bytes%size != 0 {
			return misuse("it has %s, which is not a whole number of %d-byte elements", report.Size(g.held.bytes), raw.Size[T]())
		}
		b.region.memory = &memory{dev: m.dev, data: g.data, held: &g.held, module: m, kind: "global", label: name}
		b.region.bytes = g.held.bytes
		return nil
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (m *Module) global(d *device, name string) (*global, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if g := m.globals[name]; g != nil {
		return g, nil
	}
	g, r := new(global), driver.NotFound
	if plainName(name) {
		g.held.ptr, g.held.bytes, r = d.drv.ModuleGetGlobal(m.held.handle, name)
	}
	if r == driver.NotFound {
		return nil, m.noGlobal(name)
	}
	if r != driver.Success {
		return nil, d.cu.Check("cuModuleGetGlobal", r)
	}
	g.data = d.inner.NewData(stream.DataOptions{Kind: "global", Label: name, Bytes: g.held.bytes, Resource: m.held.resource})
	m.globals[name] = g
	return g, nil
}

// Close refuses further use of the module, its kernels and its globals. Unloading
// waits for the GPU, so it is put off until [Device.Trim], shutdown, a lack of
// memory, or the device is idle with 64 modules waiting. Later calls return nil.
func (m *Module) Close() error {
	if m == nil || m.dev == nil {
		return isNil("module")
	}
	defer runtime.KeepAlive(m)
	return m.held.close()
}
