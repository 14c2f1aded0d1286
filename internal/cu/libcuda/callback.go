package libcuda

import (
	"sync"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// callbacks holds the functions that the driver has yet to run. It knows them
// by token: C may keep no Go pointer, and C functions are too few to make one each.
var callbacks registry

var trampoline = sync.OnceValues(func() (uintptr, error) { return dl.NewCallback(dispatch) })

type registry struct {
	mu      sync.Mutex // never held across a driver call or a callback
	last    uintptr
	pending map[uintptr]func(driver.Result)
}

func (r *registry) add(fn func(driver.Result)) (token uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = make(map[uintptr]func(driver.Result))
	}
	r.last++
	r.pending[r.last] = fn
	return r.last
}

func (r *registry) take(token uintptr) func(driver.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fn := r.pending[token]
	delete(r.pending, token)
	return fn
}

// dispatch is the one CUstreamCallback. It runs on the driver's thread.
func dispatch(_, status, token uintptr) uintptr {
	// A panic would kill the process, and here it has nobody to go to.
	defer func() { _ = recover() }()
	if fn := callbacks.take(token); fn != nil {
		fn(driver.Result(int32(status)))
	}
	return 0
}

func (l *library) StreamAddCallback(s driver.Stream, fn func(driver.Result)) driver.Result {
	if fn == nil {
		return driver.InvalidValue
	}
	entry, err := trampoline()
	if err != nil {
		// Other code has used up the process's callbacks.
		return driver.NotSupported
	}
	token := callbacks.add(fn)
	r := call(l.streamAddCallback, uintptr(s), entry, token, 0)
	if r != driver.Success {
		callbacks.take(token)
	}
	return r
}
