package cuda

import (
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/report"
)

// Kernel is a function in a module, for [Stream.Launch]. It keeps the module alive.
type Kernel struct {
	module     *Module
	dev        *device
	code       *releaser // A launch holds this, so that the module is not unloaded under it.
	name       string
	function   driver.Function
	params     []modimage.Param
	paramBytes int
	starts     []int        // starts are the parameters' offsets.
	placed     bool         // The offsets are the driver's own, so it need not place the arguments.
	threads    int          // A block may have this many threads at most.
	static     int          // The kernel declares this many bytes of shared memory.
	guard      *kernelGuard // The guard is nil if it adds nothing to a launch.

	raising sync.Mutex
	shared  atomic.Int64 // A launch may ask for this much dynamic shared memory.
}

// Kernel finds a kernel by its name in the image. Asking again gives the same one.
//
// In a compressed fatbin, or a module of over 256 kernels, the driver loads a kernel
// when it is first found. Later work on every stream then waits for what was running.
func (m *Module) Kernel(name string) (k *Kernel, err error) {
	err = m.now(m.device().call("find kernel", settings{label: name}), func(d *device) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if k = m.kernels[name]; k != nil {
			return nil
		}
		found := &Kernel{module: m, dev: d, code: &m.held.releaser, name: name}
		if err := found.load(d); err != nil {
			return err
		}
		k, m.kernels[name] = found, found
		return nil
	})
	return k, err
}

func (k *Kernel) load(d *device) (err error) {
	r := driver.NotFound
	if plainName(k.name) {
		k.function, r = k.module.held.function(d.drv, k.name)
	}
	if r != driver.Success {
		return k.module.explainKernel(d, k.name, r)
	}
	k.placed = d.drv.Supports(driver.ParamInfo)
	if k.placed {
		err = k.askParams(d)
	} else {
		err = k.readParams(d)
	}
	if err != nil {
		return err
	}
	for _, p := range k.params {
		k.paramBytes, k.starts = max(k.paramBytes, p.Offset+p.Size), append(k.starts, p.Offset)
	}
	var shared int
	for _, a := range []struct {
		attribute driver.FuncAttribute
		value     *int
	}{{driver.FuncMaxThreadsPerBlock, &k.threads}, {driver.FuncSharedSizeBytes, &k.static}, {driver.FuncMaxDynamicSharedSize, &shared}} {
		if *a.value, r = d.drv.FuncGetAttribute(k.function, a.attribute); r != driver.Success {
			return d.cu.Check("cuFuncGetAttribute", r)
		}
	}
	k.shared.Store(int64(shared))
	return k.guardKernel(d)
}

func (k *Kernel) askParams(d *device) error {
	// The driver shows the end of the list by failing, so the image's count is better.
	listed, counted := k.module.code.params[k.name]
	counted = counted && k.module.code.exact
	for !counted || len(k.params) < len(listed) {
		offset, size, r := d.drv.FuncGetParamInfo(k.function, len(k.params))
		if r == driver.InvalidValue && !counted {
			break
		}
		if r != driver.Success {
			return d.cu.Check("cuFuncGetParamInfo", r)
		}
		p := modimage.Param{Offset: offset, Size: size}
		if counted {
			p.Type = listed[len(k.params)].Type
		}
		k.params = append(k.params, p)
	}
	return nil
}

// readParams is for a driver that cannot be asked. The image gives the sizes, but the
// offsets depend on what the driver compiles, so the driver places the arguments.
func (k *Kernel) readParams(d *device) error {
	var listed bool
	if k.params, listed = k.module.code.params[k.name]; !listed {
		return d.lacks("checking the arguments of a kernel in a compressed fatbin", driver.ParamInfo)
	}
	return nil
}

func (k *Kernel) valid() bool { return k != nil && k.module != nil }

func (k *Kernel) runsOn(s *Stream) bool {
	return k.valid() && s.valid() && k.dev == s.own.queue.dev && !k.code.closed.Load()
}

// mistake says why the kernel does not run on s.
func (k *Kernel) mistake(s *Stream) error {
	switch {
	case !k.valid():
		return isNil("kernel")
	case !s.valid():
		return isNil("stream")
	case k.dev != s.own.queue.dev:
		return misuse("its module belongs to another device (%d) than the stream (%d); load it on each", k.dev.ordinal, s.own.queue.dev.ordinal)
	}
	return &ClosedError{What: k.module.name()}
}

// Name is the kernel's name in the image.
func (k *Kernel) Name() string {
	if k == nil {
		return ""
	}
	return k.name
}

// Raw is the CUfunction, or 0 once the module or its device is closed. It keeps nothing alive,
// and is the kernel as it was compiled, with no guard.
func (k *Kernel) Raw() uintptr {
	if !k.valid() || !k.code.isOpen() {
		return 0
	}
	return uintptr(k.function)
}

// ParamSizes gives the size in bytes of each parameter.
func (k *Kernel) ParamSizes() []int {
	if k == nil {
		return nil
	}
	sizes := make([]int, len(k.params))
	for i, p := range k.params {
		sizes[i] = p.Size
	}
	return sizes
}

func (k *Kernel) mostShared() int { return k.dev.limits.sharedOptIn - k.static }

// AllowShared lets launches of the kernel use up to bytes of dynamic shared memory.
// It only ever raises the limit.
func (k *Kernel) AllowShared(bytes int) error {
	if !k.valid() {
		return isNil("kernel")
	}
	return k.module.now(k.module.dev.call("allow shared memory for kernel", settings{label: k.name}), func(*device) error {
		k.raising.Lock()
		defer k.raising.Unlock()
		switch {
		case bytes < 0:
			return misuse("the size is negative: %d", bytes)
		case int64(bytes) <= k.shared.Load():
			return nil
		case bytes > k.mostShared():
			return misuse("%s is over the %d bytes that this device leaves the kernel", report.Exact(int64(bytes)), k.mostShared())
		}
		if err := k.setAttribute(driver.FuncMaxDynamicSharedSize, bytes); err != nil {
			return err
		}
		k.shared.Store(int64(bytes))
		return nil
	})
}

// setAttribute sets it for the guarded twin too. It needs the context bound.
func (k *Kernel) setAttribute(a driver.FuncAttribute, value int) error {
	r := k.dev.drv.FuncSetAttribute(k.function, a, value)
	if r == driver.Success && k.guard != nil && k.guard.function != k.function {
		r = k.dev.drv.FuncSetAttribute(k.guard.function, a, value)
	}
	return k.dev.cu.Check("cuFuncSetAttribute", r)
}
