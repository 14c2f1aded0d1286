package finalizer

import (
	"reflect"
	"sync"
)

// finalizers knows the latest finalizer of each object, which the runtime does not tell.
// An object whose finalizer was cancelled through the runtime leaves its entry to the
// next one at the same address.
var finalizers = registry{latest: map[uintptr]entry{}}

type registry struct {
	mu     sync.Mutex
	made   uint64
	latest map[uintptr]entry
}

type entry struct {
	number uint64
	listed *Resource // listed is set only while a queue keeps the Resource alive anyway.
}

// registration tells a finalizer from the others that its object has had.
type registration struct {
	address uintptr
	number  uint64
}

// addressOf gives 0 for an object with no size, since those share an address.
func addressOf[T any](obj *T) uintptr {
	if reflect.TypeFor[T]().Size() == 0 {
		return 0
	}
	return reflect.ValueOf(obj).Pointer()
}

// add sets key under the lock, because whoever replaces this finalizer may read it.
func (g *registry) add(key *registration, address uintptr, listed *Resource) (replaced *Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.made++
	*key, replaced = registration{address, g.made}, g.latest[address].listed
	g.latest[address] = entry{g.made, listed}
	return replaced
}

// clear leaves an object with no finalizer.
func (g *registry) clear(address uintptr) (replaced *Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	replaced = g.latest[address].listed
	delete(g.latest, address)
	return replaced
}

func (g *registry) remove(key registration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest[key.address].number == key.number {
		delete(g.latest, key.address)
	}
}

func (g *registry) isLatest(key registration) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return key.address == 0 || g.latest[key.address].number == key.number
}
