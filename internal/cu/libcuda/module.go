package libcuda

import (
	"strings"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

const jitLogBytes = 64 << 10

func (l *library) ModuleLoad(image []byte) (driver.Module, string, driver.Result) {
	if len(image) == 0 {
		return 0, "", driver.InvalidValue
	}
	f := dl.NewFrame()
	defer f.Release()
	addr := f.Bytes(image)
	if addr%8 != 0 {
		// The driver reads a binary's headers in place, and embedded files are not aligned.
		addr = f.Bytes(append(make([]byte, 0, len(image)+16), image...))
	}
	log := make([]byte, jitLogBytes)
	options := &[...]int32{jitErrorLog, jitErrorLogSize}
	values := &[...]uintptr{f.Bytes(log), jitLogBytes}
	m, r := get[driver.Module](l.moduleLoadDataEx, addr, uintptr(len(options)), dl.Ref(f, options), dl.Ref(f, values))
	return m, dl.StringIn(log), r
}

func (l *library) ModuleUnload(m driver.Module) driver.Result {
	return call(l.moduleUnload, uintptr(m))
}

func (l *library) ModuleGetFunction(m driver.Module, name string) (driver.Function, driver.Result) {
	if strings.ContainsRune(name, 0) {
		return 0, driver.NotFound // C would see another name
	}
	f := dl.NewFrame()
	defer f.Release()
	return get[driver.Function](l.moduleGetFunction, uintptr(m), f.CString(name))
}

func (l *library) ModuleGetGlobal(m driver.Module, name string) (driver.Ptr, int64, driver.Result) {
	if strings.ContainsRune(name, 0) {
		return 0, 0, driver.NotFound
	}
	f := dl.NewFrame()
	defer f.Release()
	r := callIn(f, l.moduleGetGlobal, f.Out(0), f.Out(1), uintptr(m), f.CString(name))
	return driver.Ptr(f.Word(0)), int64(f.Word(1)), r
}

func (l *library) ModuleFunctionNames(m driver.Module) ([]string, driver.Result) {
	count, r := getInt(l.moduleGetFunctionCount, uintptr(m))
	if r != driver.Success || count <= 0 {
		return nil, r
	}
	f := dl.NewFrame()
	defer f.Release()
	functions := make([]uintptr, count)
	r = callIn(f, l.moduleEnumerateFunctions, dl.Ref(f, &functions[0]), uintptr(count), uintptr(m))
	if r != driver.Success {
		return nil, r
	}
	names := make([]string, count)
	for i, fn := range functions {
		name, r := get[uintptr](l.funcGetName, fn)
		if r != driver.Success {
			return nil, r
		}
		names[i] = dl.String(name)
	}
	return names, driver.Success
}

func (l *library) FuncGetParamInfo(fn driver.Function, index int) (offset, bytes int, r driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r = callIn(f, l.funcGetParamInfo, uintptr(fn), uintptr(index), f.Out(0), f.Out(1))
	return int(f.Word(0)), int(f.Word(1)), r
}

func (l *library) FuncGetAttribute(fn driver.Function, a driver.FuncAttribute) (int, driver.Result) {
	return getInt(l.funcGetAttribute, uintptr(a), uintptr(fn))
}

func (l *library) FuncSetAttribute(fn driver.Function, a driver.FuncAttribute, value int) driver.Result {
	if !fitsInt(value) {
		return driver.InvalidValue
	}
	return call(l.funcSetAttribute, uintptr(fn), uintptr(a), uintptr(value))
}
