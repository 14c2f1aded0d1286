package cumem

import (
	"math"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

const mostClosedModules = 64

// ClosedModules are no longer used, but still loaded, since an unload waits for running kernels.
type ClosedModules struct {
	caches *Caches

	mu      sync.Mutex
	handles []driver.Module
}

// Add takes a module to unload later.
func (m *ClosedModules) Add(handle driver.Module) {
	m.mu.Lock()
	m.handles = append(m.handles, handle)
	m.mu.Unlock()
	if m.overLimit() {
		m.caches.Trimmer.Wake()
	}
}

func (m *ClosedModules) overLimit() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.handles) >= mostClosedModules
}

func (m *ClosedModules) take(most int) []driver.Module {
	m.mu.Lock()
	defer m.mu.Unlock()
	left := max(0, len(m.handles)-most)
	taken := slices.Clone(m.handles[left:])
	m.handles = m.handles[:left]
	return taken
}

func (m *ClosedModules) unloadAll() error { return m.unload(m.take(math.MaxInt)) }

func (m *ClosedModules) unload(handles []driver.Module) error {
	if err := cucall.FreeEach(m.caches.cu, handles, "cuModuleUnload", m.caches.cu.Driver.ModuleUnload); err != nil {
		return report.Errorf("unload a closed module: %w", err)
	}
	return nil
}
