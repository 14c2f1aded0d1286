package libcuda

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func (l *library) LaunchKernel(k *driver.Launch) driver.Result {
	args := &k.Frame.Args
	args[0], args[1], args[2], args[3] = uintptr(k.Function), uintptr(k.Grid[0]), uintptr(k.Grid[1]), uintptr(k.Grid[2])
	args[4], args[5], args[6] = uintptr(k.Block[0]), uintptr(k.Block[1]), uintptr(k.Block[2])
	args[7], args[8] = uintptr(k.Shared), uintptr(k.Stream)
	if len(k.Starts) == 0 {
		args[9], args[10] = 0, asBuffer(k)
	} else {
		args[9], args[10] = asPointers(k), 0
	}
	r := driver.Result(dl.CallWith(l.launchKernel, args[:]))
	runtime.KeepAlive(k)
	return r
}

// asBuffer gives the arguments as cuLaunchKernel's extra, which spares a pointer to each.
func asBuffer(k *driver.Launch) uintptr {
	extra := &k.Frame.Extra
	size := dl.Address(&extra[5])
	params := size // Any good address will do for no bytes.
	if len(k.Params) > 0 {
		params = dl.Address(&k.Params[0])
	}
	extra[0], extra[1], extra[2], extra[3] = launchParamPointer, params, launchParamSize, size
	extra[4], extra[5] = launchParamEnd, uintptr(len(k.Params))
	return dl.Address(&extra[0])
}

// asPointers gives the arguments as cuLaunchKernel's kernelParams.
func asPointers(k *driver.Launch) uintptr {
	k.Frame.Pointers = k.Frame.Pointers[:0]
	for _, start := range k.Starts {
		k.Frame.Pointers = append(k.Frame.Pointers, dl.Address(&k.Params[start]))
	}
	return dl.Address(&k.Frame.Pointers[0])
}
